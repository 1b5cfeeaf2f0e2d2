"""`jit` runs a function once on stand-ins, and after that runs its graph without its Python.

function  finds the recording that fits a call, or makes one
trace     stands between the running function and the tensors and state outside it
inputs    says what a recording assumes about a tensor
script    is the generated Python that fetches a recording's inputs and checks its assumptions
effects   is what a traced function returned and changed
replay    runs a recording
"""
