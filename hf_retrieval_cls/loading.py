"""Opening either kind of saved model."""

from os import PathLike
from typing import TYPE_CHECKING, TypeAlias

from .storage.reader import ACCESS_OPTIONS, Source
from .support import UsageError, full_install_needed, quote_values

if TYPE_CHECKING:
    from .inference.exported import ExportedClassifier
    from .model.modeling import EncoderForRetrievalAugmentedClassification

_EXPORT_OPTIONS = ("revision", "subfolder", *ACCESS_OPTIONS)
# Either kind of model. Both can predict, explain, edit and save.
Model: TypeAlias = "EncoderForRetrievalAugmentedClassification | ExportedClassifier"


def load(name: str | PathLike[str], **options: object) -> Model:
    """Open a saved model, an adapter or an exported model. It runs none of the code that came with the model.

    Args:
        name: A folder or a Hub name.
        **options: Those of `from_pretrained`, such as `revision`, `token` or `device_map`.

    Returns:
        The model, ready to predict. An exported one has the same methods to predict, explain, edit and save.

    Example:
        >>> model.save_pretrained("router")
        >>> load("router").labels
        ['Billing', 'Login']
    """
    source = Source(name, options)
    config = source.config()
    if "runtime" not in config:
        with full_install_needed():
            from .model.modeling import model_class_for

        return model_class_for(config.get("model_type")).from_pretrained(name, **options)
    from .inference.exported import load_exported

    if unknown := sorted(options.keys() - set(_EXPORT_OPTIONS)):
        raise UsageError(
            f"An exported model takes no {quote_values(unknown)}. Its options are {quote_values(_EXPORT_OPTIONS)}."
        )
    return load_exported(source)
