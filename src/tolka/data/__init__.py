"""Parallel text: reading it, learning a vocabulary from it, and cutting it into batches."""
