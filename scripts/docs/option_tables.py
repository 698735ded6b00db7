"""The tables of docs/options.md, from the option dataclasses."""

from dataclasses import fields

from hf_retrieval_cls.data.table import ReadOptions
from hf_retrieval_cls.options import ModelOptions, ScheduleOptions
from hf_retrieval_cls.support import RULES, defaults_in_fit
from hf_retrieval_cls.training.request import KEY_FLAGS

from ..records import table

_FUSION_PREFIXES = ("fusion", "gumbel_", "concat_", "query_", "architecture_")
# The other training options are of use with any model.
_FOR_THE_RETRIEVER = ("term_interval", "retriever_learning_rate", "key_refresh_steps", "diagnostics")


def section_of(options: type, name: str) -> str:
    """Say which of the page's tables lists an option."""
    if options is ReadOptions:
        return "reading"
    if name in KEY_FLAGS:
        return "keys"
    if name.startswith(_FUSION_PREFIXES):
        return "fusion"
    return "training" if options is ScheduleOptions and name not in _FOR_THE_RETRIEVER else "retrieval"


def option_tables() -> dict[str, str]:
    """Return each table by the name of its place on the page."""
    sections: dict[str, list[list[str]]] = {}
    for options in (ReadOptions, ModelOptions, ScheduleOptions):
        defaults = defaults_in_fit(options)
        for item in filter(RULES.__contains__, fields(options)):
            choices = ", ".join(f"`{choice}`" for choice in RULES[item].get("choices", ()))
            meaning = RULES[item]["help"] + (f". Values: {choices}" if choices else "")
            default = "" if defaults[item.name] is None else f"`{defaults[item.name]}`"
            sections.setdefault(section_of(options, item.name), []).append([f"`{item.name}`", default, meaning])
    return {name: table(["Option", "Default", "Meaning"], rows) for name, rows in sections.items()}
