"""A student's tokens as its teacher reads them: under the teacher's ids, and between the teacher's marks."""

import numpy as np

from tolka.data.pairs import Sequences, TokenPairs
from tolka.errors import TolkaError
from tolka.model.parts import Integers
from tolka.store.stored import StoredModel
from tolka.text.languages import choose_direction
from tolka.text.tokenizer import Tokenizer, pieces_of
from tolka.translation.framing import Framing

type Marks = tuple[tuple[int, ...], tuple[int, ...]]  # The teacher's tokens before a student's sequence, and after it.

_LEAST_SHARED = 0.8  # Of a student's pieces. Fine-tuning may have added a few.


class TeacherReading:
    def __init__(self, teacher: StoredModel, student: StoredModel) -> None:
        route = student.manifest.routes[0]  # If it has others, it began as the teacher, and has its marks already.
        direction = route.sources[0].code, route.targets[0].code
        theirs, ours = (
            Framing(each.manifest, choose_direction(each.manifest.routes, *direction)) for each in (teacher, student)
        )
        config, ends = student.manifest.model, (student.manifest.tokens.end, teacher.manifest.tokens.end)
        rows = config.source_vocabulary_size or config.vocabulary_size
        sources = _ids(student.source_tokenizer, teacher.source_tokenizer, rows, *ends)
        targets = _ids(student.target_tokenizer, teacher.target_tokenizer, config.vocabulary_size, *ends)
        shared = np.union1d(np.flatnonzero(sources >= 0), np.flatnonzero(targets >= 0))  # Its sides may differ.
        if len(shared) < _LEAST_SHARED * student.target_tokenizer.size:
            raise TolkaError("the model in training must have its teacher's pieces, or some of them")
        self.known = targets >= 0
        self._sources = np.where(sources >= 0, sources, max(teacher.source_tokenizer.unknown, 0))
        self.targets = np.where(self.known, targets, max(teacher.target_tokenizer.unknown, 0))
        bare, after = len(ours.source(())) == 1, theirs.source(())[len(theirs.before) + 1 :]
        self.start = theirs.start if bare else int(self.targets[student.manifest.tokens.start])
        self.source_marks: Marks = (theirs.before, after) if bare else ((), ())
        self.target_marks: Marks = () if ours.opening else theirs.opening, ()

    def pairs(self, pairs: TokenPairs) -> TokenPairs:
        source = _marked(pairs.source, self._sources, self.source_marks)
        return TokenPairs(source, _marked(pairs.target, self.targets, self.target_marks))


def rows_among(sequences: Sequences, marks: Marks) -> Integers:
    """Where each token stands once each sequence has these marks."""
    shifts = len(marks[0]) + sum(map(len, marks)) * np.arange(len(sequences.offsets) - 1)
    return np.arange(len(sequences.tokens)) + shifts.repeat(sequences.lengths())


def _marked(sequences: Sequences, ids: Integers, marks: Marks) -> Sequences:
    before, after = marks
    offsets = sequences.offsets + (len(before) + len(after)) * np.arange(len(sequences.offsets))
    tokens = np.empty(offsets[-1], np.int64)
    tokens[rows_among(sequences, marks)] = ids[sequences.tokens]
    tokens[offsets[:-1, None] + np.arange(len(before))] = before
    tokens[offsets[1:, None] + np.arange(-len(after), 0)] = after
    return Sequences(tokens, offsets)


def _ids(ours: Tokenizer, theirs: Tokenizer, rows: int, our_end: int, their_end: int) -> Integers:
    """The teacher's id for each of the student's, or -1."""
    ids = np.full(rows, -1)
    ids[: ours.size] = [-1 if token is None else token for token in map(theirs.token, pieces_of(ours))]
    ids[our_end] = their_end
    return ids
