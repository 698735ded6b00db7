"""Edits to a memory, as functions from one version to the next."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import compress, count, islice

import numpy as np

from ..support import UsageError, quote_value, quote_values
from .inputs import check_characters, plain_value
from .labels import (
    ClassIndex,
    Label,
    LabelSet,
    check_class_count,
    class_indices,
    distinct_label,
    label_key,
    label_keys,
    required_label,
)
from .memory import Memory, Threshold
from .rows import Chunks, Encoded, Example, ExampleId, KeyedTexts, Kind, Origin

_NEAREST = 3
_TEMPERATURE = 0.1
_BLOCK_CELLS = 1 << 23
# Usually one part of a mail is the request, so its weights are sharper than a long text's.
_PART_TEMPERATURE = 0.04
# A part's odds grow with its length, up to so many characters.
_FULL_LENGTH = 200
# Stock wording is the same in another mail, or much alike in mails of two classes. Its log-odds fall by the penalty.
_SAME_COSINE = 0.98
_ALIKE_COSINE = 0.8
_STOCK_PENALTY = 6.0


def add(
    memory: Memory,
    encoded: Encoded,
    labels: Sequence[LabelSet],
    ids: Sequence[object],
    origins: Sequence[Origin] = (),
    *,
    correction: bool,
) -> Memory:
    """Add examples, and number those whose id is None. A correction decides for its own text, unless a machine's."""
    new_ids, next_id = assign_ids(memory, ids)
    memory, label_sets = with_label_sets(memory, labels)
    if correction:
        memory = with_next_revision(memory)
    examples = []
    for row, origin in enumerate(origins or [Origin()] * len(ids)):
        number = memory.revision if correction and origin.source != "machine" else 0
        example = Example(new_ids[row], encoded.texts[row], encoded.text_pairs[row], label_sets[row], number)
        examples.append(replace(example, own_number=isinstance(ids[row], int), origin=origin))
    enlarged = replace(memory, rows=memory.rows + encoded.as_rows(examples), next_id=next_id)
    return with_chunk_weights(enlarged, first_row=len(memory))


def machine_answers(memory: Memory) -> dict[tuple[str | None, frozenset[str]], ExampleId]:
    """Return the id of each of a machine's rows, by its text's digest and its labels."""
    rows = [example for example in memory.examples if example.source == "machine"]
    keys = {labels: label_keys(labels) for labels in {example.labels for example in rows}}
    return {(example.digest, keys[example.labels]): example.id for example in rows}


def new_answers(memory: Memory, digests: Sequence[str], labels: Sequence[LabelSet]) -> list[int]:
    """Return those of a machine's rows that say something new, and whose texts have not been erased."""
    known = machine_answers(memory)
    firsts: dict[tuple[str, frozenset[str]], int] = {}
    for row, answer in enumerate(zip(digests, map(label_keys, labels), strict=True)):
        if answer not in known and not memory.has_erased(answer[0]):
            firsts.setdefault(answer, row)
    return list(firsts.values())


def overruled_corrections(memory: Memory, first_row: int) -> list[str]:
    """Name each correction that a row from `first_row` on overrules, with the same text and other labels."""
    examples = memory.examples
    added = {new.digest for new in examples[first_row:]}
    corrected = (examples[row] for row in memory.corrections if row < first_row)
    earlier = {old.digest: old for old in corrected if old.digest in added}
    notes = []
    for new in examples[first_row:]:
        old = earlier.get(new.digest)
        if old and new.correction and set(old.labels) != set(new.labels):
            notes.append(
                f"The example {quote_value(old.id)} has the same text as the new {quote_value(new.id)}, and was "
                f"corrected to {quote_values(old.labels) or 'no tag'}. The new label now decides, and both stay in the "
                "memory. Remove the wrong one, or undo this edit."
            )
    return notes


def relabel(memory: Memory, ids: Sequence[object], labels: Sequence[LabelSet]) -> Memory:
    """Give examples a person's labels. A check stays one, and a machine's row becomes the person's."""
    rows = find_rows(memory, ids)
    memory, label_sets = with_label_sets(with_next_revision(memory), labels)
    examples = list(memory.examples)
    for row, names in zip(rows, label_sets, strict=True):
        old = examples[row]
        if old.kind != "example":
            raise UsageError(f"{quote_value(old.id)} is no labelled example. Remove it, or add its text as one.")
        origin = Origin() if old.source == "machine" else old.origin
        examples[row] = replace(old, labels=names, correction=memory.revision, origin=origin)
    return memory.with_examples(examples)


def remove(memory: Memory, ids: Sequence[object]) -> Memory:
    return with_next_revision(memory).with_rows(np.delete(np.arange(len(memory)), find_rows(memory, ids)))


def rename_class(memory: Memory, old: object, new: object) -> Memory:
    """Change a name and no score. Where the old name served as a description, it goes on doing so."""
    (index,) = class_indices([old], memory.labels, "The old name")
    others = memory.labels[:index] + memory.labels[index + 1 :]
    name = required_label(new, "The new name")
    if ClassIndex(others).find(name) is not None:
        raise UsageError(f"The class {quote_value(new)} exists already. Merge the two classes, or pick another name.")
    name = distinct_label(name, others)
    renamed = replace(memory.classes[index], name=name)
    return _with_labels_moved(memory, {memory.labels[index]}, name).with_class(index, renamed)


def merge_classes(memory: Memory, sources: Sequence[object], into: object) -> Memory:
    merged = {memory.classes[index].name for index in class_indices(sources, memory.labels, "The classes to merge")}
    if not merged:
        raise UsageError("No class was given to merge. Name at least one.")
    known = memory.labels
    memory, (target,) = _with_classes(memory, [into])
    index = memory.labels.index(target)
    parts = [old for old in memory.classes if old.name in {*merged, target}]
    joined = replace(
        memory.classes[index],
        outputs=tuple(sorted(output for old in parts for output in old.outputs)),
        is_none=memory.none_label in ({target} if target in known else merged),
        threshold=max((old.threshold for old in parts if old.threshold), key=lambda own: own.score, default=None),
    )
    memory = _with_labels_moved(memory, merged, target).with_class(index, joined)
    return _without_classes(memory, merged - {target})


def drop_class(memory: Memory, label: object) -> Memory:
    """Remove a class with its examples. Those that had it as a tag only lose it."""
    (index,) = class_indices([label], memory.labels, "The class to drop")
    name = memory.classes[index].name
    kept = memory.filtered(lambda one: one.labels != (name,) or (memory.multi_label and one.kind == "example"))
    return _without_classes(_with_labels_moved(kept, {name}, None), {name})


def describe(memory: Memory, encoded: Encoded, labels: Sequence[object], kind: Kind = "description") -> Memory:
    """Make these texts the descriptions of their classes, in place of earlier ones. A name gives way to any other."""
    memory, names = _with_classes(memory, labels)
    # The history goes by ids, so none may come to mean another text.
    era = f"{memory.last_entry_id}." if memory.last_entry_id else ""
    taken = set(memory.column("id"))
    ids = (name for number in count() if (name := f"{kind} {era}{number}") not in taken)
    examples = tuple(
        Example(next(ids), text, None, (name,), kind=kind) for text, name in zip(encoded.texts, names, strict=True)
    )
    added = encoded.as_rows(examples)
    if kind == "name":
        described = {old.labels for old in memory.examples if old.kind == "description"}
        added = added.take([row for row, example in enumerate(examples) if example.labels not in described])
    replaced = {(name,) for name in names}
    kept = memory.filtered(lambda old: old.kind not in ("name", kind) or old.labels not in replaced)
    return replace(kept, rows=kept.rows + added)


def set_threshold(memory: Memory, threshold: object, abstain_unfamiliar: bool, label: object = None) -> Memory:
    """Set the model's threshold, or that of one class. What was measured under the old rule goes."""
    score = 0.0 if threshold is None else plain_value(threshold)
    if not (isinstance(score, int | float) and 0 <= score <= 1):
        raise UsageError(f"threshold={quote_value(threshold)} is not valid. Give a number from 0 to 1, or None.")
    new = Threshold(float(score), bool(abstain_unfamiliar), None, memory.revision)
    if label is None:
        return with_threshold(memory, None if threshold is None and not abstain_unfamiliar else new)
    (index,) = class_indices([label], memory.labels, "The threshold's label")
    if abstain_unfamiliar or memory.is_none[index]:
        fault = "abstain_unfamiliar is for the whole model" if abstain_unfamiliar else "it is never given as a label"
        raise UsageError(f"{quote_value(label)} cannot have this threshold: {fault}. Leave the label out.")
    memory = with_next_revision(with_threshold(memory, memory.threshold))
    return memory.with_class(index, replace(memory.classes[index], threshold=new if score else None))


def with_none_class(memory: Memory, label: Label | None) -> Memory:
    """Make this class the one that means "none of these"."""
    if label is None:
        return memory
    (index,) = class_indices([label], memory.labels, "none_label")
    return memory.with_class(index, replace(memory.classes[index], is_none=True))


def with_threshold(memory: Memory, threshold: Threshold | None) -> Memory:
    report = memory.report.copy()
    report.pop("answers", None)
    return replace(memory, threshold=threshold, report=report)


def with_abstaining(memory: Memory, abstains: bool | None) -> Memory:
    """Turn `abstain_unfamiliar` on or off, beside any score that the threshold has. None leaves it as it is."""
    if abstains is None or not (abstains or memory.threshold):
        return memory
    threshold = memory.threshold or Threshold(0.0, revision=memory.revision)
    return replace(memory, threshold=replace(threshold, abstain_unfamiliar=abstains))


def with_emptied_classes(before: Memory, after: Memory) -> Memory:
    """Mark the classes whose last example has just gone."""
    emptied = {label for label in after.classes_lacking("example") if before.class_sizes[label]}
    classes = (replace(old, was_emptied=True) if old.name in emptied else old for old in after.classes)
    return replace(after, classes=tuple(classes))


def with_next_revision(memory: Memory) -> Memory:
    """Give the memory a new revision, so that figures measured on the old one count as stale."""
    return replace(memory, edits=memory.edits + 1, revision=memory.edits + 1)


def find_rows(memory: Memory, ids: Sequence[object]) -> list[int]:
    row_of = _rows_by_id(memory, ids)
    if missing := [example_id for example_id in ids if str(example_id) not in row_of]:
        raise UsageError(
            f"The memory has no example with id {quote_values(missing)}. `examples()` and `memory list` show the ids."
        )
    rows = [row_of[str(example_id)] for example_id in ids]
    if len(set(rows)) < len(rows):
        raise UsageError(f"The ids {quote_values(ids)} name an example twice. Give each once.")
    return rows


def _rows_by_id(memory: Memory, ids: Sequence[object]) -> dict[str, int]:
    """Find those of the ids that are in use. They compare as text, because a command line cannot tell 7 from "7"."""
    names = {str(example_id) for example_id in ids if example_id is not None}
    wanted = names | {int(name) for name in names if re.fullmatch(r"0|-?[1-9][0-9]{0,999}", name)}
    known = memory.column("id").tolist() if names else []
    return {str(known[row]): row for row in compress(count(), map(wanted.__contains__, known))}


def assign_ids(memory: Memory, given: Sequence[object]) -> tuple[list[ExampleId], int]:
    """Return an id for each of `given`, and the next free number."""
    named = [example_id for example_id in given if example_id is not None]
    for example_id in named:
        if isinstance(example_id, bool) or not isinstance(example_id, str | int) or not str(example_id).strip():
            raise UsageError(f"The id {quote_value(example_id)} is not valid. Give a name or a whole number.")
        check_characters(str(example_id), f"The id {quote_value(example_id)}")
    taken = set(_rows_by_id(memory, named))
    next_id = memory.next_id
    for example_id in named:
        name = str(example_id)
        if name in taken:
            raise UsageError(f"The id {quote_value(example_id)} is taken. Give another, or relabel that example.")
        taken.add(name)
        # Generated ids stay above every number ever used, so an old id never comes to mean another example.
        if name.isascii() and name.isdigit() and len(name) < 100:
            next_id = max(next_id, int(name) + 1)
    numbers = count(next_id)
    ids = [example_id if isinstance(example_id, str | int) else next(numbers) for example_id in given]
    return ids, next(numbers)


def with_label_sets(memory: Memory, label_sets: Sequence[LabelSet]) -> tuple[Memory, list[LabelSet]]:
    """Return the memory with a class for each label, and the labels as those classes spell them."""
    memory, names = _with_classes(memory, [label for labels in label_sets for label in labels])
    spelled = iter(names)
    return memory, [tuple(dict.fromkeys(islice(spelled, len(labels)))) for labels in label_sets]


def _with_classes(memory: Memory, labels: Sequence[object]) -> tuple[Memory, list[Label]]:
    cleaned = [required_label(label, f"labels[{index}]") for index, label in enumerate(labels)]
    known = ClassIndex(memory.labels)
    names = memory.labels
    unknown: dict[str, Label] = {}
    for label in cleaned:
        if known.find(label) is None:
            unknown.setdefault(label_key(label), label)
    check_class_count([*names, *unknown.values()], "labels")
    are_numbers = all(type(name) is int for name in names)
    for label in unknown.values():
        # A command line has only text, and among numbered classes "3" means the number.
        is_number = are_numbers and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", str(label)) is not None
        names.append(distinct_label(int(label) if is_number else label, names))
    if added := names[len(memory.classes) :]:
        memory = replace(memory, classes=(*memory.classes, *map(memory.blank_class, added)))
    return memory, [names[index] for index in class_indices(cleaned, names, "labels")]


def _with_labels_moved(memory: Memory, sources: Collection[Label], target: Label | None) -> Memory:
    examples = list(memory.examples)
    for row, example in enumerate(examples):
        if any(label in sources for label in example.labels):
            labels = dict.fromkeys(target if label in sources else label for label in example.labels)
            examples[row] = replace(example, labels=tuple(label for label in labels if label is not None))
    return memory.with_examples(examples)


def _without_classes(memory: Memory, gone: Collection[Label]) -> Memory:
    memory = replace(with_next_revision(memory), classes=tuple(old for old in memory.classes if old.name not in gone))
    check_class_count(memory.labels, "That would leave too few")
    return memory


def with_stale_figures(memory: Memory) -> Memory:
    """Make what was measured stale, before a change of the scores that is no edit."""
    is_measured = memory.threshold is not None or "estimate" in memory.report or "results" in memory.report
    return with_next_revision(memory) if is_measured else memory


# Which chunks of a text matter: those that are much nearer to one class's examples than to the others'.
#
# A greeting or a signature is near to every class or to none, so it gets little weight. A text's key is the weighted
# mean of its chunks' keys. The parts of a mail are chunks too, and start with the odds that their form gives them.


def pool_chunks(
    memory: Memory, texts: KeyedTexts, *, leave_out: bool = False, first_row: int = 0, by_form_alone: bool = False
) -> KeyedTexts:
    """Give each text in chunks their weighted mean as its key. `by_form_alone` weighs only mails, and by no class."""
    rows = enumerate(texts.chunks[first_row:], first_row)
    chunked = {row: chunks for row, chunks in rows if chunks and len(chunks.spans) > 1}
    mails = [row for row in chunked if chunked[row].is_mail]
    long = [] if by_form_alone else [row for row in chunked if not chunked[row].is_mail]
    if not (mails or long):
        return texts
    weights = []
    if mails:
        left_out = texts.fingerprints[mails] if leave_out else None
        weights += _part_weights(memory, [chunked[row] for row in mails], left_out, by_form_alone)
    if long:
        left_out = texts.fingerprints[long] if leave_out else None
        weights += chunk_weights(memory, [chunked[row].keys for row in long], left_out)
    keys = texts.keys.copy()
    all_chunks = list(texts.chunks)
    for row, shares in zip(mails + long, weights, strict=True):
        all_chunks[row] = replace(chunked[row], weights=tuple(shares.tolist()))
        keys[row] = shares.astype(np.float64) @ chunked[row].keys
    return replace(texts.with_arrays(keys=keys), chunks=tuple(all_chunks))


def with_chunk_weights(memory: Memory, first_row: int = 0) -> Memory:
    """Weigh the examples from `first_row` on against all the others. Later edits leave them as they are."""
    # Mails are weighed against each other's keys, so those are first rid of stock wording.
    for by_form_alone in (True, False):
        rows = pool_chunks(memory, memory.rows, leave_out=True, first_row=first_row, by_form_alone=by_form_alone)
        memory = memory if rows is memory.rows else replace(memory, rows=rows)
    return memory


def chunk_weights(memory: Memory, groups: Sequence[np.ndarray], left_out: np.ndarray | None) -> list[np.ndarray]:
    """Weigh each text's [chunks, width] keys. Given the texts' fingerprints, each is `left_out` of the memory."""
    memory = memory.for_weighing()
    keys = np.concatenate(groups)
    leads = np.zeros(len(keys))
    if len(memory):
        passages, starts = memory.passage_units
        for block, is_hidden in _blocks(memory, groups, left_out, len(passages)):
            # An example is as near as its nearest chunk.
            cosines = np.maximum.reduceat(memory.kernel.units(keys[block]) @ passages.T, starts, axis=1)
            leads[block] = _leads(memory, np.where(is_hidden, -np.inf, cosines))
    return _softmax_by_text(leads / _TEMPERATURE, groups)


def _part_weights(
    memory: Memory, mails: Sequence[Chunks], left_out: np.ndarray | None, by_form_alone: bool
) -> list[np.ndarray]:
    memory = memory.for_weighing()
    groups = [mail.keys for mail in mails]
    lengths = np.array([end - start for mail in mails for start, end in mail.spans])
    logits = np.concatenate([mail.priors for mail in mails]) + np.log(lengths.clip(1, _FULL_LENGTH))
    units = memory.kernel.dense_units(np.concatenate(groups))
    for block, is_hidden in _blocks(memory, groups, left_out, len(memory.mail_units[0])):
        is_shared = _shared_wording(memory, units[block], is_hidden)
        logits[block] -= _STOCK_PENALTY * is_shared.any(1)
        if not by_form_alone:
            # An example counts by its key, since its own signature or form would be near to every other one.
            cosines = np.where(is_hidden | is_shared, -np.inf, units[block] @ memory.dense_units.T)
            logits[block] += _leads(memory, cosines) / _PART_TEMPERATURE
    return _softmax_by_text(logits, groups)


def _shared_wording(memory: Memory, units: np.ndarray, is_hidden: np.ndarray) -> np.ndarray:
    """Mark, in [parts, rows], the other mails that have a part's wording as stock."""
    parts, rows, starts = memory.mail_units
    if not rows:
        return np.zeros_like(is_hidden)
    cosines = np.full(is_hidden.shape, -np.inf, np.float32)
    cosines[:, rows] = np.maximum.reduceat(units @ parts.T, starts, axis=1)
    cosines[is_hidden] = -np.inf
    is_alike = cosines > _ALIKE_COSINE
    classes = np.sum([is_alike[:, members].any(1) for members in memory.members], 0)
    return np.where(classes[:, None] > 1, is_alike, cosines > _SAME_COSINE)


def _blocks(
    memory: Memory, groups: Sequence[np.ndarray], left_out: np.ndarray | None, passages: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield a few of the groups' chunks at a time, with the [chunks, rows] marks of the rows that they must not see.

    An empty memory yields none, since there is nothing to compare them with.
    """
    sizes = list(map(len, groups))
    own = None if left_out is None else np.repeat(left_out, sizes)
    step = max(1, _BLOCK_CELLS // max(1, passages, len(memory)))
    for start in range(0, sum(sizes) if len(memory) else 0, step):
        block = slice(start, min(start + step, sum(sizes)))
        yield block, np.zeros((block.stop - start, len(memory)), bool) if own is None else memory.copies_of(own[block])


def _leads(memory: Memory, cosines: np.ndarray) -> np.ndarray:
    """Return, for each chunk, how far the best class is ahead of the average one, each by its nearest examples."""
    classes = [mean_of_top(cosines[:, rows], _NEAREST) for rows in memory.members if len(rows)]
    by_class = np.stack(classes or [np.zeros(len(cosines))], 1)
    best = np.nan_to_num(mean_of_top(by_class, 1), neginf=0)
    average = np.nan_to_num(mean_of_top(by_class, len(classes)), neginf=0)
    return best - average


def _softmax_by_text(logits: np.ndarray, groups: Sequence[np.ndarray]) -> list[np.ndarray]:
    shares = np.split(np.exp(logits), np.cumsum(list(map(len, groups))))[:-1]
    return [share / share.sum() for share in shares]


def mean_of_top(values: np.ndarray, count: int) -> np.ndarray:
    """Average each row's `count` highest values. It passes over -inf, which is the result if nothing else is left."""
    top = np.sort(values, axis=1)[:, -count:]
    seen = np.isfinite(top)
    return np.where(seen.any(1), top.sum(1, where=seen) / np.maximum(1, seen.sum(1)), -np.inf)
