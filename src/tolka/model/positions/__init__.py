"""Position schemes. Each is a function from the settings and a stack's name to the hooks that it uses."""

from collections.abc import Callable

from tolka.config.model import ModelConfig
from tolka.model.positions.alibi import alibi
from tolka.model.positions.hooks import PositionHooks
from tolka.model.positions.learned import learned
from tolka.model.positions.rope import rope
from tolka.model.positions.sinusoidal import sinusoidal
from tolka.model.positions.t5 import t5
from tolka.model.positions.xl import xl

SCHEMES: dict[str, Callable[[ModelConfig, str], PositionHooks]] = {
    "sinusoidal": sinusoidal,
    "learned": learned,
    "t5": t5,
    "xl": xl,
    "rope": rope,
    "alibi": alibi,
    "none": lambda config, stack: PositionHooks(),
}
