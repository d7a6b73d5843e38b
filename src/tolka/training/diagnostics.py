"""What the trainer records for `tolka inspect`, and the findings that it prints as they arise."""

import logging
from collections import defaultdict
from itertools import compress
from pathlib import Path

import msgspec
import numpy as np
import torch

from tolka.data.pairs import Sequences, TokenPairs
from tolka.files import write_atomically
from tolka.inspection.findings import urgent_findings
from tolka.inspection.history import DIAGNOSTICS, Run, Sample, Start, read_diagnostics
from tolka.inspection.measures import Measures
from tolka.inspection.probe import Probe, fitting
from tolka.training.checkpoint import RunState
from tolka.training.faults import is_out_of_memory
from tolka.training.learner import Learner, Update
from tolka.training.prepared import Prepared
from tolka.training.progress import Meter

_SAMPLE_EVERY, _EVEN_UNTIL = 10, 500  # Steps. From then on the gaps double whenever the steps do.
_SAMPLES_A_PROBE = 10
_PROBED_TOKENS, _LONGEST_PROBED = 256, 96
_SURVEYED_PAIRS = 5000

logger = logging.getLogger(__name__)


class Diagnostics:
    """It only reads the model, and the step alone decides when: a resumed run records what an unbroken one does."""

    def __init__(self, prepared: Prepared, learner: Learner, folder: Path, state: RunState) -> None:
        self._trainable, self._state, self._path = learner.trainable, state, folder / DIAGNOSTICS
        self._enabled = prepared.settings.train.diagnostics
        if not self._enabled:
            return
        self._start_token = prepared.model.manifest.tokens.start
        self._layers = [_layer_of(each.name) for each in self._trainable.trained]
        self._pairs = _probed_pairs(prepared.dev[0].pairs, prepared.settings.train.batch_tokens)
        earlier = read_diagnostics(folder)[1] if state.batches else []
        samples = [each for each in earlier if each.batches <= state.batches]
        self._run = Run(prepared.settings, False, _survey(prepared, learner.precision), samples, [])
        write_atomically(self._path, msgspec.json.Encoder().encode_lines([self._run.start, *samples]))
        self._told: set[str] = set()
        if not state.batches:
            self.examine()

    def updated(self, update: Update) -> None:
        state = self._state
        if not self._enabled:
            return
        if update.broken:
            self._add(Sample(state.step, state.batches, fault=update.broken))
            return
        state.window.add(update, seconds=0.0)
        gap = _SAMPLE_EVERY << (state.step // _EVEN_UNTIL).bit_length()
        if state.step == 1 or state.step % gap == 0:
            window, state.window = state.window, Meter()
            by_layer = {} if state.step % (2 * gap) == gap else self._gradient_norms(update.gradient_norm)
            self._add(Sample(state.step, state.batches, state.rate, window.loss, window.gradient_norm, by_layer))
        if state.step % (_SAMPLES_A_PROBE * gap) == 0:
            self.examine()

    def examine(self) -> None:
        """Measure the present weights, unless that has been done."""
        state = self._state
        if not self._enabled or any(each.measures and each.batches == state.batches for each in self._run.samples[-1:]):
            return
        if measures := self._measure():
            sound = None if measures.fault else measures
            self._add(Sample(state.step, state.batches, fault=measures.fault, measures=sound))

    def _measure(self) -> Measures | None:
        try:
            probe = Probe(self._trainable.transformer, self._trainable.merged_tensors(), self._start_token)
            return probe.measure(self._pairs, wrong_sources=self._state.step > 0)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            return None

    def _gradient_norms(self, total: float) -> dict[str, float]:
        """The gradients have been clipped since their `total` was taken, so they give only each layer's share."""
        gradients = [value.grad for value in self._trainable.trained.values()]
        if not (present := [each for each in gradients if each is not None]):
            return {}
        layers = compress(self._layers, (each is not None for each in gradients))
        squares = defaultdict[str, float](float)
        for layer, norm in zip(layers, torch.stack(torch._foreach_norm(present)).tolist(), strict=True):
            squares[layer] += norm**2
        whole = sum(squares.values()) or 1
        return {layer: float(f"{total * (square / whole) ** 0.5:.4g}") for layer, square in squares.items()}

    def _add(self, sample: Sample) -> None:
        self._run.samples.append(sample)
        with self._path.open("ab") as file:
            file.write(msgspec.json.encode(sample) + b"\n")
        for finding in urgent_findings(self._run):
            if finding.name not in self._told:
                self._told.add(finding.name)
                logger.warning("step %s: %s", f"{sample.step:,}", finding)


def _probed_pairs(dev: TokenPairs, batch_tokens: int) -> TokenPairs:
    """So few that a probe costs about as much as one update."""

    def shortened(side: Sequences) -> Sequences:
        return Sequences.of([each[:_LONGEST_PROBED].tolist() for each in np.split(side.tokens, side.offsets[1:-1])])

    shuffled = dev.select(np.random.default_rng(0).permutation(len(dev))[:_PROBED_TOKENS])
    chosen = fitting(shuffled, min(_PROBED_TOKENS, batch_tokens // 3))
    return TokenPairs(shortened(chosen.source), shortened(chosen.target))


def _layer_of(parameter: str) -> str:
    stack, depth, *_ = parameter.split(".")
    return f"{stack}.{depth}" if depth.isdigit() else "embeddings and output"


def _survey(prepared: Prepared, precision: str) -> Start:
    train, longest = prepared.train, int(prepared.train.source.lengths().max())
    some = train.select(np.random.default_rng(0).choice(len(train), min(len(train), _SURVEYED_PAIRS), replace=False))
    shares = np.unique_counts(some.target.tokens).counts / len(some.target.tokens)
    lengths = np.log([some.source.lengths(), some.target.lengths()])
    return Start(
        prepared.settings,
        precision,
        fine_tuning=bool(prepared.model.weights),
        pairs=len(train),
        longest_source=longest,
        longer_in_dev=float(np.mean(np.concatenate([dev.pairs.source.lengths() for dev in prepared.dev]) > longest)),
        frequency_loss=float(-shares @ np.log(shares)),
        length_correlation=float(np.corrcoef(lengths)[0, 1]) if lengths.std(axis=1).min() > 0.05 else None,
    )
