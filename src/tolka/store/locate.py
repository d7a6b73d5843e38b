"""Finding a model's folder, on this machine or on the Hugging Face hub."""

import contextlib
import json
import logging
import re
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from tolka.cache import cache_entry, fill_entry
from tolka.errors import TolkaError

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # In order of preference.
TOKENIZER_FILES = ("*token*.json", "*vocab.json", "merges.txt", "*.spm", "spiece.model", "sentencepiece*.model")
LONGEST_WAIT = 86_400  # Seconds.

logger = logging.getLogger(__name__)


def locate(model: str, check_config: Callable[[dict[str, Any]], object]) -> Path:
    """`check_config` may refuse a hub model before its weights are downloaded."""
    if model and Path(model).is_dir():
        return Path(model)
    if Path(model).is_file():
        raise TolkaError("this is a file; name the model's folder")
    if not _HUB_NAME.fullmatch(model):
        raise TolkaError("there is no such folder")
    snapshot = _cached(model)
    if snapshot and _fetched_whole(snapshot):  # Start-up then never waits for the network.
        return snapshot
    return _download(model, check_config)


def required(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise TolkaError(f"the folder has no {name}")
    return folder / name


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise TolkaError(f"{path.name} is invalid: {error}") from error
    if not isinstance(content, dict):
        raise TolkaError(f"{path.name} is invalid: it holds no JSON object")
    return content


def read_optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _cached(repository: str) -> Path | None:
    """The hub cache's current revision, with whichever files tolka or another program has fetched."""
    from huggingface_hub.constants import HF_HUB_CACHE

    cached = Path(HF_HUB_CACHE, "--".join(["models", *repository.split("/")])).resolve()
    with contextlib.suppress(OSError):
        return cached / "snapshots" / (cached / "refs" / "main").read_text().strip()
    return None


def _fetched_whole(snapshot: Path) -> bool:
    with contextlib.suppress(OSError):
        return all((snapshot / name).is_file() for name in _receipt(snapshot).read_text().splitlines())
    return False


def _usable_copy(repository: str) -> Path | None:
    """Another program's download, or else an earlier one of ours: fetching one file makes its revision current."""
    if not (current := _cached(repository)):
        return None
    needed = [f"{weights}*" for weights in WEIGHT_FILES], TOKENIZER_FILES
    if not _receipt(current).exists() and all(any(any(current.glob(each)) for each in kind) for kind in needed):
        return current
    return max(filter(_fetched_whole, current.parent.glob("*")), key=lambda each: each.stat().st_mtime, default=None)


def _receipt(snapshot: Path) -> Path:
    """Lists the files that tolka wants of this revision."""
    return cache_entry(f"downloaded {snapshot.resolve()}")


def _download(repository: str, check_config: Callable[[dict[str, Any]], object]) -> Path:
    from huggingface_hub import HfApi, constants, errors, hf_hub_download, snapshot_download

    # A huge HF_HUB_ETAG_TIMEOUT means "wait for ever", but overflows in the client's HTTP library.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT)
    try:
        # Without a network this request fails at once. The client's others would retry for half a minute.
        files = HfApi().model_info(repository, timeout=constants.HF_HUB_ETAG_TIMEOUT).siblings
        names = _wanted([file.rfilename for file in files or ()])
        if "config.json" not in names:
            raise TolkaError("the hub's repository of that name has no config.json")
        config = Path(hf_hub_download(repository, "config.json"))
        check_config(read_json(config))
        with contextlib.suppress(OSError):  # First, so that a download which breaks off is known to be partial.
            fill_entry(_receipt(config.parent), lambda stream: stream.write("\n".join(names).encode()))
        logger.info("fetching %s from the hub", repository)
        return Path(snapshot_download(repository, allow_patterns=names))
    except errors.GatedRepoError as error:
        raise TolkaError("the model is gated: accept its terms on huggingface.co and run `hf auth login`") from error
    except TolkaError:
        raise
    except Exception as error:  # The hub's client lets the errors of its HTTP library through.
        if cached := _usable_copy(repository):
            return cached
        raise TolkaError(f"there is no such folder, and {_why_not_downloaded(error)}") from error


def _why_not_downloaded(error: Exception) -> str:
    from huggingface_hub import constants, errors

    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return "the hub has no model of that name (for a private one, run `hf auth login`)"
    if isinstance(error, errors.HfHubHTTPError) and error.response.status_code == 401:
        return "the hub did not accept the login: check HF_TOKEN, or run `hf auth login`"
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE forbids a download"
    cause = error.__cause__ or error
    return f"the download from the hub failed: {next(iter(str(cause).splitlines()), type(cause).__name__)}"


def _wanted(names: list[str]) -> list[str]:
    """Settings, tokenizer files, and the weights in one format."""
    patterns = ["*config.json", *TOKENIZER_FILES]
    for weights in map(Path, WEIGHT_FILES):
        if weights.name in names or f"{weights}.index.json" in names:
            patterns += [weights.name, f"{weights}.index.json", f"{weights.stem}-*-of-*{weights.suffix}"]
            break
    return [name for name in names if "/" not in name and any(fnmatch(name, pattern) for pattern in patterns)]
