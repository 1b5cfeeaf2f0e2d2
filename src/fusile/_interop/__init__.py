"""Runs fusile's kernels on the tensors of a host library, inside the host's own autograd.

residuals  what a forward pass keeps for a backward pass that runs later
forward    a forward pass that leaves those, under `jit`
backward   that backward pass, as a graph that is planned for any size
snapshots  a function as it is at one call, for a host's transforms
pytorch    `torch.compile(backend="fusile")` and `to_torch`
jax        `to_jax`
"""
