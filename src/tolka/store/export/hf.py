"""Export to Hugging Face's format, through the tables that import uses."""

import shutil
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy

from tolka.config.manifest import Manifest
from tolka.config.model import ModelConfig
from tolka.config.resolve import flatten
from tolka.errors import TolkaError
from tolka.model.parts import Floats
from tolka.store.folder import write_json
from tolka.store.hf import FAMILIES
from tolka.store.hf.family import Family
from tolka.store.hf.generation import write_generation
from tolka.store.locate import read_json
from tolka.store.stored import StoredModel
from tolka.store.tensors import in_row_order


def write_hf(model: StoredModel, folder: Path) -> None:
    config, (name, obstacles) = model.manifest.model, nearest_family(model)
    if obstacles:
        raise TolkaError(f"no Hugging Face model has {' with '.join(obstacles)}; the nearest is {name}")
    family, settings, tokens = FAMILIES[name], _settings(config), model.manifest.tokens
    original = original_config(model)
    pad = original.get("pad_token_id", model.target_tokenizer.token("<pad>"))
    marks = {"decoder_start_token_id": tokens.start, "eos_token_id": tokens.end, "pad_token_id": pad}
    theirs = {
        "model_type": name,
        "architectures": [family.architecture],
        "is_encoder_decoder": True,
        "vocab_size": config.source_vocabulary_size or config.vocabulary_size,
        "tie_word_embeddings": config.tie_embeddings,
        "forced_eos_token_id": None,
        **marks,
        **{key.theirs: settings[key.ours] for key in reversed(family.keys)},
        family.activation_key.theirs: _activation(family, config),
    }
    if name == "marian":
        shared = not config.source_vocabulary_size and config.tie_embeddings
        theirs |= {"decoder_vocab_size": config.vocabulary_size, "share_encoder_decoder_embeddings": shared}
    if tasks := original.get("task_specific_params") or translation_tasks(model):
        theirs["task_specific_params"] = tasks
    write_json(folder / "config.json", theirs)
    write_json(folder / "generation_config.json", {**marks, **write_generation(_as_translated(model))})
    tensors = _tensors(family, model, tied=bool(theirs["tie_word_embeddings"]))
    safetensors.numpy.save_file(in_row_order(tensors), folder / "model.safetensors", metadata={"format": "pt"})
    shutil.copymode(folder / "config.json", folder / "model.safetensors")  # safetensors makes its files private.


def nearest_family(model: StoredModel) -> tuple[str, list[str]]:
    """Its name, and the model's settings that it cannot express."""
    obstacles = {name: _obstacles(family, model.manifest.model) for name, family in FAMILIES.items()}
    name = min(FAMILIES, key=lambda name: (len(obstacles[name]), name != model.family))
    return name, obstacles[name]


def translation_tasks(model: StoredModel) -> dict[str, dict[str, str]]:
    """T5's record of the directions that a prefix of text selects."""
    return {
        f"translation_{source.code}_to_{target.code}": {"prefix": f"{prefix} "}
        for route in model.manifest.routes
        for target in route.targets
        if (prefix := model.source_tokenizer.decode(target.before))
        for source in route.sources
    }


def _as_translated(model: StoredModel) -> Manifest:
    """tolka never ends a translation at once. That ending would take a place in the beam, and stop the search early."""
    manifest, decoding = model.manifest, model.manifest.decoding
    if model.family != "tolka" or decoding.min_length or decoding.max_length == 1:
        return manifest
    return msgspec.structs.replace(manifest, decoding=msgspec.structs.replace(decoding, min_length=1))


def original_config(model: StoredModel) -> dict[str, object]:
    return read_json(model.folder / "config.json") if model.folder else {}


def _settings(config: ModelConfig) -> dict[str, object]:
    """By dotted name, with the defaults filled in."""
    settings = dict(flatten(msgspec.to_builtins(config)))
    for stack in ("encoder", "decoder"):
        settings[f"{stack}.heads"] = config.stack_heads(stack)
        settings[f"{stack}.feed_forward"] = config.stack_feed_forward(stack)
    heads = config.stack_heads("encoder")
    return settings | {
        "heads": heads,
        "feed_forward": config.stack_feed_forward("encoder"),
        "head_width": config.head_width or config.width // heads,
    }


def _obstacles(family: Family, config: ModelConfig) -> list[str]:
    """Our settings that the family cannot express."""
    settings, free = _settings(config), {key.ours for key in family.keys}
    needed: dict[str, object] = {**dict.fromkeys(config.variants()), **family.fixed}
    heads = config.stack_heads("encoder"), config.stack_heads("decoder")
    if "head_width" not in free and config.head_width and {config.head_width * n for n in heads} != {config.width}:
        needed["head_width"] = None
    for size in {"heads", "feed_forward"} - {name.removeprefix("decoder.") for name in free if "decoder." in name}:
        needed[f"decoder.{size}"] = settings[size]
    if _activation(family, config) is None:
        needed["gated" if config.gated else "activation"] = None
    return [f"model.{name}={settings[name]}" for name, value in needed.items() if settings[name] != value]


def _activation(family: Family, config: ModelConfig) -> str | None:
    return next((name for name, ours in family.activations.items() if ours == (config.activation, config.gated)), None)


def _tensors(family: Family, model: StoredModel, tied: bool) -> dict[str, Floats]:
    """`tied` is what their config says, which for T5 is whether the output is scaled."""
    config, (shared, source, target, output) = model.manifest.model, family.tables()
    tables = {"embedding.weight": [shared], "source_embedding.weight": [source], "output.weight": [output]}
    if family is FAMILIES["marian"] and (config.source_vocabulary_size or not config.tie_embeddings):
        tables["embedding.weight"] = [target] if config.source_vocabulary_size else [source, target]
    elif config.source_vocabulary_size or not config.tie_embeddings:  # transformers then unties all four.
        tables["embedding.weight"] = [shared, target] if config.source_vocabulary_size else [shared, source, target]
    if config.tie_embeddings and not tied:
        tables["embedding.weight"].append(output)
    tensors: dict[str, Floats] = {}
    for parameter in model.transformer.parameters():
        value = model.weights[parameter.name]
        if parameter.name in tables:
            tensors |= dict.fromkeys(tables[parameter.name], value)
        else:
            names = family.tensor_names(parameter.name, config.gated)
            tensors |= dict(zip(names, np.split(value, len(names)), strict=True))
    if "output_bias" not in family.fixed:
        bias = model.weights["output.bias"] if config.output_bias else np.zeros(config.vocabulary_size, np.float32)
        tensors["final_logits_bias"] = bias[None]
    return tensors
