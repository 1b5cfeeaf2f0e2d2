"""`jit` runs a function once on stand-ins, and after that runs its graph without its Python.

function  finds the recording that fits a call, makes one, or runs the function as it is
trace     one run on stand-ins, which changes nothing outside it
python    steps through the function's code during that run, and sees what it reads and writes
script    the generated Python that checks what the run read, and redoes what it wrote
sizes     the symbols for lengths that vary, and the guards on them
proofs    shows that a comparison of such sizes needs no guard
inputs    what a recording assumes about a tensor
effects   what the run returned and changed, as outputs of the graph and lines of the script
rules     guards what a custom gradient holds, when it is to run after the call
resizing  puts numbers in place of the symbols in a recording
replay    runs a recording
launch    one call of a recording, prepared so that it needs no guards and no tensors
"""
