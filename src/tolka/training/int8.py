"""Losses and gradients from the INT8 training engine."""

import numpy as np
import torch

from tolka.backends.cpu_training.engine import Objective, Sentences, TrainingEngine
from tolka.config.training import TrainConfig
from tolka.data.pairs import TokenPairs
from tolka.training.trainable import Trainable


class Int8Gradients:
    """Implements `Gradients`. It moves the weights into the engine's memory, where the optimisers then change them."""

    def __init__(self, trainable: Trainable, config: TrainConfig, start_token: int) -> None:
        self._config, self._start_token = config, start_token
        self._engine = TrainingEngine(trainable.transformer, torch.get_num_threads())
        for name, value in trainable.weights.items():
            value.data = torch.from_numpy(self._engine.weights[name]).copy_(value.data)
            value.grad = torch.from_numpy(self._engine.gradients[name])

    def clear(self) -> None:
        self._engine.clear_gradients()

    def accumulate(self, part: TokenPairs, dropout: float, weight: float, seed: int, consistency: float = 0.0) -> float:
        source, target, config = part.source, part.target, self._config
        batch = Sentences(source.tokens, source.offsets, target.after(self._start_token), target.tokens, target.offsets)
        objective = Objective(dropout, config.attention_dropout, config.label_smoothing, consistency)
        return self._engine.accumulate(batch, objective, weight, np.random.default_rng(seed))
