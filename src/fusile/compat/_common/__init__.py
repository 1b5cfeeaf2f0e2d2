"""What several dialects need.

arguments   one value where several may be given
datasets    the files of MNIST and CIFAR
devices     the device for what a program places on a GPU
downloads   fetching a file, whole and checked
files       replacing a file whole, and reading one that may be damaged
formulas    rounding, moments, and moving between space and depth
gradients   gradients that are not the engine's: straight through, and at ties
hdf5        HDF5 files
missing     errors for what a dialect does not provide
numpy_like  NumPy's functions and array, for CuPy and CUDArray
paths       the originals' module paths
pictures    Pillow, and encoding with it
updates     the optimizers' formulas
versions    which era of a framework its dialect follows
windows     convolution and pooling by the number of axes, and windows that overhang
"""
