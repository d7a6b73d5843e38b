"""Translate lines of text or a document, from a file or standard input."""

import argparse
import dataclasses
import io
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, cast

import tolka
from tolka.cli.options import add_model, add_search, open_translator, translation_options
from tolka.documents import FORMATS, Document, check_options, choose_format, prepare_options, translate_stream
from tolka.errors import TolkaError
from tolka.files import atomic_write, is_open_as, require_other_file
from tolka.text.lines import open_input, read_blocks

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="text to translate (default: standard input)")
    add_model(parser)
    parser.add_argument("-i", "--input", type=Path, metavar="FILE", help="a UTF-8 file to translate")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="written once all is translated")
    parser.add_argument("--format", metavar="F", help=f"{', '.join(FORMATS)} (default: by the file's extension)")
    parser.add_argument("--jsonl", action="store_true", help="write text, score and warnings as JSON Lines")
    parser.add_argument("--align", action="store_true", help="with --jsonl: add the word alignment")
    add_search(parser)


def run(arguments: argparse.Namespace) -> None:
    format, options = choose_format(arguments.format, arguments.input, arguments.output), translation_options(arguments)
    _check_combination(arguments, format)
    if format and not arguments.jsonl:
        check_options(format, options)
    with ExitStack() as stack:
        stream, name = _open_source(arguments, stack)
        output = _open_output(arguments.output, stream, stack)
        translator = open_translator(arguments)
        if format and not arguments.jsonl:
            parts = translate_stream(translator, stream, name, format, **options)
        else:
            parts = _translate_lines(translator, stream, name, arguments.jsonl, options | {"align": arguments.align})
        for part in parts:
            for warning in part.warnings:
                logger.warning("%s", warning)
            output.write(part.text.encode())
            output.flush()


def _check_combination(arguments: argparse.Namespace, format: str | None) -> None:
    if format not in (None, "text"):
        if arguments.jsonl or arguments.align:
            option = "--jsonl" if arguments.jsonl else "--align"
            raise TolkaError(f"{option} is for lines of text, not for {format} documents; --format text reads lines")
    elif not arguments.jsonl and (arguments.align or (arguments.n_best or 1) > 1):
        option = "--align" if arguments.align else "--n-best"
        raise TolkaError(f"{option} needs --jsonl, so that each line in still has one line out")


def _translate_lines(
    translator: "tolka.Translator", stream: io.BufferedIOBase, name: str, jsonl: bool, options: dict[str, Any]
) -> Iterator[Document]:
    options, first = prepare_options(translator, options), 1
    for lines in read_blocks(stream, name):
        results = translator.translate(lines, **options)
        written = (_as_json(each, options["align"]) if jsonl else each.text for each in results)
        yield Document(
            "".join(line.replace("\n", " ") + "\n" for line in written),  # A raw model can spell a line feed.
            [f"line {at}: {warning}" for at, each in enumerate(results, first) for warning in each.warnings],
        )
        first += len(lines)


def _as_json(result: "tolka.Translation", align: bool) -> str:
    fields = dataclasses.asdict(result)
    names = ["text", "score", "warnings", "n_best", *["alignment"] * align]
    return json.dumps({name: fields[name] for name in names}, ensure_ascii=False)


def _open_source(arguments: argparse.Namespace, stack: ExitStack) -> tuple[io.BufferedIOBase, str]:
    if arguments.texts and arguments.input:
        raise TolkaError("give text or --input, not both")
    if arguments.texts:
        return io.BytesIO(b"".join(os.fsencode(text) + b"\n" for text in arguments.texts)), "the text"
    if not arguments.input:
        if sys.stdin is None:
            raise TolkaError("standard input is closed; give text or --input")
        return cast(io.BufferedIOBase, sys.stdin.buffer), "standard input"
    return stack.enter_context(open_input(arguments.input)), str(arguments.input)


def _open_output(path: Path | None, source: io.BufferedIOBase, stack: ExitStack) -> BinaryIO:
    if path is None or is_open_as(path, sys.stdout):  # Replacing that file would lose what a shell's >> keeps.
        return sys.stdout.buffer
    require_other_file(path, source)
    return stack.enter_context(atomic_write(path))
