"""The user's own kernels, in C or in Python.

c, python   translate source into a routine (`_graph/routine.py`), with `builder`
library     is the maths that both can call
graphing    turns a routine without loops or atomics into ordinary nodes
running     does that, or else makes the routine one node
signature   reads parameter lists, and binds arguments to them
maps        is `fs.elementwise`
reductions  is `fs.reduce`
functions   is `fs.kernel`
"""
