"""GPUs: the torch back end, with Triton kernels where PyTorch has none that suits short sentences."""
