"""A model as it comes from any source."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tolka.config.manifest import Manifest
from tolka.model.assembly import assemble
from tolka.model.parts import Weights
from tolka.model.transformer import Transformer
from tolka.text.tokenizer import Tokenizer, pieces_of


@dataclass(frozen=True)
class StoredModel:
    manifest: Manifest
    source_tokenizer: Tokenizer
    target_tokenizer: Tokenizer
    weights: Weights
    family: str = "tolka"  # Or a Hugging Face `model_type`.
    folder: Path | None = None
    identity: str | None = None  # Of the weights' files, for caching what is derived from them.

    @cached_property
    def transformer(self) -> Transformer:
        return assemble(self.manifest.model)

    def can_join(self, other: "StoredModel") -> bool:
        """Whether the two can decode as an ensemble."""

        def interface(model: StoredModel) -> object:
            manifest, sides = model.manifest, (model.source_tokenizer, model.target_tokenizer)
            sizes = manifest.model.vocabulary_size, manifest.model.max_length
            return sizes, manifest.tokens, manifest.routes, [pieces_of(side) for side in sides]

        return interface(self) == interface(other)
