"""A checkpoint's generation settings. Their lengths count the start token and a forced mark; ours count neither."""

import logging
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec

from tolka.config.decoding import DecodingConfig
from tolka.config.manifest import Manifest, Route, SpecialTokens
from tolka.errors import TolkaError

_STOP_RULES: dict[bool | str, str] = {True: "first", False: "unlikely", "never": "never"}
# Each with the value at which it does nothing.
_NOT_APPLIED: dict[str, object] = {
    **dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty", "num_beam_groups", "typical_p"), 1),
    **dict.fromkeys(("encoder_no_repeat_ngram_size", "min_p", "epsilon_cutoff", "eta_cutoff"), 0),
    **dict.fromkeys(("begin_suppress_tokens", "sequence_bias", "exponential_decay_length_penalty"), ()),
}

logger = logging.getLogger(__name__)


class _Theirs(msgspec.Struct):
    decoder_start_token_id: int
    eos_token_id: int | Annotated[list[int], msgspec.Meta(min_length=1)]
    forced_bos_token_id: int | None = None
    forced_eos_token_id: int | list[int] | None = None
    bad_words_ids: list[list[int]] = []
    suppress_tokens: list[int] = []
    num_beams: int = 1
    early_stopping: bool | Literal["never"] = False
    length_penalty: float = 1.0
    min_length: int = 0
    min_new_tokens: int | None = None
    max_length: int = 20
    max_new_tokens: int | None = None
    no_repeat_ngram_size: int = 0
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0


def read_generation(routes: Sequence[Route], *layers: Mapping[str, Any]) -> tuple[SpecialTokens, DecodingConfig]:
    """Later layers win. transformers' own defaults (greedy, 20 tokens) are nobody's choice, so ours stand for them."""
    stated = {key: value for layer in layers for key, value in layer.items() if value is not None}
    theirs = msgspec.convert(stated, _Theirs)
    for key, neutral in _NOT_APPLIED.items():
        if stated.get(key, neutral) not in (neutral, []):
            logger.warning("the model's generation setting %s=%s is not applied", key, stated[key])
    if any(len(word) > 1 for word in theirs.bad_words_ids):
        logger.warning("the model's generation setting bad_words_ids is applied only to single tokens")
    end, *other_ends = theirs.eos_token_id if isinstance(theirs.eos_token_id, list) else [theirs.eos_token_id]
    if other_ends:
        raise TolkaError("models with several end tokens are not supported")
    forced = () if theirs.forced_bos_token_id is None else (theirs.forced_bos_token_id,)
    banned = {word[0] for word in theirs.bad_words_ids if len(word) == 1}.union(theirs.suppress_tokens) - {end}
    shortest = theirs.min_length - 1 if theirs.min_new_tokens is None else theirs.min_new_tokens
    longest = theirs.max_new_tokens or (None if theirs.max_length == 20 else theirs.max_length - 1)
    opening = _opening_length(routes, forced)
    ours: dict[str, object] = {
        "length_exponent": theirs.length_penalty,
        "min_length": max(shortest - opening, 0),
        "max_length": longest and longest - opening,
        "force_end": theirs.forced_eos_token_id is not None,
        "no_repeat_ngram": theirs.no_repeat_ngram_size,
    }
    if theirs.num_beams > 1:
        ours |= {"beam": theirs.num_beams, "stop": _STOP_RULES[theirs.early_stopping]}
    if theirs.do_sample:
        ours |= {"sample": True, "temperature": theirs.temperature, "top_k": theirs.top_k, "top_p": theirs.top_p}
    tokens = {"start": theirs.decoder_start_token_id, "end": end, "forced": forced, "banned": sorted(banned)}
    return msgspec.convert(tokens, SpecialTokens), msgspec.convert(ours, DecodingConfig)


def write_generation(manifest: Manifest) -> dict[str, object]:
    tokens, decoding = manifest.tokens, manifest.decoding
    if decoding.length_penalty != "power":
        logger.warning("transformers has no %s length penalty, so beam search may differ", decoding.length_penalty)
    uncounted = 1 + _opening_length(manifest.routes, tokens.forced)
    sampling = {
        "do_sample": True,
        "temperature": decoding.temperature,
        "top_k": decoding.top_k,
        "top_p": decoding.top_p,
    }
    beam = {
        "num_beams": decoding.beam,
        "early_stopping": next(theirs for theirs, ours in _STOP_RULES.items() if ours == decoding.stop),
        "length_penalty": decoding.length_exponent,
    }
    settings = {
        "decoder_start_token_id": tokens.start,
        "eos_token_id": tokens.end,
        "forced_bos_token_id": tokens.forced[0] if tokens.forced else None,
        "forced_eos_token_id": tokens.end if decoding.force_end else None,
        "bad_words_ids": [[token] for token in tokens.banned] or None,
        "min_length": decoding.min_length + uncounted if decoding.min_length else None,
        "max_length": min((decoding.max_length or 2**31) + uncounted, manifest.model.max_length),
        "no_repeat_ngram_size": decoding.no_repeat_ngram or None,
        **(sampling if decoding.samples else beam if decoding.beam > 1 else {}),
    }
    return {key: value for key, value in settings.items() if value is not None}


def _opening_length(routes: Sequence[Route], forced: tuple[int, ...]) -> int:
    return max([len(forced), *(len(language.forced) for route in routes for language in route.targets)])
