"""From pairs of texts to the sequences that a model reads and writes."""

from collections import Counter
from collections.abc import Sequence

from tolka.data.directions import Codes
from tolka.data.pairs import Sequences, TokenPairs
from tolka.errors import TolkaError
from tolka.store.stored import StoredModel
from tolka.text.languages import choose_direction
from tolka.translation.framing import Framing


class PairEncoder:
    """For a corpus that serves one direction, or that one and then its reverse."""

    def __init__(self, model: StoredModel, directions: Sequence[Codes], threads: int) -> None:
        manifest = model.manifest
        self._framings = [Framing(manifest, choose_direction(manifest.routes, *codes)) for codes in directions]
        self._model, self._threads = model, threads
        self.left_out: Counter[str] = Counter()  # Pairs, by the reason.
        self.kept = 0

    def encode(self, texts: Sequence[tuple[str, str]]) -> TokenPairs:
        """The pairs that the model can learn from, with all their marks."""
        # Each is a tokenizer and a column of the texts. With one tokenizer, the reverse direction costs nothing more.
        uses = [
            ((self._model.source_tokenizer, column), (self._model.target_tokenizer, 1 - column))
            for column in range(len(self._framings))
        ]
        encoded = {
            (tokenizer, column): tokenizer.encode_many([pair[column].strip() for pair in texts], self._threads)
            for tokenizer, column in {use for sides in uses for use in sides}
        }
        sources, targets = [], []
        for framing, sides in zip(self._framings, uses, strict=True):
            for source, target in zip(*map(encoded.__getitem__, sides), strict=True):
                if fault := self._fault(source, target, framing):
                    self.left_out[fault] += 1
                else:
                    sources.append(framing.source(source))
                    targets.append(framing.target(target))
        self.kept += len(sources)
        return TokenPairs(Sequences.of(sources), Sequences.of(targets))

    def require_pairs(self, name: str) -> None:
        if not self.kept:
            raise TolkaError(f"{name}: there are only pairs {' or '.join(self.left_out)}")

    def _fault(self, source: list[int], target: list[int], framing: Framing) -> str | None:
        if not source or not target:
            return "with an empty side"
        if len(source) > framing.source_room or len(target) > framing.target_room:
            return f"longer than model.max_length ({self._model.manifest.model.max_length} tokens)"
        if self._model.source_tokenizer.unknown in source or self._model.target_tokenizer.unknown in target:
            return "with characters that the vocabulary lacks"
        return None
