"""The two suppliers of the model's operations: `torch`, the reference, and `cpu`, the fast engine."""
