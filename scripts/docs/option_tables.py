"""The tables of options in docs/api.md, from the option dataclasses."""

from collections.abc import Iterable
from dataclasses import fields

from hf_retrieval_cls.data.table import ReadOptions
from hf_retrieval_cls.options import ModelOptions, ScheduleOptions
from hf_retrieval_cls.support import RULES, defaults_in_fit, names_asking_for
from hf_retrieval_cls.training.request import KEY_FLAGS

from ..records import table

_FUSION_PREFIXES = ("fusion", "gumbel_", "concat_", "query_", "architecture_")
# The other training options are of use with any model.
_FOR_THE_RETRIEVER = ("term_interval", "retriever_learning_rate", "key_refresh_steps", "diagnostics")
_INTRODUCTION = """\
## Tables of options

`fit` takes these beside [its own arguments](#fit), and the defaults are those of `fit` and the commands.
`from_encoder`, the config and `RetrievalTrainingArguments` have the same defaults, except for these:
{other_defaults}.
"""
# Each table's heading, and what stands above the table.
_SECTIONS = {
    "Reading data": """\
Every command that reads [data](data.md) takes these, as do `read_examples` and the functions with `**reading`.""",
    "Keys and scores": """\
These say how a text becomes a key, and how keys become scores. Only `readout="mixture"` makes `fit` train.""",
    "Training": """\
An option from this table or the next two, or from `TrainingArguments`, makes `fit`
[train in one run](method.md#the-training), unless it only turns off what is off by default. The exceptions are
{without_training}, `seed`, `use_cpu`, and the options for progress bars, the log level, `report_to` and the Hub.""",
    "EM-L and R-L": """\
[Training](training.md) explains these. The letters m, t, lambda and delta are the paper's.

Some options also select the mixture readout: {for_the_mixture}.
You keep the kernel readout with `readout="kernel"`, `quality="instant"`, unlabelled texts, machine labels, or a class
that has only a description.""",
    "ReFusion": """\
[Training](training.md) explains these too. Alpha stands for the architecture's weights, and tau for a temperature.""",
}


def option_tables() -> str:
    """Return the part of the page that lists every option."""
    rows: dict[str, list[list[str]]] = {heading: [] for heading in _SECTIONS}
    other_defaults = []
    for options in (ReadOptions, ModelOptions, ScheduleOptions):
        defaults = defaults_in_fit(options)
        for item in filter(RULES.__contains__, fields(options)):
            choices = _listed(RULES[item].get("choices", ()))
            meaning = RULES[item]["help"] + (f". Values: {choices}" if choices else "")
            default = "" if defaults[item.name] is None else f"`{defaults[item.name]}`"
            rows[_heading_of(options, item.name)].append([f"`{item.name}`", default, meaning])
            if item.default != defaults[item.name]:
                other_defaults.append(f"{item.name}={item.default!r}")
    names = {
        "without_training": _listed(names_asking_for("nothing", ScheduleOptions)),
        "for_the_mixture": _listed(names_asking_for("mixture", ModelOptions)),
    }
    sections = [
        f"### {heading}\n\n{text.format(**names)}\n\n{table(['Option', 'Default', 'Meaning'], rows[heading])}\n"
        for heading, text in _SECTIONS.items()
    ]
    return "\n".join([_INTRODUCTION.format(other_defaults=_listed(other_defaults)), *sections])


def _heading_of(options: type, name: str) -> str:
    if options is ReadOptions:
        return "Reading data"
    if name in KEY_FLAGS:
        return "Keys and scores"
    if name.startswith(_FUSION_PREFIXES):
        return "ReFusion"
    return "Training" if options is ScheduleOptions and name not in _FOR_THE_RETRIEVER else "EM-L and R-L"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
