"""The `tolka` command. It only parses and prints; handlers import what they need, so `--help` is instant."""

import argparse
import atexit
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

import tolka
from tolka.cli import compress, evaluate, export, info, inspect, score, serve, toy, train, translate
from tolka.errors import TolkaError

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # The statuses that shells give to SIGINT and SIGPIPE.


class _Terminated(KeyboardInterrupt):
    """After KeyboardInterrupt itself has left an `exec`, as in many imports, Python ends by SIGINT, caught or not."""


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def _skip_last_collection() -> None:
    """It takes up to a second. But without it Triton, which PyTorch's optimisers import, lists its objects as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tolka: error: {message} (see {self.prog} --help)\n")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tolka", description=tolka.__doc__)
    parser.add_argument("--version", action="version", version=f"tolka {tolka.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (translate, serve, train, evaluate, score, compress, info, inspect, export, toy):
        command = commands.add_parser(module.__name__.split(".")[-1], help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv, argparse.Namespace(started=time.monotonic()))
    atexit.register(_skip_last_collection)
    handler, logger = logging.StreamHandler(), logging.getLogger("tolka")
    handler.setFormatter(_Formatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    previous = signal.signal(signal.SIGTERM, _terminate)  # So that half-written files are removed.
    try:
        arguments.run(arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit fails again.
        return _PIPE_CLOSED
    except (TolkaError, OSError, MemoryError) as error:
        print("tolka: error:", *(str(error) or "out of memory").splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("tolka: interrupted", file=sys.stderr)
        return _INTERRUPTED
    finally:
        logger.removeHandler(handler)
        signal.signal(signal.SIGTERM, previous)
    return 0
