"""Serve models over HTTP, with LibreTranslate's protocol and a web page."""

import argparse
from dataclasses import fields
from pathlib import Path

from tolka.cli.options import MODEL_HELP, add_engine, add_languages
from tolka.serve.settings import KEYS_VARIABLE, Access, Limits, read_keys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-m", "--model", action="append", required=True, help=f"{MODEL_HELP}; repeat for more languages"
    )
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=5000, help="0 takes a free one (default: %(default)s)")
    add_languages(parser)
    add_engine(parser)
    access = parser.add_argument_group("access")
    keys = access.add_mutually_exclusive_group()
    keys.add_argument("--api-key-file", type=Path, metavar="FILE", help=f"one key a line; see also {KEYS_VARIABLE}")
    keys.add_argument("--no-api-key", action="store_true", help="allow an address other than loopback without keys")
    for name, purpose in {"origin": "a site whose pages may call", "host": "a domain name that reaches"}.items():
        access.add_argument(
            f"--allow-{name}", action="append", default=[], metavar=name.upper(), help=f"{purpose} the server, or *"
        )
    limits = parser.add_argument_group("limits")
    for each in fields(Limits):
        purpose = f"{each.metadata['meaning']} (default: %(default)s)"
        limits.add_argument(
            f"--{each.name.replace('_', '-')}", type=int, default=each.default, metavar="N", help=purpose
        )


def run(arguments: argparse.Namespace) -> None:
    origins = tuple(each.lower().removesuffix("/") for each in arguments.allow_origin)
    access = Access(read_keys(arguments.api_key_file), origins, tuple(map(str.lower, arguments.allow_host)))
    limits = Limits(**{each.name: getattr(arguments, each.name) for each in fields(Limits)})
    from tolka.serve.server import serve

    serve(
        arguments.model,
        arguments.host,
        arguments.port,
        access=access,
        limits=limits,
        require_key=not arguments.no_api_key,
        **{
            name: getattr(arguments, name) for name in ("source", "target", "precision", "device", "backend", "threads")
        },
    )
