"""Each operation, forward and backward."""
