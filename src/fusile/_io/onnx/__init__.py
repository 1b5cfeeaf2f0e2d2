"""Export to ONNX. Only `export` is imported before the first use, and it needs no extra.

export       `export_onnx`
tracing      a function as a graph of primitives
builder      collects ONNX nodes, and keeps every size in a constant apart from them
lowering     walks the graph; sources, reductions, convolution, sorting and `scan`
elementwise  a table of the elementwise primitives
movement     windows, gathers and writes
batching     finds how each constant depends on the batch size
model        the finished file
"""
