"""Files: checkpoints and exported models.

checkpoints  `save` and `load`
nesting      nested state as JSON and a flat dictionary of arrays
safetensors  the container that holds both
shards       a checkpoint in several files, by its index
foreign      tells other libraries' checkpoints apart
pytorch      reads what `torch.save` writes
npz          reads what `numpy.savez` writes
archives     the zip container of those two
refusals     why a file cannot be read, and the limit on its memory
atomic       replaces a file wholly or not at all
paths        `~`, and errors that name the user's path
onnx         `export_onnx`
"""
