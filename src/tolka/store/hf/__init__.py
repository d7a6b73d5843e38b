"""Reading Hugging Face checkpoints. A family is a mapping of its config and a table of its tensors' names."""

from pathlib import Path
from typing import Any

import msgspec

from tolka.config.manifest import Manifest
from tolka.config.model import ModelConfig
from tolka.config.resolve import overridden
from tolka.errors import TolkaError, require_choice
from tolka.model.assembly import assemble
from tolka.store.hf.fairseq import BART, M2M100, MARIAN, MBART
from tolka.store.hf.family import Family
from tolka.store.hf.generation import read_generation
from tolka.store.hf.t5 import T5
from tolka.store.hf.vocabularies import read_vocabulary
from tolka.store.locate import WEIGHT_FILES, read_json, read_optional_json, required
from tolka.store.pickled import as_safetensors
from tolka.store.stored import StoredModel
from tolka.store.tensors import FileWeights, TensorFiles

FAMILIES = {"marian": MARIAN, "t5": T5, "bart": BART, "mbart": MBART, "m2m_100": M2M100}


def check_family(config: dict[str, Any]) -> Family:
    if "model_type" not in config:
        raise TolkaError("config.json is neither a tolka nor a Hugging Face model config")
    require_choice("model_type", str(config["model_type"]), FAMILIES)
    return FAMILIES[config["model_type"]]


def read_checkpoint(config: dict[str, Any], folder: Path) -> StoredModel:
    family = check_family(config)
    if family is M2M100 and config.get("pad_token_id", 1) != 1:
        raise TolkaError("M2M100 counts positions from pad_token_id, and tolka supports only the usual 1")
    vocabulary, files = read_vocabulary(config, folder), TensorFiles(_weight_files(folder))
    if not any(name.startswith(family.prefix) for name in files.names):  # Saved without its output layer.
        files.add_prefix(family.prefix)
    tables, tying = _embedding_tables(family, config, files)
    model = overridden(ModelConfig(), {**_settings(family, config), **tying})
    # Older checkpoints keep their generation settings in the config.
    generation = read_optional_json(folder / "generation_config.json")
    marks = {key: config.get(key) for key in family.token_defaults}
    tokens, decoding = read_generation(vocabulary.routes, family.token_defaults, marks, generation or config)
    banned = set(tokens.banned)
    if family is MARIAN and isinstance(pad := config.get("pad_token_id"), int) and pad != tokens.end:
        banned.add(pad)
    tokens = msgspec.structs.replace(tokens, before=vocabulary.before, banned=tuple(sorted(banned)))
    try:
        manifest = Manifest(model, tokens, vocabulary.routes, decoding)
    except ValueError as error:
        raise TolkaError(str(error)) from error
    sources = {
        parameter: [tables[parameter.name]]
        if parameter.name in tables
        else family.tensor_names(parameter.name, model.gated)
        for parameter in assemble(model).parameters()
    }
    weights = FileWeights(files, sources, ignored=family.ignored + family.tables())
    return StoredModel(
        manifest, vocabulary.source, vocabulary.target, weights, config["model_type"], folder, files.identity
    )


def _settings(family: Family, config: dict[str, Any]) -> dict[str, object]:
    """Where two keys give one setting, the later wins if the config has it."""
    settings = dict(family.fixed)
    for key in (*family.keys, family.activation_key):
        value = key.default if config.get(key.theirs) is None else config[key.theirs]
        if value is ...:
            raise TolkaError(f"config.json lacks {key.theirs}")
        if value is not None:
            settings[key.ours] = value
    require_choice(family.activation_key.theirs, str(settings["activation"]), family.activations)
    settings["activation"], settings["gated"] = family.activations[str(settings["activation"])]
    return settings


def _embedding_tables(
    family: Family, config: dict[str, Any], files: TensorFiles
) -> tuple[dict[str, str], dict[str, object]]:
    """The tensor behind each of our tables, and the settings that follow. The tensors decide what is tied."""
    shared, source, target, output = family.tables()

    def first(*names: str) -> str:
        if present := [name for name in names if name in files.names and len(files.shape(name)) == 2]:
            return present[0]
        raise TolkaError(f"its weights lack tensor {names[0]}")

    # Of the tensors that the config ties, a file may keep any one.
    tied = config.get("tie_word_embeddings", True) or "scale_decoder_outputs" in config
    copies = [output] if tied else []
    if config.get("share_encoder_decoder_embeddings", True):
        source, target = first(source, shared, target, *copies), first(target, shared, source, *copies)
    else:
        source, target = first(source), first(target, *copies)
    output = first(output, target) if tied else first(output)
    settings: dict[str, object] = {
        "vocabulary_size": files.shape(target)[0],
        "source_vocabulary_size": None if files.same(source, target) else files.shape(source)[0],
        "tie_embeddings": files.same(target, output),
        "output_bias": "output_bias" not in family.fixed and "final_logits_bias" in files.names,
    }
    return {"source_embedding.weight": source, "embedding.weight": target, "output.weight": output}, settings


def _weight_files(folder: Path) -> list[Path]:
    for name in WEIGHT_FILES:
        if (folder / name).exists():
            paths = [folder / name]
        elif (folder / f"{name}.index.json").exists():
            shards = msgspec.convert(read_json(folder / f"{name}.index.json").get("weight_map"), dict[str, str])
            paths = [required(folder, Path(shard).name) for shard in sorted(set(shards.values()))]
        else:
            continue
        return [as_safetensors(path) for path in paths] if name.endswith(".bin") else paths
    raise TolkaError(f"the folder has no {' or '.join(WEIGHT_FILES)}")
