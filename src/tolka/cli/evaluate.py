"""Score a model on a test set: BLEU, chrF and speed."""

import argparse
import dataclasses
import json

import tolka
from tolka.cli.options import add_corpus, add_translation, open_translator, translation_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_translation(parser)
    add_corpus(parser, "--test", "to translate and to score against")
    parser.add_argument("--tokenize", metavar="NAME", help="BLEU's tokeniser, such as none (default: by language)")
    parser.add_argument("--json", action="store_true", help="write the figures as one JSON object")


def run(arguments: argparse.Namespace) -> None:
    translator = open_translator(arguments)
    result = tolka.evaluate(translator, arguments.test, tokenize=arguments.tokenize, **translation_options(arguments))
    if arguments.json:
        print(json.dumps(dataclasses.asdict(result)))
        return
    print(f"BLEU {result.bleu:6.2f}  {result.bleu_signature}")
    print(f"chrF {result.chrf:6.2f}  {result.chrf_signature}")
    print(f"{result.sentences:,} sentences in {result.seconds:.2f} s: {result.sentences_per_second:,.1f} a second")
