"""Loading a model from wherever it is, in whichever format."""

import json
import os

import msgspec

from tolka.errors import TolkaError
from tolka.files import PathLike
from tolka.store.folder import CONFIG, VERSION_KEY, read_folder
from tolka.store.hf import read_checkpoint
from tolka.store.locate import locate
from tolka.store.stored import StoredModel


def load_model(model: PathLike) -> StoredModel:
    """`model` is a tolka folder, a Hugging Face folder or a hub name. Weights are read when they are used."""
    name = os.fspath(model)
    try:
        files = locate(name)
        config = msgspec.convert(json.loads(files(CONFIG).read_bytes()), dict)
        return read_folder(config, files) if VERSION_KEY in config else read_checkpoint(config, files)
    except (json.JSONDecodeError, UnicodeDecodeError, msgspec.ValidationError) as error:
        raise TolkaError(f"cannot load model {name!r}: {CONFIG} is invalid: {error}") from error
    except (TolkaError, OSError) as error:
        raise TolkaError(f"cannot load model {name!r}: {error}") from error
