"""The marks around a model's sources and targets, the same for translating, scoring and training."""

from collections.abc import Iterable

from tolka.config.manifest import Manifest
from tolka.text.languages import Direction


class Framing:
    def __init__(self, manifest: Manifest, direction: Direction) -> None:
        marks, (source, target) = manifest.tokens, direction
        self.before, self._after = source.before + target.before or marks.before, (marks.end, *source.after)
        self._end = marks.end
        self.start = marks.start if target.start is None else target.start
        self.opening = target.forced or marks.forced
        # The most tokens of text that fit.
        self.source_room = manifest.model.max_length - len(self.before) - len(self._after)
        self.target_room = manifest.model.max_length - len(self.opening) - 1

    def source(self, tokens: Iterable[int]) -> tuple[int, ...]:
        return (*self.before, *tokens, *self._after)

    def target(self, tokens: Iterable[int]) -> tuple[int, ...]:
        """What the decoder writes after its start token."""
        return (*self.opening, *tokens, self._end)
