"""Ways to run a program: NumPy as the reference, and generated machine code."""
