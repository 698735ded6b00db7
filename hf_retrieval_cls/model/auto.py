"""Opening a saved model with the installed code: `load`, and the Auto classes."""

import os

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from ..core.errors import UsageError
from .modeling import MODEL_CLASSES, EncoderForRetrievalAugmentedClassification, model_class_for
from .source import Source


def register_auto_classes() -> None:
    """So that they load our models without `trust_remote_code`."""
    for model_class in MODEL_CLASSES:
        config_class = model_class.config_class
        AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
        AutoModel.register(config_class, model_class, exist_ok=True)
        AutoModelForSequenceClassification.register(config_class, model_class, exist_ok=True)


def load(name: str | os.PathLike[str], **options: object) -> EncoderForRetrievalAugmentedClassification:
    """Open a saved model or adapter. It runs none of the code that came with the model.

    Args:
        name: A folder or a Hub name.
        **options: Those of `from_pretrained`, such as `revision`, `token` or `device_map`.

    Returns:
        The model, ready to predict.

    Example:
        >>> model.save_pretrained("router")
        >>> load("router").labels
        ['Billing', 'Login']
    """
    try:
        source = Source(name, options)
        with source.locked():
            model_type = source.config().get("model_type")
    except UsageError as error:
        raise UsageError(
            f"{str(name)!r} is not a saved model. Give the folder that `train` wrote, or the Hub name of a model that "
            f"you can read. ({error})"
        ) from error
    return model_class_for(model_type).from_pretrained(name, **options)
