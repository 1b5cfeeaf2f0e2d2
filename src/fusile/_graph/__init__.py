"""Immutable nodes, the primitives they apply, and what is derived from a graph."""
