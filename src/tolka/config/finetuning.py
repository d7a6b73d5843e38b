"""What a run takes from the model that it starts from, and what it changes."""

from tolka.config.base import Config, Count, Index, Positive


class FinetuneConfig(Config, frozen=True):
    carry: str = "all"
    """The parts to take from the starting model. The others start at random."""
    freeze: str = ""
    """The parts that do not change."""
    lora_rank: Count | None = None
    """Train LoRA matrices of this rank in place of the weights."""
    lora_alpha: Positive | None = None
    """LoRA's update is scaled by alpha / rank; by default alpha is twice the rank."""
    new_subwords: Index | None = None
    """The most subwords that a side's vocabulary gains; by default it follows the text. 0 adds only characters."""
