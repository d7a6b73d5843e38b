"""Which words of a translation stand for which words of its source, read from the decoder's attention."""

from collections.abc import Sequence

from tolka.backends.engine import Engine
from tolka.model.parts import Floats
from tolka.search.beam import Hypothesis, Task

Span = tuple[int, int]
Link = tuple[int, int, int, int]


def align_tokens(engine: Engine, pairs: Sequence[tuple[Task, Hypothesis]]) -> list[Floats]:
    """Link strengths for each pair: [hypothesis's tokens, source's tokens], each row summing to 1."""
    inputs = [(task.start, *task.opening, *hypothesis.tokens)[: task.max_length] for task, hypothesis in pairs]
    attention = engine.cross_attention([task.source for task, _ in pairs], inputs)
    return [
        weights[:, :, len(task.opening) :][:, :, : len(hypothesis.tokens)].mean(axis=(0, 1))
        for weights, (task, hypothesis) in zip(attention, pairs, strict=True)
    ]


def word_links(
    strengths: Floats, source_spans: Sequence[Span], target_spans: Sequence[Span], source_text: str, target_text: str
) -> list[Link]:
    real = [number for number, (start, end) in enumerate(source_spans) if start < end]
    return [
        (*source_spans[real[row[real].argmax()]], *span)
        for row, span in zip(strengths, target_spans, strict=True)
        if real and span[0] < span[1]
    ]
