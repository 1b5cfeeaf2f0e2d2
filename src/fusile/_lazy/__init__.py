"""Lazy evaluation: when pending nodes are computed, which are kept, and which are overwritten.

Reference counts and what stabilising knows are read here, and go no further down.

evaluation    computes pending nodes when they are read, or when too many have piled up
fingerprints  one quick walk, which gives the key of a cached job
jobs          the plan for a pending graph, and what to do with its results
liveness      which values are still held
form_saving   lets a stable form outlive the evaluation of its node
"""
