"""`to_jax`: a function of tensors as one JAX primitive, which fusile differentiates and batches.

wrapping     `to_jax` itself, which checks for JAX before the rest is imported
calling      traces one call, from JAX's arguments to its results
function     a traced graph as a pure function, and its batched form
derivatives  its derivatives, which are such functions too
primitive    the rules by which JAX transforms a call of one
executable   runs one on memory that is not fusile's
deferring    the gradient of a `while_loop`, whose graph is built as it runs
ffi          the handler through which XLA runs an executable
"""
