"""From a preset, a TOML file and single overrides to checked settings."""

import difflib
import functools
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec

from tolka.config.base import Config
from tolka.config.presets import PRESETS
from tolka.config.training import Settings
from tolka.errors import TolkaError, require_choice

_GATED = {"swiglu": "swish", "geglu": "gelu", "reglu": "relu"}  # Shazeer's names for gated feed-forward layers.


def read_overrides(config_file: Path | None, overrides: Mapping[str, object]) -> dict[str, object]:
    """The user's settings by dotted name. `overrides` win over the file."""
    try:
        from_file = tomllib.loads(config_file.read_text("utf-8-sig")) if config_file else {}
    except ValueError as error:
        raise TolkaError(f"{config_file} is not valid TOML in UTF-8: {error}") from error
    named = dict(flatten(from_file)) | dict(flatten(overrides))
    for name in named.keys() & {"model.vocabulary_size", "model.source_vocabulary_size"}:
        raise TolkaError(f"{name} follows from the learned vocabulary; set vocabulary.size instead")
    if activation := _GATED.get(str(named.get("model.activation"))):
        if str(named.get("model.gated", True)).lower() == "false":
            raise TolkaError(f"model.activation={named['model.activation']} cannot be combined with model.gated=false")
        named |= {"model.activation": activation, "model.gated": True}
    return named


def resolve_settings(preset: str, overrides: Mapping[str, object]) -> Settings:
    require_choice("preset", preset, PRESETS)
    return overridden(Settings(), {**PRESETS[preset], **overrides})


def overridden[Group: Config](defaults: Group, overrides: Mapping[str, object]) -> Group:
    """A checked copy of some settings, with changes by dotted name."""
    tree = msgspec.to_builtins(defaults)
    for name, value in checked_values(type(defaults), overrides).items():
        *groups, key = name.split(".")
        branch = tree
        for group in groups:
            branch = branch[group]
        branch[key] = value
    try:
        return msgspec.convert(tree, type(defaults))
    except msgspec.ValidationError as error:
        raise TolkaError("bad setting " + re.sub(r"(.*) - at `\$\.(.*)`", r"\2: \1", str(error))) from error


def checked_values(group: type[Config], overrides: Mapping[str, object]) -> dict[str, object]:
    """Each value in its setting's type and range. Whether they suit each other is not checked."""
    known, values = _known_settings(group), {}
    for name, value in overrides.items():
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
            raise TolkaError(f"unknown setting {name!r}" + (f"; did you mean {close[0]}?" if close else ""))
        if get_origin(known[name]) is Literal:
            require_choice(name, str(value), [*get_args(known[name]), *(_GATED if name == "model.activation" else ())])
        try:
            values[name] = msgspec.convert(value, known[name], strict=False)  # The command line gives numbers as text.
        except msgspec.ValidationError as error:
            raise TolkaError(f"bad setting {name}: {error}") from error
    return values


def setting_types(group: type[Config], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted name and the type of each setting in a group."""
    for field in msgspec.structs.fields(group):
        if isinstance(field.default, Config):
            yield from setting_types(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type


@functools.cache
def _known_settings(group: type[Config]) -> dict[str, Any]:
    return dict(setting_types(group))


def flatten(tree: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
