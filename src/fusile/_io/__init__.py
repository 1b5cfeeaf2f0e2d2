"""Files: checkpoints and exported models.

checkpoints  `save` and `load`
nesting      nested state as JSON and a flat dictionary of arrays
safetensors  the container that holds both
atomic       replaces a file wholly or not at all
paths        `~`, and errors that name the user's path
onnx         `export_onnx`
"""
