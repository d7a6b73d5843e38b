"""The reference back end: PyTorch, with autograd."""
