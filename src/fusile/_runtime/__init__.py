"""Finds the plan for a `Graph`, and runs it.

plans        the caches, by shape and by class of sizes
sections     cuts a long graph into pieces that are planned once, where it `repeats`
speculation  runs a graph without its rare branches first
devices      where a plan runs
"""
