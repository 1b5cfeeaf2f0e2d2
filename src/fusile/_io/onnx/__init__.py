"""Export to ONNX. Only `export` is imported before the first use.

export       `export_onnx`
axes         which axes of the inputs are free, and the sizes to trace them at
tracing      a function as a graph of primitives
guards       what a trace assumes about the free sizes, and whether a model may assume it too
numbers      what Python and NumPy compute from the free sizes, as part of the graph
builder      collects ONNX nodes, and those that compute sizes
lowering     walks the graph; sources, reductions, convolution, sorting and loops
elementwise  a table of the elementwise primitives
movement     windows, gathers and writes
trimming     stores no more of a tensor than the model uses
model        the finished file
"""
