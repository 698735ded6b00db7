"""The text of docs/api.md, from the docstrings of the public names and from the options."""

import inspect
import re
from collections.abc import Iterator
from textwrap import dedent

import hf_retrieval_cls

from ..records import ROOT
from .option_tables import option_tables

PAGE = ROOT / "docs" / "api.md"
_INTRODUCTION = """\
# API reference

`python -m scripts.docs` writes this page from the docstrings, and the tests run its examples. In them, `rows`
is a few labelled texts, `encoder` is an encoder's name, and `model` was trained on both. The classes also have the
methods of their bases in transformers. The [tables of options](#tables-of-options) are at the end.
"""
# For the package's own use.
_PRIVATE = (
    "parts",
    "key_widths",
    "has_common_direction",
    "has_decoder",
    "layout",
    "space",
    "key_settings",
    "register_for_auto_class",
)


def public_objects() -> Iterator[tuple[str, object]]:
    """Each public name, and after a class the members that it documents."""
    listed: set[object] = set()
    for name in hf_retrieval_cls.__all__:
        thing = getattr(hf_retrieval_cls, name)
        yield name, thing
        own_classes = [base for base in getattr(thing, "__mro__", ()) if base.__module__.startswith("hf_retrieval_cls")]
        for base in own_classes:
            for member, value in vars(base).items():
                function = getattr(value, "fget", None) or getattr(value, "__func__", value)
                is_documented = inspect.isfunction(function) and function.__doc__ and base.__name__ != "ModelOptions"
                if is_documented and not member.startswith("_") and member not in _PRIVATE and function not in listed:
                    listed.add(function)
                    yield f"{name}.{member}", value if isinstance(value, property) else function


def reference() -> str:
    sections = [_INTRODUCTION]
    for name, thing in public_objects():
        owner, _, member = name.rpartition(".")
        sections.append(f"{'###' if owner else '##'} `{member}`\n")
        if inspect.isfunction(thing):
            sections.append(f"```text\n{_signature(member, inspect.signature(thing))}\n```\n")
        sections.append(_markdown(inspect.cleandoc(thing.__doc__ or "")))
    return "\n".join([*sections, option_tables()])


def _signature(name: str, signature: inspect.Signature) -> str:
    """Without annotations, whose aliases would be spelled out in full."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    return f"{name}{inspect.Signature(parameters)}"


def _markdown(docstring: str) -> str:
    summary, *rest = re.split(r"^(Args|Attributes|Returns|Example):\n", docstring, flags=re.MULTILINE)
    blocks = [summary.strip()]
    for title, body in zip(rest[::2], rest[1::2], strict=True):
        text = dedent(body).strip()
        if title == "Example":
            blocks.append(f"```pycon\n{text}\n```")
        elif title == "Returns":
            blocks.append(f"**Returns:** {text}")
        else:
            blocks.append(re.sub(r"^([\w*]+):", r"- `\1`:", text, flags=re.MULTILINE).replace("\n    ", "\n  "))
    return "\n\n".join(blocks) + "\n"
