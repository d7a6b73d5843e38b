"""Train Transformer translation models and run them fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tolka.errors import TolkaError

if TYPE_CHECKING:
    from tolka.data.toy import write_toy_corpus
    from tolka.evaluation import Evaluation, evaluate
    from tolka.training import TrainingResult, train
    from tolka.translation.translator import Translation, Translator

__version__ = "0.1.0"
__all__ = [
    "Evaluation",
    "TolkaError",
    "TrainingResult",
    "Translation",
    "Translator",
    "evaluate",
    "train",
    "write_toy_corpus",
]

# Imported on first use, so that `tolka --help` does not wait for Numba.
_MODULES = {
    "Evaluation": "evaluation",
    "evaluate": "evaluation",
    "TrainingResult": "training",
    "train": "training",
    "Translation": "translation.translator",
    "Translator": "translation.translator",
    "write_toy_corpus": "data.toy",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tolka' has no attribute {name!r}")
    return getattr(import_module(f"tolka.{_MODULES[name]}"), name)
