"""Few-shot text classification that retrieves from a memory of labelled examples.

The names in `__all__` are the public interface. Every submodule is private.
"""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .data.audit import audit
    from .data.examples import read_examples
    from .model.adapters import lora_config
    from .model.configuration import RetrievalAugmentedConfig, RobertaRetrievalAugmentedConfig
    from .model.errors import UsageError
    from .model.inference import Neighbor, Prediction
    from .model.modeling import EncoderForRetrievalAugmentedClassification, RobertaForRetrievalAugmentedClassification
    from .reporting.evaluation import evaluate_model
    from .reporting.metrics import load_metric
    from .training.arguments import RetrievalTrainingArguments
    from .training.fit import fit
    from .training.indexing import build_corpus
    from .training.trainer import RetrievalTrainer

__all__ = [
    "EncoderForRetrievalAugmentedClassification",
    "Neighbor",
    "Prediction",
    "RetrievalAugmentedConfig",
    "RetrievalTrainer",
    "RetrievalTrainingArguments",
    "RobertaForRetrievalAugmentedClassification",
    "RobertaRetrievalAugmentedConfig",
    "UsageError",
    "audit",
    "build_corpus",
    "evaluate_model",
    "fit",
    "load_metric",
    "lora_config",
    "read_examples",
]

_MODULES = {
    "EncoderForRetrievalAugmentedClassification": "model.modeling",
    "Neighbor": "model.inference",
    "Prediction": "model.inference",
    "RetrievalAugmentedConfig": "model.configuration",
    "RetrievalTrainer": "training.trainer",
    "RetrievalTrainingArguments": "training.arguments",
    "RobertaForRetrievalAugmentedClassification": "model.modeling",
    "RobertaRetrievalAugmentedConfig": "model.configuration",
    "UsageError": "model.errors",
    "audit": "data.audit",
    "build_corpus": "training.indexing",
    "evaluate_model": "reporting.evaluation",
    "fit": "training.fit",
    "load_metric": "reporting.metrics",
    "lora_config": "model.adapters",
    "read_examples": "data.examples",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__


def _started_as_command() -> bool:
    program = sys.argv[0] if sys.argv else ""
    return Path(program).stem == "retrieval-cls" or (program == "-m" and __name__ in sys.orig_argv)


# Registering imports torch, which takes seconds. The command does it only once it needs a model.
if not _started_as_command():
    import_module("._registration", __name__)
