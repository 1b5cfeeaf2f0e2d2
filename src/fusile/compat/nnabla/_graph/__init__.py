"""Define-then-run graphs on immutable tensors.

`forward` only notes the leaves' values and draws the noise. The graph is a pure function of those,
which `fs.jit` replays when a result is read, or together with its gradient in `backward`. Nothing
is kept in between, so an intermediate value or gradient is computed again if it is asked for.

calls      one of nnabla's functions with its settings, as a function of tensors
operators  arithmetic and indexing, for arrays and variables alike
array      `NdArray`: a value, or a promise of one
program    a graph's structure, as a function from sources to values and gradients
runs       one forward pass, which keeps the promises
plan       ties a program to the arrays of one graph
variable   `Variable`
building   applies a function, at once or as a new node
gradients  `nn.grad`
"""
