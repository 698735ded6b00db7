"""Makes the Auto classes know our models, so that they load without `trust_remote_code`."""

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from .model.modeling import EncoderForRetrievalAugmentedClassification, RobertaForRetrievalAugmentedClassification

for _model in (EncoderForRetrievalAugmentedClassification, RobertaForRetrievalAugmentedClassification):
    AutoConfig.register(_model.config_class.model_type, _model.config_class, exist_ok=True)
    AutoModel.register(_model.config_class, _model, exist_ok=True)
    AutoModelForSequenceClassification.register(_model.config_class, _model, exist_ok=True)
