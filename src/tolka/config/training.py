"""The settings of a training run."""

from typing import Annotated, Literal

import msgspec

from tolka.config.base import Config, Count, Fraction, Index, NonNegative, Positive
from tolka.config.data import DataConfig, VocabularyConfig
from tolka.config.decoding import DecodingConfig
from tolka.config.finetuning import FinetuneConfig
from tolka.config.model import ModelConfig
from tolka.config.teacher import TeacherConfig


class TrainConfig(Config, frozen=True):
    steps: Count | None = None
    batch_tokens: Count = 2000
    pass_tokens: Count = 4096
    optimizer: Literal["muon", "adam"] = "muon"
    learning_rate: Positive | None = 0.007
    schedule: Literal["linear", "inverse_sqrt"] = "linear"
    warmup_steps: Count = 200
    warmup_share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.1
    adam_beta1: Fraction = 0.9
    adam_beta2: Fraction = 0.98
    adam_epsilon: Positive = 1e-9
    weight_decay: NonNegative = 0.1
    clip_norm: Positive | None = 1.0
    dropout: Fraction = 0.3
    dropout_ramp_epochs: Index = 20
    attention_dropout: Fraction = 0.0
    label_smoothing: Fraction = 0.1
    reversed_share: Fraction = 0.0
    consistency: NonNegative = 0.0
    average_last: Count = 1
    average_spacing: Fraction = 0.02
    validate_every: Count | None = None
    patience: Count = 4
    precision: Literal["auto", "int8", "float32", "bfloat16", "float16"] = "auto"
    gradient_checkpointing: bool = False
    compress_activations: bool = False
    checkpoint_minutes: Positive = 5.0
    tensorboard: bool = False
    diagnostics: bool = True

    def __post_init__(self) -> None:
        if (self.average_last - 1) * self.average_spacing >= 1:
            raise ValueError("train.average_last checkpoints, train.average_spacing apart, do not fit in the run")


class Settings(Config, frozen=True):
    model: ModelConfig = ModelConfig()
    vocabulary: VocabularyConfig = VocabularyConfig()
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()
    finetune: FinetuneConfig = FinetuneConfig()
    teacher: TeacherConfig = TeacherConfig()
    decoding: DecodingConfig = DecodingConfig()

    @property
    def peak_rate(self) -> float:
        return float(self.train.learning_rate or (self.model.width * self.train.warmup_steps) ** -0.5)

    @property
    def frugal(self) -> bool:
        """Whether the user would rather spend time than memory."""
        in_training = self.train.gradient_checkpointing or self.train.compress_activations
        return in_training or self.model.reversible or self.model.feed_forward_chunk is not None

    def __post_init__(self) -> None:
        if self.decoding.min_length >= self.model.max_length:
            raise ValueError("decoding.min_length must be below model.max_length")
