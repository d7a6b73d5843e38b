"""Prints settings.md, from the settings' types, defaults and docstrings: python docs/settings.py > docs/settings.md"""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise

import msgspec
from msgspec import inspect as types

from tolka.config.base import Config
from tolka.config.presets import PRESETS
from tolka.config.training import Settings

INTRODUCTION = """# Settings

Every setting of `--set`, `--config` and `settings=`. The default holds where the [preset](train.md#presets) says
nothing, and "by the run" marks one that tolka [may choose for you](train.md#defaults-by-the-run). `docs/settings.py`
makes this page from the code.
"""
GUIDES = {
    "model": "[Variants](variants.md) defines the choices.",
    "vocabulary": "See [training](train.md#the-corpus).",
    "data": "See [the audit](corpora.md#the-audit).",
    "train": "See [training](train.md), [runs](runs.md) and [precision and memory](memory.md).",
    "finetune": "See [fine-tuning](finetune.md), which names the parts.",
    "teacher": "See [distillation](compress.md#distillation).",
    "decoding": "In training they become the model's defaults. Without `decoding.`, each is also a keyword and an\n"
    "option of [`translate`](translate.md#decoding-settings). Lengths are in tokens.",
}
UNBOUNDED = 1e9


def docstrings(group: type[Config]) -> dict[str, str]:
    body = ast.parse(inspect.getsource(group)).body[0].body
    pairs = (pair for pair in pairwise(body) if isinstance(pair[0], ast.AnnAssign) and isinstance(pair[1], ast.Expr))
    return {field.target.id: text.value.value.removesuffix(".") for field, text in pairs}


def values(kind: types.Type) -> str:
    match kind:
        case types.UnionType(types=members):
            return ", or ".join(map(values, members))
        case types.LiteralType(values=choices):
            return ", ".join(f"`{each}`" for each in choices)
        case types.IntType() | types.FloatType():
            lowest = f"above {kind.gt}" if kind.ge is None else f"from {kind.ge}"
            highest = f" to below {kind.lt}" if kind.le is None else f" to {kind.le:,}" * (kind.le < UNBOUNDED)
            return ("whole, " if isinstance(kind, types.IntType) else "") + lowest + highest
    names = {types.BoolType: "true, false", types.StrType: "text", types.NoneType: "null", types.VarTupleType: "a list"}
    return names[type(kind)]


def shown(value: object) -> str:
    return f"`{value}`" if isinstance(value, str) and value else json.dumps(value)


def rows(group: type[Config], prefixes: list[str]) -> Iterator[str]:
    """Groups of one kind, such as the encoder and the decoder, share their rows."""
    meanings, inner = docstrings(group), dict[type[Config], list[str]]()
    for field in msgspec.structs.fields(group):
        names = [f"{prefix}.{field.name}" for prefix in prefixes]
        if isinstance(field.default, Config):
            inner.setdefault(field.type, []).extend(names)
            continue
        cells = ", ".join(f"`{name}`" for name in names), shown(field.default), values(types.type_info(field.type))
        yield f"| {' | '.join(cells)} | {meanings[field.name]} |"
    for kind, names in inner.items():
        yield from rows(kind, names)


def preset_rows() -> Iterator[str]:
    for name in sorted({name for preset in PRESETS.values() for name in preset}):
        yield f"| `{name}` | {' | '.join(shown(each[name]) if name in each else '' for each in PRESETS.values())} |"


def page() -> str:
    lines = [INTRODUCTION]
    for field in msgspec.structs.fields(Settings):
        lines += [
            f"## {field.name}\n\n{GUIDES[field.name]}\n",
            "| Setting | Default | Values | Meaning |",
            "|---" * 4 + "|",
        ]
        lines += [*rows(field.type, [field.name]), ""]
    lines += ["## What the presets change\n", f"| Setting | {' | '.join(f'`{name}`' for name in PRESETS)} |"]
    return "\n".join([*lines, "|---" * (1 + len(PRESETS)) + "|", *preset_rows()])


if __name__ == "__main__":
    print(page())
