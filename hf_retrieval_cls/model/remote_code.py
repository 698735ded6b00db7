"""The code that is copied into a saved model.

transformers loads only one flat folder, so `core/memory.py` ships as `core_memory.py`, with its imports rewritten.
A copy that was loaded from such a folder ships as it is. Shipped files import each other only by module name, and
need nothing beyond torch, transformers and their requirements; optional libraries go through `require`.
"""

import re
from functools import cache
from pathlib import Path

ENTRY_MODULE = "model_modeling"
CONFIG_MODULE = "model_configuration"
_RELATIVE_IMPORT = re.compile(r"^( *)from (\.+)([\w.]+) import", re.MULTILINE)
_HERE = Path(__file__)
_IS_FLAT = _HERE.stem != "remote_code"
_ROOT = _HERE.parent if _IS_FLAT else _HERE.parent.parent


@cache
def shipped_files() -> dict[str, str]:
    """By file name, the source of the model's module and of all that it imports."""
    sources: dict[str, str] = {}
    waiting = [_ROOT / f"{ENTRY_MODULE}.py" if _IS_FLAT else _HERE.with_name("modeling.py")]
    while waiting:
        path = waiting.pop()
        if (name := f"{_flat_name(path)}.py") not in sources:
            sources[name], imported = _flattened(path)
            waiting += imported
    return sources


def _flattened(path: Path) -> tuple[str, list[Path]]:
    """The file's source with flat imports, and the files that those name."""
    imported: list[Path] = []

    def rewrite(match: re.Match[str]) -> str:
        indent, dots, module = match.groups()
        imported.append(path.parents[len(dots) - 1].joinpath(*module.split(".")).with_suffix(".py"))
        return f"{indent}from .{_flat_name(imported[-1])} import"

    return _RELATIVE_IMPORT.sub(rewrite, path.read_text(encoding="utf-8")), imported


def _flat_name(path: Path) -> str:
    return "_".join(path.relative_to(_ROOT).with_suffix("").parts)
