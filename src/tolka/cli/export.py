"""Write a model for transformers or for CTranslate2."""

import argparse

import tolka
from tolka.cli.options import MODEL_HELP


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--model", required=True, help=MODEL_HELP)
    parser.add_argument("--format", required=True, metavar="F", help="hf or ctranslate2")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="a new folder")


def run(arguments: argparse.Namespace) -> None:
    tolka.export(arguments.model, arguments.format, arguments.output)
    print(arguments.output)
