"""Loading a model for a command, and editing a saved one in place."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from ..model.errors import UsageError


def start_transformers() -> None:
    import transformers

    import_module(".._registration", __package__)
    # Reading and writing one weights file needs no bar; downloads keep theirs.
    transformers.logging.disable_progress_bar()
    import_module("huggingface_hub.utils").enable_progress_bars()


def load_model(name: str, device: Any = None) -> Any:
    """Always with the installed code: a command runs nothing that came with a model."""
    start_transformers()
    from transformers.utils import cached_file

    from ..model.atomic import reading
    from ..model.modeling import EncoderForRetrievalAugmentedClassification, RobertaForRetrievalAugmentedClassification

    try:
        with reading(Path(name)):
            model_type = json.loads(Path(cached_file(name, "config.json")).read_text(encoding="utf-8"))["model_type"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{name!r} is not a saved model: its config.json is missing or damaged. Give the folder that `train` "
            "wrote, or the Hub name of a model that you can read."
        ) from error
    is_roberta = model_type == RobertaForRetrievalAugmentedClassification.config_class.model_type
    kind = RobertaForRetrievalAugmentedClassification if is_roberta else EncoderForRetrievalAugmentedClassification
    model = kind.from_pretrained(name)
    return model if device is None else model.to(device)


@contextmanager
def editing(name: str) -> Iterator[Any]:
    """The folder stays locked from load to save, so edits made at the same time queue up."""
    from ..model.atomic import folder_lock

    if not (Path(name) / "config.json").is_file():
        raise UsageError(f"{name!r} is not a model folder. To edit a Hub model, save it to a folder first.")
    start_transformers()
    with folder_lock(Path(name)):
        model = load_model(name)
        yield model
        model.save_pretrained(name)
