"""The number format of matrix products. Weights, the residual stream, norms, softmax and the loss stay float32."""

import torch

from tolka.backends.cpu.simd.processor import PATH
from tolka.backends.cpu_training.tape import unsupported
from tolka.config.training import Settings
from tolka.errors import TolkaError
from tolka.hardware import half_precision
from tolka.store.stored import StoredModel

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16, "int8": torch.int8}
_WIDEST_CARRIED = 512  # Wider pre-trained models have outlying features, which 8 bits resolve badly.


def choose_precision(settings: Settings, model: StoredModel, device: str = "cpu") -> str:
    asked, need = settings.train.precision, _int8_need(settings, model) if device == "cpu" else "--device cpu"
    if asked == "int8" and need:
        raise TolkaError(f"train.precision=int8 needs {need}")
    if asked != "auto":
        return asked
    outliers = model.weights and model.manifest.model.width > _WIDEST_CARRIED
    return fastest_float(device) if need or outliers or PATH == "portable" else "int8"


def fastest_float(device: str = "cpu") -> str:
    """Where a processor lacks bfloat16 it is emulated, and slower than float32."""
    if device != "cpu":
        return half_precision(device)
    return "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"


def _int8_need(settings: Settings, model: StoredModel) -> str | None:
    in_use = {
        "train.gradient_checkpointing=false": settings.train.gradient_checkpointing,
        "train.compress_activations=false": settings.train.compress_activations,
        "no teacher.model": settings.teacher.model,
        "no finetune.freeze": settings.finetune.freeze,
        "no finetune.lora_rank": settings.finetune.lora_rank,
    }
    return next((need for need, value in in_use.items() if value), unsupported(model.manifest.model))
