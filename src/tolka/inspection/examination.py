"""Running a model on sentences and on a test set, for its report."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from itertools import chain, cycle, islice, pairwise

import numpy as np

from tolka.data.pairs import Sequences, TokenPairs
from tolka.errors import TolkaError
from tolka.files import PathLike
from tolka.inspection.measures import Measures
from tolka.inspection.probe import Probe, fitting, with_threads
from tolka.inspection.report import LengthBand, Map, Prediction, Report, Sentence, Token
from tolka.store.stored import StoredModel
from tolka.text.languages import UNSTATED, choose_direction
from tolka.text.spans import Range
from tolka.text.tokenizer import Tokenizer, is_byte, written_offsets
from tolka.translation.alignment import combine_heads, word_links
from tolka.translation.framing import Framing
from tolka.translation.translator import Translator, checked_texts

type _Pair = tuple[list[int], list[int]]  # Without marks.

_MEASURED_TOKENS = 600
_LONG_INPUT = 256  # Tokens, at most.
_BAND_QUANTILES = (0.2, 0.4, 0.6, 0.8, 0.95, 1.0)

logger = logging.getLogger(__name__)


class Examination:
    """The model reads each text as it is: nothing is split, protected or checked, as `translate` would."""

    def __init__(
        self,
        model: StoredModel,
        source: str | None,
        target: str | None,
        beam: int | None,
        threads: int | None,
        usual: int,
    ) -> None:
        """The model is used to sources of up to `usual` tokens."""
        self._languages, self._beam, self._usual = (source, target), beam, usual
        self._direction = choose_direction(model.manifest.routes, source, target)
        self._framing = Framing(model.manifest, self._direction)
        self._model = dataclasses.replace(model, weights=dict(model.weights))  # Read once, for both uses.
        self._translator = Translator(self._model, threads=threads)
        self._probe = Probe(model.transformer, self._model.weights, self._framing.start)

    def fill(
        self,
        report: Report,
        texts: Iterable[str],
        translations: str | Iterable[str] | None,
        test: PathLike | Sequence[PathLike] | None,
    ) -> Measures:
        model, framing = self._model, self._framing
        texts = checked_texts(texts)
        sources = _encoded(texts, "text", model.source_tokenizer, framing.source_room)
        if translations is None:
            targets = self._translate(sources)
        else:
            given = checked_texts(translations, "translation", len(texts))
            targets = _encoded(given, "translation", model.target_tokenizer, framing.target_room)
        pairs = list(zip(sources, targets, strict=True))
        report.input_lengths = [len(framing.source(each)) for each in sources]
        tested = self._test(report, test) if test else []
        with with_threads(self._translator.threads):
            report.sentences = [self._sentence(text, pair) for text, pair in zip(texts, pairs, strict=True)]
            report.measures = self._probe.measure(fitting(self._framed([*pairs, *tested]), _MEASURED_TOKENS))
            length = min(2 * self._usual, _LONG_INPUT, framing.source_room, framing.target_room)
            source, target = (list(islice(cycle(chain(*side)), length)) for side in zip(*pairs, *tested, strict=True))
            report.long_measures = self._probe.measure(self._framed([(source, target)]), with_loss=False)
        return report.measures

    def _translate(self, sources: list[list[int]]) -> list[list[int]]:
        found = self._translator.search_tokens(sources, *self._languages, self._beam)
        return [each.tokens[: self._framing.target_room] for each in found]

    def _framed(self, pairs: Sequence[_Pair]) -> TokenPairs:
        sources = [self._framing.source(source) for source, _ in pairs]
        return TokenPairs(Sequences.of(sources), Sequences.of([self._framing.target(target) for _, target in pairs]))

    def _sentence(self, text: str, pair: _Pair) -> Sentence:
        framing, reader, writer = self._framing, self._model.source_tokenizer, self._model.target_tokenizer
        source, target, opening = framing.source(pair[0]), framing.target(pair[1]), len(framing.opening)
        trace, translation = self._probe.trace(self._framed([pair])), writer.decode(pair[1])
        read = _among_marks(reader.offsets(text), len(framing.before), len(source))
        written = _among_marks(written_offsets(writer, pair[1]), opening, len(target))
        cross = [weights[:, opening:] for site, weights in trace.weights.items() if site.kind == "cross"]
        # Layers may differ in their heads, so each head stands as a layer.
        heads = np.concatenate(cross or [np.ones((1, len(target) - opening, len(source)), np.float32)])
        strengths = combine_heads(np.nan_to_num(heads[:, None]), len(pair[1]))
        predictions = []
        for token, probability, choices, chances in zip(target, *(each.tolist() for each in trace[1:]), strict=True):
            others = [(writer.piece(one), chance) for one, chance in zip(choices, chances, strict=True) if one != token]
            predictions.append(Prediction(probability, others[: len(choices) - 1]))
        return Sentence(
            text,
            translation,
            _tokens(reader, source, read),
            _tokens(writer, target, written),
            writer.piece(framing.start),
            predictions,
            word_links(strengths, read, written[opening:-1], text, translation),
            [Map(site.name, site.kind, weights) for site, weights in trace.weights.items()],
        )

    def _test(self, report: Report, test: PathLike | Sequence[PathLike]) -> list[_Pair]:
        """Fills in the quality against length, and returns a fair sample of the pairs."""
        from sacrebleu.metrics.chrf import CHRF

        from tolka.evaluation import bleu_metric, corpus_for

        model, framing = self._model, self._framing
        corpus = corpus_for(self._translator, test, *self._languages, raw=False)
        rows = [(model.source_tokenizer.encode(text), reference) for text, reference in corpus if text.strip()]
        report.input_lengths += [len(framing.source(source)) for source, _ in rows]
        if not (kept := [row for row in rows if len(row[0]) <= framing.source_room]):
            raise TolkaError(f"the test set has no source within the model's limit of {framing.source_room} tokens")
        if len(kept) < len(rows):
            logger.warning("left out %d test pairs that are past the model's limit", len(rows) - len(kept))
        sources, references = map(list, zip(*kept, strict=True))
        language = self._direction.target.code
        bleu, chrf = bleu_metric(None if language == UNSTATED.target.code else language, references), CHRF()
        outputs = list(map(model.target_tokenizer.decode, self._translate(sources)))
        lengths = np.array([len(framing.source(each)) for each in sources])
        for above, up_to in pairwise(sorted({0, self._usual, *np.quantile(lengths, _BAND_QUANTILES, method="lower")})):
            if len(band := np.flatnonzero((above < lengths) & (lengths <= up_to))):
                found, wanted = [outputs[index] for index in band], [references[index] for index in band]
                by_bleu, by_chrf = (metric.corpus_score(found, [wanted]).score for metric in (bleu, chrf))
                ratio = sum(map(len, found)) / max(1, sum(map(len, wanted)))
                edges = int(lengths[band].min()), int(lengths[band].max())
                report.quality.append(LengthBand(*edges, len(band), by_bleu, by_chrf, ratio))
        sample = np.random.default_rng(0).permutation(len(kept))[:_MEASURED_TOKENS]
        return [(sources[at], model.target_tokenizer.encode(references[at])[: framing.target_room]) for at in sample]


def _encoded(texts: list[str], kind: str, tokenizer: Tokenizer, room: int) -> list[list[int]]:
    encoded = list(map(tokenizer.encode, texts))
    for number, tokens in enumerate(encoded, 1):
        if not tokens:
            raise TolkaError(f"{kind} {number} is empty")
        if len(tokens) > room:
            raise TolkaError(f"{kind} {number} has {len(tokens):,} tokens, past the model's limit of {room}")
    return encoded


def _among_marks(spans: list[Range], before: int, count: int) -> list[Range]:
    return [(0, 0)] * before + spans + [(spans[-1][1],) * 2 if spans else (0, 0)] * (count - before - len(spans))


def _tokens(tokenizer: Tokenizer, ids: Sequence[int], spans: Sequence[Range]) -> list[Token]:
    """All the tokens that spell one character get that character's span, which only the last has at first."""
    tokens: list[Token] = []
    for token, (start, end) in zip(reversed(ids), reversed(spans), strict=True):
        piece = tokenizer.piece(token)
        partial = is_byte(piece) or "\ufffd" in tokenizer.decode([token])
        tokens.append(Token(piece, start, tokens[-1].end if partial and start == end else end))
    return tokens[::-1]
