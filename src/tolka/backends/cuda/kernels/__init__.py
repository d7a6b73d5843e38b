"""Triton kernels. They compute in float32 whatever they load, and with `TRITON_INTERPRET=1` they also run on a CPU."""
