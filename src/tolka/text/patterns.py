"""Patterns that need Unicode's properties, which `re` lacks."""

import functools
from typing import Any


@functools.cache
def pattern(expression: str) -> Any:
    """Importing `regex` would slow the start of every translation."""
    import regex

    return regex.compile(expression, regex.VERSION1)
