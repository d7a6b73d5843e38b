"""The number format of matrix products. Weights, the residual stream, norms, softmax and the loss stay float32."""

import torch

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def choose_precision(setting: str) -> str:
    """Where a processor lacks bfloat16 it is emulated, and slower than float32."""
    if setting != "auto":
        return setting
    return "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"
