"""Write the tables of docs/options.md from the option dataclasses."""

from dataclasses import fields

from hf_retrieval_cls.data.table import ReadOptions
from hf_retrieval_cls.inference.options import ModelOptions
from hf_retrieval_cls.preparation.options import ScheduleOptions
from hf_retrieval_cls.support.options import RULES

from .records import ROOT, fill_in, table

GROUPS = {"model": ModelOptions, "training": ScheduleOptions, "reading": ReadOptions}


def option_table(options: type) -> str:
    rows = []
    for item in filter(RULES.__contains__, fields(options)):
        choices = ", ".join(f"`{choice}`" for choice in RULES[item].get("choices", ()))
        meaning = RULES[item]["help"] + (f". Values: {choices}" if choices else "")
        rows.append([f"`{item.name}`", "" if item.default is None else f"`{item.default}`", meaning])
    return table(["Option", "Default", "Meaning"], rows)


if __name__ == "__main__":
    for name, group in GROUPS.items():
        fill_in(ROOT / "docs" / "options.md", name, option_table(group))
