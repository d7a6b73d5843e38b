"""Beam search. It sees a model only as a `Decoder`."""
