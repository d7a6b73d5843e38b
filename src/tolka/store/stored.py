"""A model as it comes from any source."""

from dataclasses import dataclass
from functools import cached_property

from tolka.config.manifest import Manifest
from tolka.errors import TolkaError
from tolka.model.assembly import assemble
from tolka.model.parts import Weights
from tolka.model.transformer import Transformer
from tolka.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class StoredModel:
    manifest: Manifest
    tokenizer: Tokenizer
    weights: Weights

    def __post_init__(self) -> None:
        if self.tokenizer.size > self.manifest.model.vocabulary_size:
            raise TolkaError(
                f"the vocabulary has {self.tokenizer.size} pieces, "
                f"but the weights are for {self.manifest.model.vocabulary_size}"
            )

    @cached_property
    def transformer(self) -> Transformer:
        return assemble(self.manifest.model)
