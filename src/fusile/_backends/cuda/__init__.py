"""NVIDIA GPUs. A task is a block of threads, and each of a kernel's passes a device function.

elementwise, loops, routines, kernels  write CUDA C, on top of `prelude.cuh`
nvrtc   compiles it
gpu     is the only code that needs a device: memory, launches, graphs and cuBLAS
plan    runs a schedule
dlpack  shares memory with other libraries
"""
