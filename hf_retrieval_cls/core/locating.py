"""A first look at a saved model, in a folder or on the Hub, without torch."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from .atomic import reading
from .errors import UsageError
from .formats import JsonObject
from .manifest import CONFIG, RESTORE

HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only")


def saved_config(name: str | PathLike[str], options: Mapping[str, Any]) -> JsonObject:
    fix = "Give the folder that `train` or `export` wrote, or the Hub name of a model that you can read."
    if (folder := Path(name, options.get("subfolder") or "")).is_dir():
        with reading(folder):
            path = folder / CONFIG
    else:
        from huggingface_hub import hf_hub_download

        try:
            hub = {key: options[key] for key in (*HUB_OPTIONS, "subfolder") if key in options}
            path = Path(str(hf_hub_download(str(name), CONFIG, **hub)))
        except Exception as error:  # the Hub client's and its HTTP library's errors share no base class
            reason = str(error).strip().splitlines()[0]
            raise UsageError(f"{str(name)!r} is not a saved model. {fix} ({reason})") from error
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{str(name)!r} is not a saved model. {fix} ({path} is missing or damaged. {RESTORE})"
        ) from error
    if not isinstance(config, dict) or "format_version" not in config:
        raise UsageError(f"{str(name)!r} is not a saved model. {fix} To start from an encoder, use `from_encoder`.")
    return config
