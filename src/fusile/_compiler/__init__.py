"""Turns a program into kernels, in a loop IR that knows no device.

simplify   tidies the graph
placement  chooses which values are stored, and which are computed where they are used
lowering   makes a stage, one loop nest, for each stored value
passes     merges stages that can share a loop nest
grouping   gathers passes that can run tile by tile into kernels
streaming  repeats the stages of huge values, so that none of them leaves its kernel
tiling     cuts each kernel into tiles and tasks
loops      gives each pass its size-free loop and the arguments for that loop
schedule   runs all of the above, and lays out memory
"""
