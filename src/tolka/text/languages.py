"""Language codes, and the choice among a model's directions."""

import re
from collections.abc import Sequence

from tolka.config.manifest import Direction
from tolka.errors import TolkaError

_ALIASES = {"zho": "zh", "cmn": "zh", "yue": "zh", "jpn": "ja", "kor": "ko"}


def base_language(code: str) -> str:
    """`zh` for `zh-TW`, `ZH` or `zho_Hans`."""
    primary = re.split("[-_]", code.lower())[0]
    return _ALIASES.get(primary, primary)


def spaces_between_sentences(code: str) -> bool:
    return base_language(code) not in ("zh", "ja")


def check_language_code(code: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,34}", code):
        raise TolkaError(f"{code!r} is not a language code; use one like de, zh or pt-BR")


def choose_direction(directions: Sequence[Direction], source: str | None, target: str | None) -> Direction:
    """The one direction that fits. Either language may be None if that leaves no doubt."""
    fitting = [each for each in directions if _fits(source, each.source) and _fits(target, each.target)]
    if len(fitting) == 1:
        return fitting[0]
    offered = ", ".join(f"{each.source} to {each.target}" for each in directions) or "no language pair"
    if fitting:
        raise TolkaError(f"choose the languages with --from and --to (source= and target=); the model has {offered}")
    asked = "".join(f" {word} {code!r}" for word, code in (("from", source), ("to", target)) if code is not None)
    raise TolkaError(f"the model cannot translate{asked}; it has {offered}")


def _fits(asked: str | None, offered: str) -> bool:
    """`de-AT` fits `de` and the reverse, but `zh-TW` does not fit `zh-CN`."""
    if asked is None:
        return True
    one, other = (re.split("[-_]", code.lower()) for code in (asked, offered))
    return all(mine == theirs for mine, theirs in zip(one, other, strict=False))
