"""Which words of a translation stand for which words of its source, read from the decoder's attention."""

from collections.abc import Sequence

import numpy as np

from tolka.backends.engine import Engine
from tolka.model.parts import Floats
from tolka.search.beam import Hypothesis, Task
from tolka.text.patterns import pattern
from tolka.text.spans import Range

Link = tuple[int, int, int, int]  # The source word's start and end, then the target word's.

# In scripts without spaces each character counts as a word. So does each sign.
_WORD = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]]+|(?=\S)\X"

_ROUNDS = 2
_SAME_WORD = 4  # How many times likelier a link is between words that are spelled alike.
_LEAST_SHARE = 0.2  # Of a target word's attention, for a further source word to be linked to it.
_LEAST_SCORE = 0.6  # Of a source word's best link. A word with a weaker one is something that the target language adds.
_TINY = 1e-9


def align_tokens(engine: Engine, pairs: Sequence[tuple[Task, Hypothesis]]) -> list[Floats]:
    """Link strengths for each pair: [hypothesis's tokens, source's tokens], each row summing to 1."""
    inputs = [(task.start, *task.opening, *hypothesis.tokens)[: task.max_length] for task, hypothesis in pairs]
    attention = engine.cross_attention([task.source for task, _ in pairs], inputs)
    return [
        combine_heads(weights[:, :, len(task.opening) :], len(hypothesis.tokens))
        for weights, (task, hypothesis) in zip(attention, pairs, strict=True)
    ]


def combine_heads(attention: Floats, tokens: int) -> Floats:
    """From [layers, heads, steps, source] to [tokens, source], with no knowledge of the model.

    Some heads look at the source of the token that their step writes, some at that of the token that it reads, and
    most at neither. The upper layers' view of what is written makes a first guess. Each head then counts in whichever
    role agrees better with the guess, and by how well, which gives a better guess.
    """
    layers, heads, steps, sources = attention.shape
    each = attention.reshape(layers * heads, steps, sources)
    each = each * each / (each.sum(axis=1, keepdims=True) + 0.1)  # Heads park on some tokens at every step.
    if steps == tokens:  # The length limit left no step to read the last token.
        each = np.pad(each, ((0, 0), (0, 1), (0, 0)))
    roles = each[:, :-1], each[:, 1:]
    guess = np.einsum("h,hts->ts", np.repeat(np.arange(layers, dtype=np.float32) + 0.5, heads), roles[0])
    for _ in range(_ROUNDS):
        mutual = _shares(guess, axis=0) * _shares(guess, axis=1)
        writing, reading = (np.einsum("hts,ts->h", role, mutual) for role in roles)
        trust = writing**2 * (writing >= reading), reading**2 * (reading > writing)
        guess = sum(np.einsum("h,hts->ts", weights, role) for weights, role in zip(trust, roles, strict=True))
    return _shares(guess, axis=1)


def word_links(
    strengths: Floats, source_spans: Sequence[Range], target_spans: Sequence[Range], source_text: str, target_text: str
) -> list[Link]:
    """Each target word's likeliest source word, if it has one, and the reverse for source words that this leaves out.

    The spans give each token's characters, and are empty for marks. Links are in the target's order.
    """
    source_words, source_members = _words(source_spans, source_text)
    target_words, target_members = _words(target_spans, target_text)
    if not source_words or not target_words:
        return []
    shares = _shares(target_members.T @ strengths @ source_members, axis=1)
    sources = np.array([source_text[start:end].casefold() for start, end in source_words], object)
    targets = np.array([target_text[start:end].casefold() for start, end in target_words], object)
    shares[targets[:, None] == sources] *= _SAME_WORD
    is_word = np.vectorize(lambda text: text[0].isalnum())
    shares[is_word(targets)[:, None] != is_word(sources)] /= _SAME_WORD
    shares = _shares(shares, axis=1)
    scores = shares * np.sqrt(_shares(shares, axis=0))
    linked = np.zeros(scores.shape, bool)
    linked[np.arange(len(targets)), scores.argmax(axis=1)] = True
    linked &= scores >= _LEAST_SCORE * scores.max(axis=0)
    left_out = np.flatnonzero(~linked.any(axis=0) & (shares.max(axis=0) >= _LEAST_SHARE))
    linked[shares[:, left_out].argmax(axis=0), left_out] = True
    return [(*source_words[source], *target_words[target]) for target, source in np.argwhere(linked).tolist()]


def find_words(text: str, start: int = 0, end: int | None = None) -> list[Range]:
    return [word.span() for word in pattern(_WORD).finditer(text, pos=start, endpos=end)]


def _words(spans: Sequence[Range], text: str) -> tuple[list[Range], Floats]:
    """The words that the tokens cover, and how each token is divided among them: [tokens, words]."""
    real = [span for span in spans if span[0] < span[1]]
    if not real:
        return [], np.zeros((len(spans), 0), np.float32)
    words = find_words(text, min(real)[0], max(end for _, end in real))
    tokens, bounds = np.array(spans), np.array(words).reshape(-1, 2)
    overlap = (np.minimum(tokens[:, 1:], bounds[:, 1]) - np.maximum(tokens[:, :1], bounds[:, 0])).clip(0)
    return words, (overlap / overlap.sum(axis=1, keepdims=True).clip(1)).astype(np.float32)


def _shares(weights: Floats, axis: int) -> Floats:
    positive = weights + np.float32(_TINY)
    shares: Floats = positive / positive.sum(axis=axis, keepdims=True)
    return shares
