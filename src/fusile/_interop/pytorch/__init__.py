"""fusile inside PyTorch.

backend       the entry point of `torch.compile`: a graph of segments and PyTorch's own calls
reading       runs Dynamo's graph on fake tensors, and decides who runs each call
recording     notes the ATen ops of one call
steps         those ops, and the tensors and sizes that they work on
aten          the table that translates them
interpreting  runs steps on fusile's tensors
segments      makes a stretch of steps one call
fallbacks     the list of what runs in PyTorch
wrapping      `to_torch`
bridge        a call of such a function
transforms    the same under `torch.func`
operators     the same in a graph that may not be broken
guest         calls a function of fusile tensors inside PyTorch's autograd
variants      its forward pass
tensors       takes tensors across without a copy
threads       runs kernels on PyTorch's threads
"""
