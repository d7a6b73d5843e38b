"""Gradients on a CPU with INT8 matrix products, from Numba kernels and without autograd."""
