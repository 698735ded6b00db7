"""Few-shot text classification that retrieves from a memory of labelled examples.

The names in `__all__` are the public interface. Every submodule is private, and is imported only when it is needed.
"""

import warnings
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from wrapt import register_post_import_hook

if TYPE_CHECKING:
    from .data.examples import read_examples as read_examples
    from .estimator import RetrievalClassifier as RetrievalClassifier
    from .evaluation.counts import count as count
    from .evaluation.evaluation import evaluate_model as evaluate_model
    from .evaluation.offline_metrics import load_metric as load_metric
    from .evaluation.remeasuring import reestimate as reestimate
    from .inference.prediction import Neighbor as Neighbor
    from .inference.prediction import Prediction as Prediction
    from .loading import load as load
    from .model.adapters import lora_config as lora_config
    from .model.configuration import RetrievalAugmentedConfig as RetrievalAugmentedConfig
    from .model.configuration import RobertaRetrievalAugmentedConfig as RobertaRetrievalAugmentedConfig
    from .model.modeling import EncoderForRetrievalAugmentedClassification as EncoderForRetrievalAugmentedClassification
    from .model.modeling import RobertaForRetrievalAugmentedClassification as RobertaForRetrievalAugmentedClassification
    from .papers.indexing import build_corpus as build_corpus
    from .review.audit import audit as audit
    from .review.suggestions import suggest as suggest
    from .review.topics import discover as discover
    from .support import UsageError as UsageError
    from .training.arguments import RetrievalTrainingArguments as RetrievalTrainingArguments
    from .training.fit import fit as fit
    from .training.retraining import retrain as retrain
    from .training.trainer import RetrievalTrainer as RetrievalTrainer

# In the order of the API reference.
_MODULES = {
    "fit": "training.fit",
    "retrain": "training.retraining",
    "load": "loading",
    "EncoderForRetrievalAugmentedClassification": "model.modeling",
    "RobertaForRetrievalAugmentedClassification": "model.modeling",
    "Prediction": "inference.prediction",
    "Neighbor": "inference.prediction",
    "RetrievalClassifier": "estimator",
    "read_examples": "data.examples",
    "evaluate_model": "evaluation.evaluation",
    "reestimate": "evaluation.remeasuring",
    "count": "evaluation.counts",
    "audit": "review.audit",
    "suggest": "review.suggestions",
    "discover": "review.topics",
    "load_metric": "evaluation.offline_metrics",
    "RetrievalTrainer": "training.trainer",
    "RetrievalTrainingArguments": "training.arguments",
    "RetrievalAugmentedConfig": "model.configuration",
    "RobertaRetrievalAugmentedConfig": "model.configuration",
    "lora_config": "model.adapters",
    "build_corpus": "papers.indexing",
    "UsageError": "support",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with import_module(".support", __name__).full_install_needed():
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__


def _register_auto_classes(_: ModuleType) -> None:
    """Run inside someone else's `import transformers`, which a version that we cannot use must not break."""
    try:
        import_module(".support", __name__).require_transformers()
    except ImportError as error:
        warnings.warn(f"hf_retrieval_cls cannot open its models. {error}", stacklevel=2)
        return
    transformers = import_module("transformers")  # it has replaced the module that the hook is given
    if not transformers.is_torch_available():
        return
    # The Auto classes then open our models with the installed code, without `trust_remote_code`.
    for model_class in import_module(".model.modeling", __name__).MODEL_CLASSES:
        config_class = model_class.config_class
        transformers.AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
        transformers.AutoModel.register(config_class, model_class, exist_ok=True)
        transformers.AutoModelForSequenceClassification.register(config_class, model_class, exist_ok=True)


def _register_lora_targets(peft: ModuleType) -> None:
    """Tell PEFT where LoRA goes if its config does not say: on the encoder's query and value projections."""
    # A pattern, because a list of names would also match inside the frozen query encoder.
    targets = r"backbone\..*\.(query|value|q|v|q_lin|v_lin|q_proj|v_proj|Wqkv)"
    for kind in ("encoder", "roberta"):
        peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING[f"retrieval-augmented-{kind}"] = targets


def _register_tag_columns(dask_dataframe: ModuleType) -> None:
    import_module(".inference.tag_column", __name__).register_with_dask(dask_dataframe)


# Registering loads torch, which takes seconds, so it waits until a program imports transformers.
register_post_import_hook(_register_auto_classes, "transformers")
register_post_import_hook(_register_lora_targets, "peft")
register_post_import_hook(_register_tag_columns, "dask.dataframe")
