"""Learning from another model's predictions and layers, token by token."""

from tolka.config.training import Settings
from tolka.errors import TolkaError


def check_teaching(settings: Settings, directions: int) -> None:
    if settings.teacher.model is None:
        return
    obstacles = {
        "several directions": directions > 1,
        "train.reversed_share": settings.train.reversed_share,
        "model.norm=batch": settings.model.norm == "batch",
        "finetune.lora_rank": settings.finetune.lora_rank,
        "finetune.freeze": settings.finetune.freeze,
        "train.precision=int8": settings.train.precision == "int8",
        "train.gradient_checkpointing": settings.train.gradient_checkpointing,
        "train.compress_activations": settings.train.compress_activations,
    }
    for obstacle in (name for name, present in obstacles.items() if present):
        raise TolkaError(
            f"learning from a teacher's predictions or layers cannot be combined with {obstacle}; "
            "tolka compress does without them under --distil sequence or --distil none"
        )
