"""Races fusile against whichever peers are installed: `python -m benchmarks --help`."""
