"""The code that is copied into a saved model, which is only as much as that model needs.

transformers loads one flat folder, so `memory/edits.py` ships as `memory_edits.py`, with its imports rewritten. An
import at the top of a file always ships. An indented one ships if the model needs it, and else becomes a call of
`from_package`.
"""

import re
from functools import cache
from pathlib import Path

from .configuration import RetrievalAugmentedConfig

# The modules behind indented imports that some model needs in order to predict and to save.
_FUSION = ("papers.corpus", "papers.fusion")
_MIXTURE = ("papers.mixture",)
_HEADS = ("papers.heads",)
_ADAPTERS = ("model.adapters",)
_TAGS = ("inference.tag_column",)
_RELATIVE_IMPORT = re.compile(r"^( *)from (\.+)([\w.]+) import (.*)", re.MULTILINE)
# Neither can run in a saved model: imports for the type checker, and docstrings' examples, which need the tests' names.
_TYPE_IMPORTS = re.compile(r"\nif TYPE_CHECKING:\n(?:\n?    .*\n)+")
_EXAMPLE = re.compile(r'\n( +)Example:\n(?:\1 .*\n)+(?=\1""")')
_PACKAGE = Path(__file__).parent.parent


def code_for(config: RetrievalAugmentedConfig, *, has_mixture: bool, has_adapter: bool) -> dict[str, str]:
    """Return, by file name, the code that such a model needs."""
    needed: tuple[str, ...] = ()
    if config.has_query_encoder:
        needed += _FUSION
    if has_mixture or has_adapter:
        needed += _MIXTURE
    if config.head != "prototype":
        needed += _HEADS
    if has_adapter:
        needed += _ADAPTERS
    if config.multi_label:
        needed += _TAGS
    return shipped_files(needed)


@cache
def shipped_files(needed: tuple[str, ...] = _FUSION + _MIXTURE + _HEADS + _ADAPTERS + _TAGS) -> dict[str, str]:
    """Return the code with these optional modules, which by default is all that any model ships."""
    sources = _with_imports("model.modeling", needed)
    return {f"{_flat_name(module)}.py": source for module, source in sources.items()}


def _with_imports(entry: str, needed: tuple[str, ...]) -> dict[str, str]:
    """Return, by module, the flattened source of `entry` and of all that it imports."""
    sources: dict[str, str] = {}
    waiting = [entry]
    while waiting:
        module = waiting.pop()
        if module not in sources:
            sources[module], imported = _flattened(module, needed)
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
