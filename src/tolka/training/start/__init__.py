"""What a run starts from when it is given a model."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from tolka.config.decoding import DecodingConfig
from tolka.config.manifest import Manifest
from tolka.config.model import ModelConfig
from tolka.config.resolve import checked_values, overridden
from tolka.config.training import Settings
from tolka.data.directions import Codes, language_marks, routes_for
from tolka.data.vocabulary import SPECIAL_TOKENS, learn_vocabulary, sample_texts
from tolka.errors import TolkaError
from tolka.model.parts import Floats, Weights
from tolka.store.load import load_model
from tolka.store.stored import StoredModel
from tolka.training.start.carrying import reshaped
from tolka.training.start.extension import extend_tokenizers
from tolka.training.start.parts import select
from tolka.training.start.routes import Routing
from tolka.training.start.rows import NewRows

Texts = Callable[[], Iterable[tuple[str, str]]]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    model: StoredModel  # Its weights lack those that start at random.
    first_new_rows: Mapping[str, int] = field(default_factory=dict)  # Of each tensor that grew with the vocabulary.


def load_start(
    init: str,
    settings: Settings,
    overrides: Mapping[str, object],
    directions: Sequence[Codes],
    texts: Texts,
    threads: int,
) -> Start:
    """`overrides` are the settings that the user named. `texts` gives each pair as (source, target) of a direction."""
    old = load_model(init)
    carried = select(old.transformer, settings.finetune.carry)
    if not carried:
        raise TolkaError("finetune.carry names no part, so nothing would come from --init")
    config = reshaped(old.manifest.model, _named("model", overrides), carried)
    decoding = overridden(_decoding_for_translation(old.manifest), _named("decoding", overrides))
    if decoding.min_length >= config.max_length:
        raise TolkaError(f"decoding.min_length must be below the model's limit of {config.max_length}")
    if "embedding.weight" not in carried:
        start = Start(_with_new_vocabulary(old, carried, config, settings, directions, texts, threads))
    elif named := _named("vocabulary", overrides):
        raise TolkaError(f"vocabulary.{min(named)} has no effect while finetune.carry keeps the model's embeddings")
    else:
        start = _with_own_vocabulary(old, carried, config, settings, directions, texts)
    model = start.model
    select(model.transformer, settings.finetune.freeze)  # A misspelt part fails before the corpus is tokenised.
    logger.info(
        "starting from %s, with %s of %s tensors carried over", init, len(carried), len(model.transformer.parameters())
    )
    manifest = replace(model.manifest, decoding=decoding)
    return dataclasses.replace(start, model=dataclasses.replace(model, manifest=manifest))


def _with_own_vocabulary(
    old: StoredModel,
    carried: set[str],
    config: ModelConfig,
    settings: Settings,
    directions: Sequence[Codes],
    texts: Texts,
) -> Start:
    routing = Routing(old, directions)
    pairs = chain(texts(), ((prefix, "") for prefix in routing.prefixes))
    source, target = extend_tokenizers(old, pairs, routing.marks, settings.finetune.new_subwords)
    tables = {
        name: "source" if name.startswith("source") else "target" for name in select(old.transformer, "embeddings")
    }
    grown, first_new_rows = {}, {}
    for side, before, after, size in (
        ("source", old.source_tokenizer, source, "source_vocabulary_size"),
        ("target", old.target_tokenizer, target, "vocabulary_size"),
    ):
        rows = getattr(config, size)
        if rows and after.size > rows:
            marks = dict.fromkeys(routing.marks, routing.old_marks)
            new_rows = NewRows(before, after, rows, old.manifest.tokens.banned, marks)
            for name in (name for name in tables if tables[name] == side):
                grown[name], first_new_rows[name] = new_rows.appended_to(old.weights[name]), rows
            config = replace(config, **{size: after.size})
    manifest = replace(old.manifest, model=config, routes=routing.routes(source))
    weights = _CarriedWeights(old.weights, carried, grown)
    return Start(StoredModel(manifest, source, target, weights, old.family, old.folder), first_new_rows)


def _with_new_vocabulary(
    old: StoredModel,
    carried: set[str],
    config: ModelConfig,
    settings: Settings,
    directions: Sequence[Codes],
    texts: Texts,
    threads: int,
) -> StoredModel:
    logger.info("the embeddings are not carried over, so the vocabulary is learned anew")
    sample, characters = sample_texts(texts())
    tokenizer = learn_vocabulary(sample, settings.vocabulary, threads, language_marks(directions), characters)
    config = replace(config, vocabulary_size=tokenizer.size, source_vocabulary_size=None)
    manifest = replace(old.manifest, model=config, tokens=SPECIAL_TOKENS, routes=routes_for(directions, tokenizer))
    return StoredModel(manifest, tokenizer, tokenizer, _CarriedWeights(old.weights, carried, {}))


def _named(group: str, overrides: Mapping[str, object]) -> dict[str, object]:
    """The checked values of the settings in a group that the user named."""
    values, prefix = checked_values(Settings, overrides), f"{group}."
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def _decoding_for_translation(manifest: Manifest) -> DecodingConfig:
    """A translation's length follows its source's, whatever lengths suited the model's earlier texts."""
    if manifest.routes and manifest.decoding.min_length <= 1:
        return replace(manifest.decoding, max_length=None)
    if manifest.decoding != DecodingConfig():
        logger.info("the model's decoding settings were not made for translation, so tolka's defaults replace them")
    return DecodingConfig()


class _CarriedWeights(Mapping[str, Floats]):
    """Read from the old model's files on demand, so that a run does not hold them beside the ones that it trains."""

    def __init__(self, old: Weights, names: set[str], grown: Weights) -> None:
        self._sources = {name: grown if name in grown else old for name in old if name in names}

    def __getitem__(self, name: str) -> Floats:
        return self._sources[name][name]

    def __contains__(self, name: object) -> bool:
        return name in self._sources

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)
