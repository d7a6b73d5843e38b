"""Refusing parts that do not exist, or that cannot work together."""

from operator import attrgetter

from tolka.config.model import ModelConfig
from tolka.errors import TolkaError, require_choice
from tolka.model.attention import KINDS
from tolka.model.positions import SCHEMES

_PLACES = (
    ("encoder.attention", "encoder", "encoder"),
    ("decoder.attention", "decoder", "causal"),
    ("cross_attention", "decoder", "cross"),
)


def check_combination(config: ModelConfig) -> None:
    """Sizes that do not fit each other have already been refused by `ModelConfig`."""
    require_choice("model.positions", config.positions, SCHEMES)
    pruned = config.encoder.kept_heads or config.decoder.kept_heads or config.kept_cross_heads
    if pruned and (obstacle := obstacle_to_pruning(config)):
        raise TolkaError(f"a model with {obstacle} cannot have pruned heads")
    for setting, stack, place in _PLACES:
        require_choice(f"model.{setting}", kind := attrgetter(setting)(config), KINDS)
        excludes = KINDS[kind].excludes
        if place in excludes:
            raise TolkaError(f"model.{setting} cannot be {kind}: {excludes[place]}")
        for feature, other in _features(config, stack, place).items() if excludes else ():
            if feature in excludes:
                raise TolkaError(
                    f"model.{setting}={kind} cannot be combined with model.{other}={attrgetter(other)(config)}: "
                    f"{excludes[feature]}"
                )


def obstacle_to_pruning(config: ModelConfig) -> str | None:
    """The setting under which heads are not independent of each other or of their places."""
    variants = config.variants()
    bound = [name for name in variants if name == "key_value_heads" or variants[name] in ("lsh", "xl")]
    return next((f"model.{name}={variants[name]}" for name in bound), None)


def _features(config: ModelConfig, stack: str, place: str) -> dict[str, str]:
    """What attention meets in this place, and the setting that brings it."""
    features = {}
    if config.key_value_heads not in (None, config.stack_heads(stack)):
        features["key_value_heads"] = "key_value_heads"
    if place != "cross":
        hooks = vars(SCHEMES[config.positions](config, stack))
        features |= {hook: "positions" for hook in hooks if hooks[hook] is not None}
        if config.stack(stack).segment:
            features["segment"] = f"{stack}.segment"
    return features
