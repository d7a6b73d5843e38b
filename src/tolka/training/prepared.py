"""All that a run starts from, kept on disk so that a resumed run starts from the very same."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from tolka.config.training import Settings
from tolka.data.batches import Stretch, training_batches
from tolka.data.directions import Codes
from tolka.data.encoding import PairEncoder
from tolka.data.pairs import TokenPairs
from tolka.data.token_files import map_pairs
from tolka.errors import TolkaError
from tolka.store.folder import write_folder, write_json
from tolka.store.load import load_model
from tolka.store.stored import StoredModel

_INDEX, _MODEL = "index.json", "start"


@dataclass(frozen=True)
class DevSet:
    source: str
    target: str
    texts: list[tuple[str, str]]
    pairs: TokenPairs


@dataclass(frozen=True)
class Prepared:
    settings: Settings
    model: StoredModel  # Its weights lack those that start at random.
    train: TokenPairs
    dev: list[DevSet]
    fingerprint: str
    stretches: Sequence[Stretch] = ()
    first_new_rows: Mapping[str, int] = field(default_factory=dict)  # Of each tensor that grew with the vocabulary.

    def batches(self, seed: int, skip: int = 0) -> Iterator[tuple[float, TokenPairs]]:
        return training_batches(self.train, self.settings.train.batch_tokens, seed, skip, self.stretches)


class Index(msgspec.Struct, frozen=True):
    """What is not in the token files or the starting model."""

    settings: Settings
    dev: list[tuple[Codes, list[tuple[str, str]]]]
    fingerprint: str
    stretches: list[Stretch]
    carried: list[str]
    first_new_rows: dict[str, int]


def save_prepared(folder: Path, model: StoredModel, index: Index) -> None:
    """Beside the token files. The index comes last: a folder that has one is whole."""
    # A model folder has every tensor, so zeros hold the places of those that start at random.
    weights = {
        each.name: model.weights[each.name] if each.name in index.carried else np.zeros(each.shape, np.float32)
        for each in model.transformer.parameters()
    }
    write_folder(folder / _MODEL, dataclasses.replace(model, weights=weights))
    write_json(folder / _INDEX, index)


def is_prepared(folder: Path) -> bool:
    return (folder / _INDEX).exists()


def load_prepared(folder: Path) -> Prepared:
    try:
        index = msgspec.json.decode((folder / _INDEX).read_bytes(), type=Index)
        model = load_model(folder / _MODEL)
        train = map_pairs(folder, model.manifest.model)
    except ValueError as error:
        raise TolkaError(f"the run's data in {folder} is damaged ({error}); remove that folder and resume") from error
    whole = len(index.carried) == len(model.weights)  # These are then read on demand.
    weights = model.weights if whole else {name: model.weights[name] for name in index.carried}
    model = dataclasses.replace(model, weights=weights, identity=None)
    dev = [_dev_set(model, direction, texts) for direction, texts in index.dev]
    return Prepared(index.settings, model, train, dev, index.fingerprint, index.stretches, index.first_new_rows)


def _dev_set(model: StoredModel, direction: Codes, texts: list[tuple[str, str]]) -> DevSet:
    encoder = PairEncoder(model, [direction], threads=1)
    pairs = encoder.encode(texts)
    encoder.require_pairs(f"the {':'.join(direction)} dev set")
    return DevSet(*direction, texts, pairs)
