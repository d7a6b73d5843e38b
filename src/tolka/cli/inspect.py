"""Write a report on a model or a training run: what it attends to, and what is wrong with it."""

import argparse
import sys
from pathlib import Path

import tolka
from tolka.cli.options import MODEL_HELP, add_corpus, add_languages, add_threads
from tolka.errors import TolkaError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="sentences whose attention to show")
    parser.add_argument("-m", "--model", required=True, help=f"{MODEL_HELP}; or the folder of a run in progress")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="the page to write, such as report.html")
    parser.add_argument("--json", action="store_true", help="write every figure as one JSON object")
    add_languages(parser)
    parser.add_argument(
        "--translation", action="append", metavar="TEXT", help="show this in place of the model's; once for each TEXT"
    )
    add_corpus(parser, "--test", "for quality against length", required=False)
    parser.add_argument("--beam", type=int, metavar="N", help="beam size (default: the model's, or 4)")
    add_threads(parser)


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output
    if output and output.suffix.lower() not in (".html", ".htm"):  # So it is never a model's file or a corpus.
        raise TolkaError(f"the report is a web page, so {output} should end in .html; --json gives its figures")
    options = {name: getattr(arguments, name) for name in ("source", "target", "test", "beam", "threads")}
    report = tolka.inspect(arguments.model, arguments.texts, translations=arguments.translation, **options)
    if output:
        report.save(output)
    if arguments.json:
        sys.stdout.buffer.write(report.to_json().encode() + b"\n")
    else:
        print("\n\n".join(map(str, report.findings)) or "No findings.")
