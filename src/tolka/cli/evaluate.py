"""Score a model or existing translations on a test set: BLEU, chrF and speed."""

import argparse
import dataclasses
import json

import tolka
from tolka.cli.options import add_corpus, add_model, add_search, open_translator, translation_options
from tolka.errors import TolkaError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, required=False)
    add_corpus(parser, "--test", "of sources and references (with --hypotheses, the references are enough)")
    parser.add_argument(
        "--hypotheses",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="score these translations instead of a model's; later files are tested against the first",
    )
    parser.add_argument("--tokenize", metavar="NAME", help="BLEU's tokeniser, such as none (default: by language)")
    parser.add_argument("--json", action="store_true", help="write one JSON object for each system")
    add_search(parser)


def run(arguments: argparse.Namespace) -> None:
    if bool(arguments.model) == bool(arguments.hypotheses):
        raise TolkaError("give either --model or --hypotheses")
    if arguments.model:
        options = translation_options(arguments)
        results = [tolka.evaluate(open_translator(arguments), arguments.test, tokenize=arguments.tokenize, **options)]
    else:
        results = tolka.compare(
            arguments.hypotheses, arguments.test, arguments.target, source=arguments.source, tokenize=arguments.tokenize
        )
    for result in results:
        if arguments.json:
            print(json.dumps({key: value for key, value in dataclasses.asdict(result).items() if value is not None}))
        else:
            _print(result)


def _print(result: "tolka.Evaluation") -> None:
    if result.system:
        print(result.system)
    for name, score, p_value, signature in (
        ("BLEU", result.bleu, result.bleu_p_value, result.bleu_signature),
        ("chrF", result.chrf, result.chrf_p_value, result.chrf_signature),
    ):
        print(f"{name} {score:6.2f}  {'' if p_value is None else f'p = {p_value:.3f}  '}{signature}")
    if result.seconds:
        print(f"{result.sentences:,} sentences in {result.seconds:.2f} s: {result.sentences_per_second:,.1f} a second")
