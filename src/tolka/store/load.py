"""Loading a model from wherever it is, in whichever format."""

import os

import msgspec

from tolka.errors import TolkaError
from tolka.files import PathLike
from tolka.store.folder import CONFIG, VERSION_KEY, read_folder
from tolka.store.hf import check_family, read_checkpoint
from tolka.store.locate import locate, read_json, required
from tolka.store.stored import StoredModel


def load_model(model: PathLike) -> StoredModel:
    """`model` is a tolka folder, a Hugging Face folder or a hub name. Weights are read when they are used."""
    name = os.fspath(model)
    try:
        folder = locate(name, lambda config: VERSION_KEY in config or check_family(config))
        config = read_json(required(folder, CONFIG))
        return read_folder(config, folder) if VERSION_KEY in config else read_checkpoint(config, folder)
    except msgspec.ValidationError as error:
        raise TolkaError(f"cannot load model {name!r}: its settings are invalid: {error}") from error
    except (TolkaError, OSError) as error:
        raise TolkaError(f"cannot load model {name!r}: {error}") from error
