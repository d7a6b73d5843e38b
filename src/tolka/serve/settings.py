"""Who may use the server, and how much they may ask of it."""

import os
import re
from dataclasses import dataclass, field, fields
from pathlib import Path

from tolka.errors import TolkaError, require_count
from tolka.text.lines import read_lines

KEYS_VARIABLE = "TOLKA_API_KEYS"


def _limit(default: int, meaning: str, lowest: int = 1, highest: int = 2**26) -> int:
    return field(default=default, metadata={"meaning": meaning, "range": (lowest, highest)})


@dataclass(frozen=True)
class Limits:
    max_bytes: int = _limit(2**18, "bytes in a request's body")
    max_file_bytes: int = _limit(2**22, "bytes in an uploaded file")
    max_texts: int = _limit(256, "texts in a request")
    max_alternatives: int = _limit(7, "alternatives for a text", 0, 63)
    max_beam: int = _limit(8, "the beam that a request may ask for", 1, 64)
    max_queue: int = _limit(256, "requests in progress or waiting")
    file_seconds: int = _limit(1800, "seconds for which a translated file is kept")

    def __post_init__(self) -> None:
        for each in fields(self):
            require_count(f"--{each.name.replace('_', '-')}", getattr(self, each.name), *each.metadata["range"])


@dataclass(frozen=True)
class Access:
    keys: tuple[str, ...] = field(default=(), repr=False)
    origins: tuple[str, ...] = ()  # Sites whose pages may call the server, or `*`.
    hosts: tuple[str, ...] = ()  # Domain names by which it is reached, or `*`.

    def __post_init__(self) -> None:
        for origin in self.origins:
            if not re.fullmatch(r"\*|[a-z][a-z+.-]*://[^/*\sA-Z]+", origin):
                raise TolkaError(f"{origin!r} is not an origin; write it like https://example.org, with no path")
        for host in self.hosts:
            if not re.fullmatch(r"\*|[a-z0-9_.-]+", host):
                raise TolkaError(f"{host!r} is not a host name; write it like example.org, with no port")


def read_keys(path: Path | None) -> tuple[str, ...]:
    """Those of the environment, separated by commas or spaces, and those of the file, one a line."""
    keys = os.environ.get(KEYS_VARIABLE, "").replace(",", " ").split()
    if path:
        listed = [line for line in map(str.strip, read_lines(path)) if line and not line.startswith("#")]
        if not listed:
            raise TolkaError(f"{path} holds no API key")
        keys += listed
    return tuple(keys)
