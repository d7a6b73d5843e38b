"""Small random models, and ways to run them that do not go through the search."""

import msgspec
import numpy as np
import torch

from tolka.backends.cpu.engine import CpuEngine
from tolka.backends.ledger import pack
from tolka.backends.torch.batch import PackedBatch
from tolka.backends.torch.decoder import TorchEngine
from tolka.backends.torch.module import TransformerModule
from tolka.config.model import ModelConfig, StackConfig
from tolka.config.resolve import flatten, overridden
from tolka.model.assembly import assemble
from tolka.search.decoder import Rows


def random_model(seed=0, **settings):
    """No gain is 1 and no bias is 0, so that a test notices when one is left out. Names may be dotted."""
    shape = {"vocabulary_size": 91, "width": 32, "feed_forward": 48, "heads": 2, "max_length": 96}
    model = assemble(
        overridden(ModelConfig(**shape, encoder=StackConfig(2), decoder=StackConfig(2)), _dotted(settings))
    )
    random = np.random.default_rng(seed)
    weights = {}
    for parameter in model.parameters():
        deviation = 0.2 if len(parameter.shape) == 1 else parameter.shape[1] ** -0.5
        centre = parameter.role in ("gain", "variance")
        weights[parameter.name] = random.normal(centre, deviation, parameter.shape).astype(np.float32)
    return model, weights


def _dotted(settings):
    return dict(flatten(msgspec.to_builtins(settings)))


def random_sentences(random, lengths, vocabulary=91):
    return [random.integers(vocabulary, size=length).tolist() for length in lengths]


def batch_of(sentences, row_multiple=1):
    rows = pack(sentences, range(len(sentences)))
    return PackedBatch.build(rows.tokens, rows.offsets, row_multiple=row_multiple)


def full_pass(model, weights, sources, targets):
    """The reference's logits for every target token of every sentence, end to end."""
    with torch.no_grad():
        return TransformerModule(model, weights).eval().logits(batch_of(sources), batch_of(targets)).numpy()


def spread(logits):
    """The deviation within rows: INT8 shifts each row by a constant, which softmax ignores."""
    return (logits - logits.mean(axis=1, keepdims=True)).std()


def make_decoder(model, weights, backend):
    """`backend` is `torch`, a precision of the CPU engine, or a function that makes an engine."""
    if callable(backend):
        return backend(model, weights).decoder()
    return (TorchEngine(model, weights, 1) if backend == "torch" else CpuEngine(model, weights, backend, 1)).decoder()


def stepwise(decoder, source, target, slot=0):
    """The logits after each target token, from cached decoding."""
    decoder.start([slot], [source])
    steps = [
        decoder.logits(Rows(*map(np.array, ([token], [position], [0, 1], [slot]))), np.array([0]))
        for position, token in enumerate(target)
    ]
    decoder.release([slot])
    return np.concatenate(steps)
