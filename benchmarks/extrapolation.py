"""Does a model that learned to copy up to 100 random tokens also copy 200? One run for each position scheme."""

import argparse

import numpy as np
import torch

from tolka.backends.torch.batch import PackedBatch
from tolka.backends.torch.module import TransformerModule
from tolka.config.manifest import Manifest
from tolka.config.resolve import overridden, resolve_settings
from tolka.data.pairs import Sequences, TokenPairs
from tolka.data.vocabulary import SPECIAL_TOKENS
from tolka.model.positions import SCHEMES
from tolka.store.stored import StoredModel
from tolka.training.learner import Learner
from tolka.training.process import torch_setup
from tolka.training.schedule import Budget, learning_rate

FIRST_WORD, WORDS, LONGEST, TESTED = 4, 256, 100, (20, 100, 200)
BATCH_TOKENS, TEST_SEQUENCES = 800, 50
SETTINGS = {
    **{"model.width": 64, "model.feed_forward": 128, "model.encoder.layers": 2, "model.decoder.layers": 2},
    **{"model.vocabulary_size": FIRST_WORD + WORDS, "model.max_length": 256, "train.label_smoothing": 0},
}


def copies(random: np.random.Generator, lengths) -> TokenPairs:
    words = [[*(FIRST_WORD + random.integers(WORDS, size=length)), SPECIAL_TOKENS.end] for length in lengths]
    return TokenPairs(Sequences.of(words), Sequences.of(words))


def trained(scheme: str, steps: int) -> TransformerModule:
    settings = overridden(resolve_settings("tiny", {}), {**SETTINGS, "model.positions": scheme})
    model = StoredModel(Manifest(settings.model, SPECIAL_TOKENS, ()), None, None, {})
    learner, random, budget = Learner(model, settings), np.random.default_rng(0), Budget(0, None, steps)
    for step in range(steps):
        length = random.integers(1, LONGEST + 1)
        batch = copies(random, [length] * (BATCH_TOKENS // (length + 1)))
        learner.update(batch, learning_rate(settings, budget, step), 0.0, hurry=lambda: False)
    return TransformerModule(model.transformer, learner.weights()).eval()


@torch.no_grad()
def accuracy(module: TransformerModule, length: int) -> str:
    """Each token is predicted from the right prefix. If all are right, so is greedy search."""
    side = copies(np.random.default_rng(1), [length] * TEST_SEQUENCES).source
    source, target = (PackedBatch.build(each, side.offsets) for each in (side.tokens, side.after(SPECIAL_TOKENS.start)))
    right = (module.logits(source, target).argmax(dim=1) == source.tokens).view(TEST_SEQUENCES, -1)
    return f"{100 * right.float().mean():.1f} / {100 * right.all(dim=1).float().mean():.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--only", nargs="+", choices=SCHEMES, default=SCHEMES)
    arguments = parser.parse_args()
    print(f"| % right: tokens / whole copies | {' | '.join(map(str, TESTED))} |\n{'|---' * (len(TESTED) + 1)}|")
    for scheme in arguments.only:
        with torch_setup(1, 1):
            module = trained(scheme, arguments.steps)
            print(f"| `{scheme}` | {' | '.join(accuracy(module, length) for length in TESTED)} |", flush=True)


if __name__ == "__main__":
    main()
