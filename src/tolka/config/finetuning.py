"""What a run takes from the model that it starts from, and what it changes."""

from tolka.config.base import Config, Count, Index, Positive


class FinetuneConfig(Config, frozen=True):
    carry: str = "all"
    freeze: str = ""
    lora_rank: Count | None = None
    lora_alpha: Positive | None = None  # Twice the rank by default.
    new_subwords: Index | None = None  # The most that an extended vocabulary gains, beyond single characters.
