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
    """Updates; the same as `--steps`."""
    batch_tokens: Count = 2000
    """Tokens a side in one update. By the run."""
    pass_tokens: Count = 4096
    """A larger batch is run in parts of this size. It rises to 512 a thread, or 32,768 on a GPU."""
    optimizer: Literal["muon", "adam"] = "muon"
    """`muon` is Muon for the layers' matrices and AdamW for the rest; `adam` is AdamW for everything."""
    learning_rate: Positive | None = 0.007
    """The peak. `null` is the paper's (width * warm-up steps)^-0.5."""
    schedule: Literal["linear", "inverse_sqrt"] = "linear"
    """`linear` warms up, holds, and falls to 0 over the last 70% of the run."""
    warmup_steps: Count = 200
    """Steps over which the rate rises."""
    warmup_share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.1
    """With `linear`, or under `--minutes`, the warm-up takes at most this share of the run. By the run."""
    adam_beta1: Fraction = 0.9
    """The decay of Adam's mean."""
    adam_beta2: Fraction = 0.98
    """The decay of its mean square."""
    adam_epsilon: Positive = 1e-9
    """Added to that one's root."""
    weight_decay: NonNegative = 0.1
    """On matrices and embeddings, not on gains and biases. By the run."""
    clip_norm: Positive | None = 1.0
    """The largest norm of a gradient."""
    dropout: Fraction = 0.3
    """On embeddings and residual branches. By the run."""
    dropout_ramp_epochs: Index = 20
    """Dropout starts at 0 and reaches its rate after this many epochs. By the run."""
    attention_dropout: Fraction = 0.0
    """On attention weights."""
    label_smoothing: Fraction = 0.1
    """The share of each label that is spread over the vocabulary."""
    reversed_share: Fraction = 0.0
    """For this share of the run, every second pair is learned backwards; the model has one direction. By the run."""
    consistency: NonNegative = 0.0
    """R-Drop, after that: each pair runs twice, each prediction a label of this weight for the other. By the run."""
    average_last: Count = 1
    """Checkpoints to average at the end."""
    average_spacing: Fraction = 0.02
    """Their distance, as a share of the run."""
    validate_every: Count | None = None
    """Steps between validations; by default they follow the run's length."""
    patience: Count = 4
    """Validations without progress before a run with no set end winds down."""
    precision: Literal["auto", "int8", "float32", "bfloat16", "float16"] = "auto"
    """Of the matrix products."""
    gradient_checkpointing: bool = False
    """Keep only each layer's input, and run the layer again on the way back."""
    compress_activations: bool = False
    """Keep activations in fewer bits."""
    checkpoint_minutes: Positive = 5.0
    """Time between checkpoints. It is stretched if saving would take over 2% of the run."""
    tensorboard: bool = False
    """Write the log's figures as TensorBoard events too. It needs `pip install tensorboard`."""
    diagnostics: bool = True
    """Record figures for `tolka inspect`, and print urgent findings."""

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
