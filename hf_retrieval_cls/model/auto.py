"""Teaching the Auto classes to open a saved model with the installed code."""

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from .modeling import MODEL_CLASSES


def register_auto_classes() -> None:
    """So that they load our models without `trust_remote_code`."""
    for model_class in MODEL_CLASSES:
        config_class = model_class.config_class
        AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
        AutoModel.register(config_class, model_class, exist_ok=True)
        AutoModelForSequenceClassification.register(config_class, model_class, exist_ok=True)
