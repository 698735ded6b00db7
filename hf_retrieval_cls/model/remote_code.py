"""The code that is copied into a saved model, which is only as much as that model needs.

transformers loads one flat folder, so `memory/edits.py` ships as `memory_edits.py`, with its imports rewritten. An
import at the top of a file always ships. An indented one ships if the model needs it, and else becomes a call of
`from_package`. A copy that was loaded from such a folder ships as it is.
"""

import importlib
import re
from functools import cache
from pathlib import Path

from ..support.errors import UsageError

ENTRY_MODULE = "model_modeling"
CONFIG_MODULE = "model_configuration"
# The modules behind indented imports that some model needs in order to predict and to save.
FUSION_CODE = ("fusion_corpus", "fusion_layers", "fusion_retrieval")
MIXTURE_CODE = ("model_mixture_readout",)
HEADS_CODE = ("model_mixture_heads",)
ADAPTER_CODE = ("model_adapters",)
_OWN_MODULE = "model_remote_code"
_RELATIVE_IMPORT = re.compile(r"^( *)from (\.+)([\w.]+) import (.*)", re.MULTILINE)
_HERE = Path(__file__)
IS_SHIPPED_COPY = _HERE.stem != "remote_code"
_ROOT = _HERE.parent if IS_SHIPPED_COPY else _HERE.parent.parent


@cache
def shipped_files(needed: tuple[str, ...] = FUSION_CODE + MIXTURE_CODE + HEADS_CODE + ADAPTER_CODE) -> dict[str, str]:
    """Return, by file name, the source of the model's module and of all that it imports."""
    sources: dict[str, str] = {}
    waiting = [_ROOT / f"{ENTRY_MODULE}.py" if IS_SHIPPED_COPY else _HERE.with_name("modeling.py")]
    while waiting:
        path = waiting.pop()
        name = "_".join(path.relative_to(_ROOT).parts)
        if name not in sources:
            sources[name], imported = _flattened(path, needed)
            waiting += imported
    return sources


def from_package(module: str, name: str) -> object:
    """Take from the installed package what this model's own code leaves out."""
    try:
        return getattr(importlib.import_module(f"hf_retrieval_cls.{module}"), name)
    except (ImportError, AttributeError) as error:
        raise UsageError(
            f"This needs code that was not saved with the model ({module}). Install hf_retrieval_cls, and open the "
            "model with `hf_retrieval_cls.load`."
        ) from error


def _flattened(path: Path, needed: tuple[str, ...]) -> tuple[str, list[Path]]:
    """Return the file's source with flat imports, and the files that those name."""
    imported: list[Path] = []

    def rewrite(match: re.Match[str]) -> str:
        indent, dots, module, names = match.groups()
        target = path.parents[len(dots) - 1].joinpath(*module.split("."))
        parts = target.relative_to(_ROOT).parts
        if IS_SHIPPED_COPY or not indent or "_".join(parts) in needed:
            imported.append(target.with_suffix(".py"))
            return f"{indent}from .{'_'.join(parts)} import {names}"
        lines = [f'{name} = from_package("{".".join(parts)}", "{name}")' for name in names.split(", ")]
        return "\n".join(indent + line for line in [f"from .{_OWN_MODULE} import from_package", *lines])

    return _RELATIVE_IMPORT.sub(rewrite, path.read_text(encoding="utf-8")), imported
