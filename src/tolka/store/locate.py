"""Finding a model's files, in a folder or on the Hugging Face hub."""

import logging
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeAlias

from tolka.errors import TolkaError

Files: TypeAlias = Callable[[str], Path]  # From a file's name to where it is; raises TolkaError if it is absent.

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)

logger = logging.getLogger(__name__)


def locate(model: str) -> Files:
    if model and Path(model).is_dir():
        return partial(_in_folder, Path(model))
    if Path(model).is_file():
        raise TolkaError("this is a file; name the model's folder")
    if not _HUB_NAME.fullmatch(model):
        raise TolkaError("there is no such folder")
    return partial(_on_hub, model)


def _in_folder(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise TolkaError(f"the folder has no {name}")
    return folder / name


def _on_hub(repository: str, name: str) -> Path:
    """A file that was downloaded before is used without asking the hub, so start-up never waits for the network."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        if isinstance(cached := try_to_load_from_cache(repository, name), str):
            return Path(cached)
        if name != "config.json":  # Until that has arrived, the name may well be a mistyped folder.
            logger.info("downloading %s of %s", name, repository)
        return Path(hf_hub_download(repository, name))
    except errors.GatedRepoError as error:
        raise TolkaError("the model is gated: accept its terms on huggingface.co and run `hf auth login`") from error
    except errors.RemoteEntryNotFoundError as error:
        raise TolkaError(f"the hub's repository has no {name}") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise TolkaError("there is no such folder, and no public model of that name on the hub") from error
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
        raise TolkaError(
            f"there is no such folder, and the hub did not supply its {name}; check the name and the connection"
        ) from error
