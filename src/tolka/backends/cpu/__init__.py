"""The fast engine: Numba kernels with explicit vectors, in INT8 or float32.

The model runs once in Python, against `Recorder`, which turns its operations into a table of instructions. After
that, a pass of the encoder or a step of the decoder is one call of the compiled interpreter, without the GIL.
"""
