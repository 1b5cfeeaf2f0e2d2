"""Kernels in Python's syntax: the `definition`, and its `expressions` and `statements`."""
