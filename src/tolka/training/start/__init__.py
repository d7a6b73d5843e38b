"""What a run starts from when it is given a model."""
