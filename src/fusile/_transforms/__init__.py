"""Functions that take a function and give another. They nest in any order.

trees        takes nested arguments and results apart
derivatives  grad, vjp, jvp, jacobian and hessian
custom       custom_vjp
checking     gradcheck
mapping      vmap
scanning     scan, on the primitive in `loop`
jit          runs a function's graph again without its Python
"""
