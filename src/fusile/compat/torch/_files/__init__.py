"""Checkpoints. The engine's own reader, which `fs.load` uses too, takes them apart.

vocabulary  the names that a checkpoint may use here, and what each builds
writing     the five-pickle format
"""
