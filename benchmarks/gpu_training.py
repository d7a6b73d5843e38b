"""Target tokens a second and the share of peak arithmetic, beside a plain bfloat16 loop on `torch.nn.Transformer`.

Both learn the same made-up pairs, of WMT's lengths, with the paper's settings. The plain loop gets batches sorted by
length, which spares it most padding, and fused Adam. Making batches counts for tolka, but not for the plain loop.
"""

import argparse
import math
import time
from collections.abc import Callable, Iterable
from itertools import islice

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tolka.config.manifest import Manifest
from tolka.config.resolve import resolve_settings
from tolka.config.training import Settings
from tolka.data.batches import training_batches
from tolka.data.pairs import Sequences, TokenPairs
from tolka.data.vocabulary import SPECIAL_TOKENS
from tolka.model.assembly import assemble
from tolka.model.parts import Linear, parts_of
from tolka.model.positions.sinusoidal import sinusoids
from tolka.store.stored import StoredModel
from tolka.training.learner import Learner

PAD, RATE = 0, 1e-4


def corpus(pairs: int, vocabulary: int) -> TokenPairs:
    """Lengths have a mean of about 29 and a long tail, and tokens follow Zipf's law."""
    random = np.random.default_rng(0)
    sources = random.gamma(3.2, 9, pairs)
    chances = 1 / np.arange(1, vocabulary - 3)

    def side(lengths: np.ndarray) -> Sequences:
        offsets = np.append(0, lengths.clip(3, 200).round().astype(np.int64).cumsum())
        return Sequences(4 + random.choice(len(chances), offsets[-1], p=chances / chances.sum()), offsets)

    return TokenPairs(side(sources), side(sources * random.lognormal(0, 0.13, pairs)))


def speed(update: Callable[[TokenPairs], int], batches: Callable[[], Iterable[TokenPairs]]) -> float:
    """The better of two rounds, after one that compiles and tunes for these shapes."""
    speeds = []
    for _ in range(3):
        torch.cuda.synchronize()
        started, tokens = time.perf_counter(), sum(map(update, batches()))
        torch.cuda.synchronize()
        speeds.append(tokens / (time.perf_counter() - started))
    return max(speeds[1:])


def tolka_speed(settings: Settings, pairs: TokenPairs, steps: int) -> float:
    learner = Learner(
        StoredModel(Manifest(settings.model, SPECIAL_TOKENS, ()), None, None, {}), settings, device="cuda:0"
    )
    batches = (batch for _, batch in training_batches(pairs, settings.train.batch_tokens, seed=1))
    dropout = settings.train.dropout
    return speed(
        lambda batch: learner.update(batch, RATE, dropout, lambda: False).tokens, lambda: islice(batches, steps)
    )


def plain_speed(settings: Settings, pairs: TokenPairs, steps: int) -> float:
    config, dropout = settings.model, settings.train.dropout
    layers = config.encoder.layers, config.decoder.layers
    model = nn.Transformer(
        config.width, config.heads, *layers, config.feed_forward, dropout, batch_first=True, device="cuda"
    )
    for layer in (*model.encoder.layers, *model.decoder.layers):
        layer.dropout = nn.Identity()  # The paper has none on hidden units.
    embedding = nn.Embedding(config.vocabulary_size, config.width, device="cuda")
    nn.init.normal_(embedding.weight, std=config.width**-0.5)
    positions = torch.tensor(sinusoids(np.arange(256), config.width), device="cuda")
    optimizer = torch.optim.Adam([*model.parameters(), embedding.weight], RATE, (0.9, 0.98), fused=True)

    def padded(side: Sequences, tokens: np.ndarray) -> torch.Tensor:
        rows = torch.from_numpy(tokens.astype(np.int64)).split(side.lengths().tolist())
        return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD).cuda()

    def embed(tokens: torch.Tensor) -> torch.Tensor:
        return functional.dropout(embedding(tokens) * math.sqrt(config.width) + positions[: tokens.shape[1]], dropout)

    def update(batch: tuple) -> int:
        source, inputs, labels, tokens = batch
        later, padding = nn.Transformer.generate_square_subsequent_mask(inputs.shape[1], "cuda"), source == PAD
        masks = {"tgt_mask": later, "src_key_padding_mask": padding, "memory_key_padding_mask": padding}
        with torch.autocast("cuda", torch.bfloat16):
            logits = model(embed(source), embed(inputs), tgt_is_causal=True, **masks) @ embedding.weight.T
            loss = functional.cross_entropy(
                logits.flatten(0, 1), labels.flatten(), ignore_index=PAD, label_smoothing=0.1
            )
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return tokens

    order = np.lexsort([pairs.source.lengths(), np.maximum(pairs.source.lengths(), pairs.target.lengths())])
    numbers = pairs.target.lengths()[order].cumsum() // settings.train.batch_tokens
    chosen = (pairs.select(order[numbers == int((at + 0.5) * numbers[-1] / steps)]) for at in range(steps))
    batches = [
        (
            padded(source, source.tokens),
            padded(target, target.after(1)),
            padded(target, target.tokens),
            len(target.tokens),
        )
        for source, target in ((batch.source, batch.target) for batch in chosen)
    ]
    return speed(update, lambda: batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", default=["base", "big"])
    parser.add_argument("--steps", type=int, default=12, help="in each round")
    parser.add_argument("--peak", type=float, default=989, help="dense bfloat16 TFLOP/s; the default is an H100 SXM's")
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print("| Preset | Target tokens a second | Plain loop | Ratio | Share of peak |\n|---|---|---|---|---|")
    for preset in arguments.presets:
        settings = resolve_settings(preset, {"train.pass_tokens": 32_768})  # The default on a GPU.
        pairs = corpus(200_000, settings.model.vocabulary_size)
        ours, theirs = (measure(settings, pairs, arguments.steps) for measure in (tolka_speed, plain_speed))
        # A multiplication and an addition for each weight, forward and twice back. Attention's own are not counted.
        operations = 6 * sum(math.prod(layer.weight.shape) for layer in parts_of(assemble(settings.model), Linear))
        share = ours * operations / (arguments.peak * 1e12)
        print(f"| `{preset}` | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} | {share:.1%} |", flush=True)


if __name__ == "__main__":
    main()
