"""`retrieval-cls memory apply`."""

import argparse
from contextlib import nullcontext

from ..core.errors import listed, logger, suggestion
from ..core.formats import JsonObject
from ..core.labels import Label
from ..data.options import ReadOptions
from ..data.writing import printable
from .flags import given
from .models import editing, load_model

_LISTED = 20


def run(args: argparse.Namespace) -> None:
    from ..review.applying import apply_changes, changes_for, side_effects
    from ..review.sheets import read_corrections

    with nullcontext(load_model(args.model)) if args.dry_run else editing(args.model) as model:
        before = model.classifier.store.memory
        table, rows, blank = read_corrections(args.data, ReadOptions(**given(args)), before)
        changes = changes_for(before, rows, table.place)
        apply_changes(model.classifier, changes)
        after = model.classifier.store.memory
    counts = f"{len(changes.added)} added, {len(changes.relabelled)} relabelled, {changes.unchanged} already so"
    lines = [f"{counts}, {blank} blank and skipped."]
    if changes.taken_ids:
        lines.append(f"The ids {listed(changes.taken_ids)} belong to other texts, so their rows get new ones.")
    lines += [_new_class(label, after.labels) for label in after.labels[len(before.labels) :]]
    if args.dry_run:
        compared, turned = side_effects(model.classifier, before, after, changes)
        lines.append(
            f"Of {compared} other examples, each scored without itself, {len(turned)} would get another answer."
        )
        lines += [*map(_turned, turned[:_LISTED]), "This was a dry run, and nothing was saved."]
    elif after is not before:
        logger.info("Saved as one edit, which `memory undo` takes back.")
    print("\n".join(map(printable, lines)), file=args.stdout)


def _new_class(label: Label, classes: list[Label]) -> str:
    return f"New class: {label!r}.{suggestion(label, classes[: classes.index(label)], cutoff=0.8)}"


def _turned(example: JsonObject) -> str:
    own, before, after = (listed(example[name]) or "no tag" for name in ("labels", "before", "after"))
    return f"  id {example['id']}, labelled {own}: {before} -> {after}  {(example['text'] or '')[:80]}"
