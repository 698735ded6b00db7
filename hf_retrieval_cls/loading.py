"""Opening either kind of saved model."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .storage.reader import HUB_OPTIONS, saved_config
from .support.errors import UsageError, quote_values

if TYPE_CHECKING:
    from .model.modeling import EncoderForRetrievalAugmentedClassification
    from .runtime.exported import ExportedClassifier


def load(
    name: str | PathLike[str], **options: Any
) -> "EncoderForRetrievalAugmentedClassification | ExportedClassifier":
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
    config = saved_config(name, options)
    if "runtime" not in config:
        from .model.modeling import model_class_for

        return model_class_for(config.get("model_type")).from_pretrained(name, **options)
    from .runtime.exported import load_exported

    if unknown := sorted(options.keys() - {*HUB_OPTIONS}):
        raise UsageError(
            f"An exported model takes no {quote_values(unknown)}. Its options are {quote_values(HUB_OPTIONS)}."
        )
    if Path(name).is_dir():
        return load_exported(Path(name))
    from huggingface_hub import snapshot_download

    return load_exported(Path(str(snapshot_download(str(name), **options))))
