"""Export to ONNX. Only `export` and `tracing` are imported before the first use, and need no extra.

export       `export_onnx`
tracing      a function as a graph of primitives
builder      collects ONNX nodes, and keeps every size in a constant apart from them
lowering     walks the graph; sources, reductions, convolution, sorting and `scan`
elementwise  a table of the elementwise primitives
movement     windows, gathers and writes
batching     traces at several batch sizes, and compares the constants
thresholds   the numbers that the user's code may compare a size with
comparing    runs two models, where their graphs do not show that they agree
trimming     stores no more of a tensor than the model uses
laws         fits a formula of the batch size to each number that differs
model        the finished file
"""
