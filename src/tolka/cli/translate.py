"""Translate text, a file or standard input: one line out for each line in."""

import argparse
import dataclasses
import io
import json
import logging
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, BinaryIO, cast

from tolka.cli.options import add_model, add_search, open_translator, translation_options
from tolka.errors import TolkaError
from tolka.files import atomic_write
from tolka.text.lines import open_input, read_blocks

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="text to translate (default: standard input)")
    add_model(parser)
    parser.add_argument("-i", "--input", type=Path, metavar="FILE", help="a UTF-8 file to translate")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="written once all is translated")
    parser.add_argument("--jsonl", action="store_true", help="write text, score and warnings as JSON Lines")
    add_search(parser)


def run(arguments: argparse.Namespace) -> None:
    if (arguments.n_best or 1) > 1 and not arguments.jsonl:
        raise TolkaError("--n-best needs --jsonl, so that each line in still has one line out")
    with ExitStack() as stack:
        stream, name = _open_source(arguments, stack)
        output = _open_output(arguments.output, stream, stack)
        translator, options = open_translator(arguments), translation_options(arguments)
        translator.translate([], **options)  # A bad option fails now, not after the first line has been typed.
        number = 0
        for lines in read_blocks(stream, name):
            for result in translator.translate(lines, **options):
                number += 1
                for warning in result.warnings:
                    logger.warning("line %d: %s", number, warning)
                line = json.dumps(dataclasses.asdict(result), ensure_ascii=False) if arguments.jsonl else result.text
                output.write(line.replace("\n", " ").encode() + b"\n")  # A raw model can spell a line feed.
            output.flush()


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
    if path is None or _is_open_as(path, sys.stdout):  # Replacing that file would lose what a shell's >> keeps.
        return sys.stdout.buffer
    if _is_open_as(path, source):
        raise TolkaError(f"{path} is the input file; choose another output")
    return stack.enter_context(atomic_write(path))


def _is_open_as(path: Path, stream: io.IOBase | IO[str]) -> bool:
    with suppress(OSError):  # The stream may be text in memory.
        return path.is_file() and os.path.samestat(path.stat(), os.fstat(stream.fileno()))
    return False
