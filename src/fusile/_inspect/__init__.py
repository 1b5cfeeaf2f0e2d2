"""Shows the user what the engine did with their lines.

summary    describes a kernel in the user's terms
explain    rewrites, kernels and memory, without running anything
profile    time, by line
anomalies  where the first NaN or infinity came from
observing  the scope in which the last two see each plan run
precision  where a formula loses digits
"""
