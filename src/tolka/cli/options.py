"""Options that several commands share."""

import argparse
from typing import Any

import tolka


def add_languages(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument("--from", dest="source", metavar="L", required=required, help="source language, such as en")
    parser.add_argument("--to", dest="target", metavar="L", required=required, help="target language, such as de")


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="compute threads (default: all granted processors)")


def add_corpus(parser: argparse.ArgumentParser, option: str, purpose: str) -> None:
    parser.add_argument(option, nargs=2, metavar=("SRC", "TGT"), required=True, help=f"aligned files {purpose}")


def add_translation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--model", required=True, help="a tolka or Hugging Face folder, or a hub name")
    add_languages(parser)
    parser.add_argument("--beam", type=int, metavar="N", help="beam size; 1 is greedy (default: the model's, or 4)")
    parser.add_argument("--no-split", action="store_true", help="treat each line as one segment")
    parser.add_argument("--raw", action="store_true", help="the bare model and search, with no handling of text")
    parser.add_argument("--precision", metavar="P", help="int8 (default) or float32")
    parser.add_argument("--device", default="auto", metavar="D", help="auto (default) or cpu")
    parser.add_argument("--backend", default="cpu", metavar="B", help="cpu (default) or torch, the reference")
    add_threads(parser)


def open_translator(arguments: argparse.Namespace) -> "tolka.Translator":
    return tolka.Translator(
        arguments.model,
        precision=arguments.precision,
        device=arguments.device,
        threads=arguments.threads,
        backend=arguments.backend,
    )


def translation_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "source": arguments.source,
        "target": arguments.target,
        "beam": arguments.beam,
        "split": not arguments.no_split,
        "raw": arguments.raw,
    }
