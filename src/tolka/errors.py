"""The error that users see."""

from collections.abc import Collection
from importlib.util import find_spec


class TolkaError(Exception):
    """Bad input, a bad setting or a damaged model. The message is one line that names the cause."""


def require_choice(kind: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise TolkaError(f"unknown {kind} {value!r}; choose from {', '.join(choices)}")


def require_count(name: str, value: int, lowest: int, highest: int) -> None:
    if not isinstance(value, int) or not lowest <= value <= highest:
        raise TolkaError(f"{name} must be a whole number from {lowest:,} to {highest:,}, not {value!r}")


def require_torch(purpose: str) -> None:
    if find_spec("torch") is None:
        raise TolkaError(f"{purpose} needs PyTorch, the extra tolka[train]: run pip install torch")
