"""Reads what `torch.save` writes, without PyTorch, for `load` and for the dialect of PyTorch.

unpickling  interprets a pickle, and calls nothing that is not in a vocabulary
vocabulary  the names of plain data and NumPy's arrays, and what each builds
tensors     the vocabulary of `load`, which adds tensors. The dialect has its own
reading     the three containers: zip, five pickles, and tar
"""
