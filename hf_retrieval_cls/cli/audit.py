"""`retrieval-cls audit`."""

import argparse
from typing import Any

from ..core.formats import json_text
from ..core.model_options import DEFAULT_ENCODER
from ..data.examples import load_examples
from ..data.options import ReadOptions
from ..data.writing import printable
from .flags import Commands, add_command, add_reading, given
from .models import start_transformers


def register(commands: Commands) -> None:
    parser = add_command(commands, "audit", "list likely faults in labelled data; changes nothing", run)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER, metavar="NAME", help="(default: %(default)s)")
    parser.add_argument("--top", type=int, metavar="N", help="suspect labels to list (default: up to 10%% of rows)")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    add_reading(parser)


def run(args: argparse.Namespace) -> None:
    examples = load_examples(args.data, ReadOptions(**given(args)))
    start_transformers()
    from ..evaluation.audit import audit

    found = audit(examples, encoder=args.encoder, top=args.top, progress=True)
    print(json_text(found, ascii_only=True) if args.json else _summary(found, examples.unit), file=args.stdout)


def _summary(found: dict[str, Any], unit: str) -> str:
    sections = {
        "Same text, different labels": [
            f"{item['text'][:80]!r}: " + ", ".join(f"{_labels(row)} ({_place(row, unit)})" for row in item["rows"])
            for item in found["conflicts"]
        ],
        "Near-identical label names": [f"{first!r} and {second!r}" for first, second in found["similar_labels"]],
        "Tiny classes": [f"{item['label']}: {item['examples']}" for item in found["tiny_classes"]],
        "Different labels, and the same to the encoder": [
            "; ".join(_place(row, unit) for row in rows) for rows in found["indistinguishable"]
        ],
        "Likely wrong labels, most likely first": [
            f"{_place(item, unit)}: {_labels(item)} -> {item['suggested']}? {item['text'][:80]!r}"
            for item in found["suspects"]
        ],
    }
    lines = [
        f"{found['rows']} examples in {found['classes']} classes, {found['truncated_rows']} too long to read whole"
    ]
    for title, items in sections.items():
        lines += ["", f"{title}: {len(items) or 'none'}", *(f"  {printable(item)}" for item in items)]
    return "\n".join(lines)


def _place(row: dict[str, Any], unit: str) -> str:
    return f"{unit} {row['line']}" + (f", id {row['id']}" if "id" in row else "")


def _labels(row: dict[str, Any]) -> object:
    return row.get("labels", row.get("label"))
