"""From a text to the sources that the model sees, and from their translations back to a text."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tolka.errors import TolkaError
from tolka.store.stored import StoredModel
from tolka.text.languages import Direction, spaces_between_sentences
from tolka.text.sentences import has_words, split_sentences
from tolka.text.tokenizer import continues_character, starts_word
from tolka.translation.framing import Framing

_CLAUSE_ENDS = tuple(",;:.!?")
_UNSPACED_CLAUSE_ENDS = tuple("，；：。！？、")


@dataclass
class Plan:
    """A text as `sources` to translate, and the `gaps` before, between and after them that are kept as they are."""

    sources: list[tuple[int, ...]] = field(default_factory=list)
    gaps: list[str] = field(default_factory=lambda: [""])
    warnings: list[str] = field(default_factory=list)

    def join(self, translations: Sequence[str]) -> str:
        return self.gaps[0] + "".join(text + gap for text, gap in zip(translations, self.gaps[1:], strict=True))


class Segmenter:
    def __init__(self, model: StoredModel, direction: Direction) -> None:
        self._tokenizer, self._language = model.source_tokenizer, direction.source.code
        self.framing = Framing(model.manifest, direction)
        self._embedded = model.manifest.model.source_vocabulary_size or model.manifest.model.vocabulary_size
        self._room = self.framing.source_room
        self._segment_length = min(model.manifest.segment_length, self._room)
        self._joiner = " " if spaces_between_sentences(direction.target.code) else ""

    def raw(self, text: str) -> Plan:
        tokens = self._encode(text)
        if len(tokens) > self._room:
            raise TolkaError(f"{text[:40]!r}... has {len(tokens):,} tokens, past the model's limit of {self._room}")
        return Plan([self.framing.source(tokens)], ["", ""])

    def plan(self, text: str, split: bool) -> Plan:
        plan = Plan()
        for sentence in split_sentences(text, self._language) if split else [text]:
            if not has_words(sentence):
                plan.gaps[-1] += sentence
                continue
            core = sentence.strip()
            before, _, after = sentence.partition(core)
            plan.gaps[-1] += before
            for tokens in self._pieces(core, self._segment_length if split else self._room, plan.warnings):
                if plan.sources and plan.gaps[-1] in ("", " "):
                    plan.gaps[-1] = self._joiner
                plan.sources.append(self.framing.source(tokens))
                plan.gaps.append("")
            plan.gaps[-1] += after
        return plan

    def _pieces(self, sentence: str, limit: int, warnings: list[str]) -> list[list[int]]:
        """The sentence's tokens: whole, or in pieces if there are more than `limit`."""
        tokens = self._encode(sentence)
        if self._tokenizer.unknown in tokens:
            lacking = ", ".join(map(repr, list(dict.fromkeys(self._tokenizer.unknown_text(sentence)))[:8]))
            warnings.append(f"the model's vocabulary lacks {lacking}, which the translation leaves out")
        if len(tokens) <= limit:
            return [tokens]
        pieces, start = [], 0
        while len(tokens) - start > self._segment_length:
            places = range(start + self._segment_length // 2, start + self._segment_length + 1)
            _, cut = max((self._ease_of_cut(tokens[place - 1], tokens[place]), place) for place in places)
            pieces.append(tokens[start:cut])
            start = cut
        warnings.append(f"a sentence of {len(tokens):,} tokens was translated in {len(pieces) + 1:,} pieces")
        return [*pieces, tokens[start:]]

    def _ease_of_cut(self, before: int, after: int) -> int:
        """Highest after a clause, then between words; lowest inside a character."""
        if continues_character(self._tokenizer.piece(after)):
            return -1
        text, between_words = self._tokenizer.decode([before]), starts_word(self._tokenizer.piece(after))
        if text.endswith(_UNSPACED_CLAUSE_ENDS) or (between_words and text.endswith(_CLAUSE_ENDS)):
            return 2
        return int(between_words)

    def _encode(self, text: str) -> list[int]:
        tokens = self._tokenizer.encode(text)
        if self._tokenizer.size > self._embedded and max(tokens, default=0) >= self._embedded:
            raise TolkaError(f"the tokenizer gave id {max(tokens)}, but the model has only {self._embedded} embeddings")
        return tokens
