"""Runs fusile's kernels on the tensors of a host library, inside the host's own autograd.

residuals  what a forward pass keeps for a backward pass that runs later
backward   that backward pass, as a graph that is planned for any size
pytorch    `torch.compile(backend="fusile")` and `to_torch`
"""
