"""Score given translations with a model: one score for each pair."""

import argparse
from itertools import islice

from tolka.cli.options import add_corpus, add_length_penalty, add_model, open_translator

_PAIRS_AT_ONCE = 5000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_corpus(parser, "--pairs", "of sources and their translations")
    add_length_penalty(parser)


def run(arguments: argparse.Namespace) -> None:
    from tolka.evaluation import corpus_for

    translator = open_translator(arguments)
    pairs = iter(corpus_for(translator, arguments.pairs, arguments.source, arguments.target, arguments.raw))
    options = {
        name: getattr(arguments, name) for name in ("source", "target", "raw", "length_penalty", "length_exponent")
    }
    while block := list(islice(pairs, _PAIRS_AT_ONCE)):
        sources, translations = zip(*block, strict=True)
        print(*(f"{score:.6f}" for score in translator.score(sources, translations, **options)), sep="\n")
