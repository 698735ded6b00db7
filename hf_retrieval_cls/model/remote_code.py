"""The code that is copied into a saved model, which is only as much as that model needs.

transformers loads one flat folder, so `memory/edits.py` ships as `memory_edits.py`, with its imports rewritten. An
import at the top of a file always ships. An indented one ships if the model needs it, and else becomes a call of
`from_package`.
"""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from .network import RetrievalPreTrainedModel, has_adapter

# The modules behind indented imports, and which models need each in order to predict and to save.
_NEEDED_IF: dict[str, Callable[[RetrievalPreTrainedModel], bool]] = {
    "papers.corpus": lambda model: model.config.has_query_encoder,
    "papers.fusion": lambda model: model.config.has_query_encoder,
    "papers.mixture": lambda model: model._parts.readout.needs_weights or has_adapter(model),
    "papers.heads": lambda model: model.config.head != "prototype",
    "model.adapters": has_adapter,
    "inference.tag_column": lambda model: model.config.multi_label,
}
_RELATIVE_IMPORT = re.compile(r"^( *)from (\.+)([\w.]+) import (.*)", re.MULTILINE)
# Neither can run in a saved model: imports for the type checker, and docstrings' examples, which need the tests' names.
_TYPE_IMPORTS = re.compile(r"\nif TYPE_CHECKING:\n(?:\n?    .*\n)+")
_EXAMPLE = re.compile(r'\n( +)Example:\n(?:\1 .*\n)+(?=\1""")')
_PACKAGE = Path(__file__).parent.parent


def needed_code(model: RetrievalPreTrainedModel) -> dict[str, str]:
    """Return, by file name, the code that this model needs."""
    return shipped_files(tuple(module for module, is_needed in _NEEDED_IF.items() if is_needed(model)))


@cache
def shipped_files(needed: tuple[str, ...] = tuple(_NEEDED_IF)) -> dict[str, str]:
    """Return the code with these optional modules, which by default is all that any model ships."""
    sources: dict[str, str] = {}
    waiting = ["model.modeling"]
    while waiting:
        module = waiting.pop()
        if (file := f"{_flat_name(module)}.py") not in sources:
            sources[file], imported = _flattened(module, needed)
            waiting += imported
    return sources


def _flattened(module: str, needed: tuple[str, ...]) -> tuple[str, list[str]]:
    """Return a module's source with flat imports, and the modules that those name."""
    imported: list[str] = []

    def rewrite(match: re.Match[str]) -> str:
        indent, dots, relative, names = match.groups()
        target = ".".join([*module.split(".")[: -len(dots)], relative])
        if not indent or target in needed:
            imported.append(target)
            return f"{indent}from .{_flat_name(target)} import {names}"
        lines = [f"from .{_flat_name('support')} import from_package"]
        lines += [f'{name} = from_package("{target}", "{name}")' for name in names.split(", ")]
        return "\n".join(indent + line for line in lines)

    source = _PACKAGE.joinpath(*module.split(".")).with_suffix(".py").read_text(encoding="utf-8")
    source = _EXAMPLE.sub("", _TYPE_IMPORTS.sub("", source))
    return _RELATIVE_IMPORT.sub(rewrite, source), imported


def _flat_name(module: str) -> str:
    # A folder of the user's may well have an `options.py` of its own.
    return module.replace(".", "_") if "." in module else f"package_{module}"
