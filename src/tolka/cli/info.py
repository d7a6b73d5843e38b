"""Show a model's languages, shape, size and precision, and the engine that will run it."""

import argparse
import dataclasses
import json
from collections.abc import Iterable

import tolka
from tolka.cli.options import MODEL_HELP

_VOCABULARY_SIZES = "source_vocabulary_size", "vocabulary_size"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--json", action="store_true", help="write every setting as one JSON object")


def run(arguments: argparse.Namespace) -> None:
    facts = tolka.info(arguments.model)
    if arguments.json:
        print(json.dumps(dataclasses.asdict(facts)))
        return
    model = facts.model
    stacks = model["encoder"], model["decoder"]
    heads, units = (_sides(stack[size] or model[size] for stack in stacks) for size in ("heads", "feed_forward"))
    pieces = _sides(f"{model[size] or model['vocabulary_size']:,}" for size in _VOCABULARY_SIZES)
    rows = {
        "family": facts.family,
        "folder": facts.folder,
        "languages": facts.languages,
        "shape": f"{model['encoder']['layers']}+{model['decoder']['layers']} layers, width {model['width']}, "
        f"feed-forward {units}, {heads} heads, {pieces} pieces",
        "parts": f"{model['positions']} positions up to {model['max_length']}, {model['residual']} {model['norm']} "
        f"norm, {'gated ' * model['gated']}{model['activation']}",
        "variants": ", ".join(f"{name}={value}" for name, value in facts.variants.items()),
        "size": f"{facts.parameters:,} parameters, {facts.stored_bytes / 1e6:,.1f} MB",
        "precision": facts.stored_precision,
        "engine": facts.engine,
        "search": f"beam {facts.decoding['beam']}",
    }
    for name, value in rows.items():
        if value:
            print(f"{name:10} {value}")


def _sides(values: Iterable[object]) -> str:
    """The encoder's and the decoder's, or one if they are equal."""
    return "+".join(dict.fromkeys(map(str, values)))
