"""Train Transformer translation models and run them fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tolka.errors import TolkaError

if TYPE_CHECKING:
    from tolka.compression import CompressionResult as CompressionResult
    from tolka.compression import QualityError as QualityError
    from tolka.compression import compress as compress
    from tolka.data.toy import write_toy_corpus as write_toy_corpus
    from tolka.documents import translate_document as translate_document
    from tolka.evaluation import Evaluation as Evaluation
    from tolka.evaluation import compare as compare
    from tolka.evaluation import evaluate as evaluate
    from tolka.inspection import inspect as inspect
    from tolka.inspection.report import Report as Report
    from tolka.store.export import export as export
    from tolka.text.spans import Annotated as Annotated
    from tolka.training import TrainingResult as TrainingResult
    from tolka.training import train as train
    from tolka.translation.results import Alternative as Alternative
    from tolka.translation.results import Translation as Translation
    from tolka.translation.summary import ModelInfo as ModelInfo
    from tolka.translation.summary import info as info
    from tolka.translation.translator import Translator as Translator

__version__ = "0.1.0"

# Imported on first use, so that `tolka --help` does not wait for Numba.
_EXPORTS = {
    "compression": ["CompressionResult", "QualityError", "compress"],
    "data.toy": ["write_toy_corpus"],
    "documents": ["translate_document"],
    "evaluation": ["Evaluation", "compare", "evaluate"],
    "inspection": ["inspect"],
    "inspection.report": ["Report"],
    "store.export": ["export"],
    "text.spans": ["Annotated"],
    "training": ["TrainingResult", "train"],
    "translation.results": ["Alternative", "Translation"],
    "translation.summary": ["ModelInfo", "info"],
    "translation.translator": ["Translator"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = ["TolkaError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tolka' has no attribute {name!r}")
    return getattr(import_module(f"tolka.{_MODULES[name]}"), name)
