"""From sources and a call's settings to what the search is asked to do."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from tolka.config.decoding import DecodingConfig
from tolka.config.resolve import overridden
from tolka.errors import TolkaError
from tolka.search.beam import Phrase, SearchRules, Task
from tolka.store.stored import StoredModel
from tolka.text.languages import Direction
from tolka.translation.framing import Framing

_SAMPLING_OFF = {"sample": False, "mbr": 0, "temperature": 1, "top_k": 0, "top_p": 1}


class Setup:
    """All that follows from a model, a direction and decoding settings."""

    def __init__(self, model: StoredModel, direction: Direction, raw: bool, changes: Mapping[str, object]) -> None:
        manifest, marks, self.direction = model.manifest, model.manifest.tokens, direction
        self.raw, self.framing = raw, Framing(manifest, self.direction)
        self._start, self._opening = self.framing.start, self.framing.opening
        decoding, self._tokenizer = _decoding(manifest.decoding, changes), model.target_tokenizer
        self._longest = min(manifest.model.max_length, (decoding.max_length or 2**31) + len(self._opening))
        # A limit that the caller set holds as it is. So does the model's own in raw mode.
        self._by_ratio = not ("max_length" in changes or (raw and decoding.max_length))
        self._model_limit = manifest.model.max_length
        if decoding.min_length >= self._model_limit:
            raise TolkaError(
                f"min_length ({decoding.min_length}) must be below the model's limit of {self._model_limit}"
            )
        banned = np.zeros(manifest.model.vocabulary_size, np.int64)
        if not raw:
            non_text = [token for token in model.target_tokenizer.non_text_tokens() if token < len(banned)]
            banned[non_text] = banned[model.target_tokenizer.size :] = 1
            banned[marks.end] = 0
        banned[list(marks.banned)] = 1
        decoding = msgspec.structs.replace(
            decoding,
            min_length=max(decoding.min_length, not raw and self._longest > 1),
        )
        self.rules = SearchRules(decoding, marks.end, banned, -1 if raw else self._tokenizer.unknown)
        n_best = decoding.n_best if decoding.samples else decoding.width
        self.whole_beam = replace(self.rules, decoding=msgspec.structs.replace(decoding, n_best=n_best))
        self._samples = decoding.samples

    def tasks(self, tokens: Sequence[int], start: str = "", phrases: tuple[Phrase, ...] = ()) -> list[Task]:
        """One for beam search, or one for each sample. The translation must open with `start`."""
        decoding, longest, source = self.rules.decoding, self._longest, self.framing.source(tokens)
        prefix = tuple(self._tokenizer.encode(start)) if start else ()
        given = len(self._opening) + len(prefix)
        if self._by_ratio:
            expected = int(decoding.max_length_ratio * len(source)) + decoding.max_length_extra
            if phrases:
                expected += sum(len(phrase.spellings[0]) for phrase in phrases)
            longest = min(longest, max(expected, decoding.min_length + 1) + given)
        if given >= longest:
            raise TolkaError(f"a prefix of {len(prefix):,} tokens leaves no room below the limit of {longest}")
        if self._tokenizer.unknown in prefix:
            raise TolkaError(f"the prefix {self._quoted(prefix)} has characters that the model's vocabulary lacks")
        task = Task(source, self._start, longest, self._opening, prefix, 0, phrases)
        if not self._samples:
            return [task]
        sentence = zlib.crc32(np.array(source, "<i4").tobytes())
        seeds = np.random.default_rng([decoding.seed, sentence]).integers(2**63, size=decoding.samples).tolist()
        return [task._replace(seed=seed) for seed in seeds]

    def scoring_task(self, tokens: Sequence[int], target: list[int]) -> Task:
        length = len(self._opening) + len(target) + 1
        if length > self._model_limit:
            raise TolkaError(
                f"the translation {self._quoted(target)} is past the model's limit of {self._model_limit} tokens"
            )
        return Task(self.framing.source(tokens), self._start, length, self._opening, (*target, self.rules.end))

    def _quoted(self, tokens: Sequence[int]) -> str:
        text = self._tokenizer.decode(tokens)
        return repr(text if len(text) <= 40 else f"{text[:40]}...")


def _decoding(defaults: DecodingConfig, changes: Mapping[str, object]) -> DecodingConfig:
    """What the caller names decides between beam search and sampling, whatever the model's own settings do."""
    if changes.keys() & {"temperature", "top_k", "top_p"}:  # Also at their neutral values.
        changes = {"sample": True, **changes}
    if not changes.get("sample") and not changes.get("mbr") and changes.keys() & {"beam", "sample"}:
        changes = {**_SAMPLING_OFF, **changes}
    decoding = overridden(defaults, changes)
    if decoding.samples and decoding.beam > 1 and "beam" in changes:
        raise TolkaError(f"beam={decoding.beam} cannot be combined with sampling or mbr; leave one of them out")
    return decoding
