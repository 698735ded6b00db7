"""What a report says to do next."""

import re
from itertools import pairwise

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

from hf_retrieval_cls import evaluate_model, fit
from hf_retrieval_cls.data.examples import load_examples, targets_of
from hf_retrieval_cls.evaluation.diagnosis import diagnose
from tests.support import instant, run_python, tagged_rows, toy_rows

ROWS = toy_rows(16)
OTHERS = [row for row in toy_rows(12, seed=5) if row not in ROWS]


def diagnosis_of(model, rows):
    examples = load_examples(rows)
    parts = model._parts
    encoded = parts.encoder.encode(examples.texts, examples.text_pairs)
    return "\n".join(diagnose(parts, parts.store.memory, encoded, targets_of(model.labels, examples)))


def test_the_curve_is_what_halves_of_the_memory_score(encoder):
    model = instant(encoder, ROWS, use_label_names=False)
    half, whole = map(int, re.search(r"(\d+)% with half, and (\d+)% with all", diagnosis_of(model, OTHERS)).groups())
    assert whole == round(100 * evaluate_model(model, OTHERS)["accuracy"])
    halves = []
    for start in (0, 1):
        model.remove_examples(range(start, 48, 2))
        halves.append(evaluate_model(model, OTHERS)["accuracy"])
        model.undo()
    assert half == round(100 * np.mean(halves))


@pytest.mark.parametrize("views", [None, ["vector"]])
def test_the_baseline_is_the_kernel_over_tokens_and_their_pairs(encoder, views):
    model = instant(encoder, ROWS, use_label_names=False, views=views)

    def bags(rows):
        ids = model._parts.encoder.segmenter.token_ids([row["text"] for row in rows])
        return [{*own, *pairwise(own)} for own in ids]

    def kernel(first, second):
        return np.exp([[len(a & b) / (len(a) * len(b)) ** 0.5 - 1 for b in bags(second)] for a in bags(first)])

    gold, others = ([model.labels.index(row["label"]) for row in rows] for rows in (ROWS, OTHERS))
    theirs = KernelRidge(alpha=0.3, kernel="precomputed").fit(kernel(ROWS, ROWS), np.eye(3)[gold])
    expected = (theirs.predict(kernel(OTHERS, ROWS)).argmax(1) == others).mean()
    assert f"A bag of words gets {expected:.0%} on" in diagnosis_of(model, OTHERS)


def test_classes_that_are_one_and_a_class_of_two_examples_are_named(encoder, caplog, tmp_path):
    rows = [row | {"label": "<meals>"} if row["label"] == "food" and n % 2 else row for n, row in enumerate(ROWS)]
    rows += [{"text": text, "label": "music"} for text in ("piano song", "drum band")]
    instant(encoder, rows, report=tmp_path / "report.html")
    assert re.search(
        r"Taken for each other: '(food|<meals>)' and '(food|<meals>)' \(\d+ of their 16 rows\)", caplog.text
    )
    assert "Short of examples, with fewer than 5: 'music'." in caplog.text
    ending = (tmp_path / "report.html").read_text().partition("<h2>What to do next</h2>")[2]
    assert "&lt;meals&gt;" in ending and "<h2>" not in ending


def test_figures_from_one_fold_say_so(encoder, caplog):
    fit(ROWS, encoder=encoder, max_steps=1)
    assert "- In one fold: By the examples in the memory" in caplog.text


def test_an_evaluation_s_report_has_it_for_tags_and_for_the_mixture(encoder, model, tmp_path):
    evaluate_model(instant(encoder, tagged_rows()), tagged_rows(seed=4), report=tmp_path / "tags.html")
    assert "the micro F1 is" in (tmp_path / "tags.html").read_text()
    evaluate_model(model, [*OTHERS, {"text": "piano", "label": "music"}], report=tmp_path / "mixture.html")
    assert "A bag of words gets" in (tmp_path / "mixture.html").read_text()


def test_a_model_at_chance_is_not_told_that_its_curve_is_rising(encoder):
    wrong = {"food": "sport", "sport": "weather", "weather": "food"}
    found = diagnosis_of(instant(encoder, ROWS), [row | {"label": wrong[row["label"]]} for row in OTHERS])
    assert "no better than always giving the commonest label" in found and "rising" not in found


def test_a_phrase_that_all_examples_of_one_class_have_and_no_other_is_named(encoder):
    def marked(*labels):
        tail = ". My booking number is {}."
        return [
            row | {"text": row["text"] + tail.format(48000 + n) * (row["label"] in labels)}
            for n, row in enumerate(ROWS)
        ]

    assert "in no other: 'My booking number is' for 'sport'." in diagnosis_of(instant(encoder, marked("sport")), OTHERS)
    for rows in (marked("sport", "food"), marked("sport")[:20] + ROWS[20:]):
        assert "in no other" not in diagnosis_of(instant(encoder, rows), OTHERS)


def test_a_plain_fit_imports_nothing_that_only_a_report_or_a_workbook_needs(encoder):
    code = """
import sys
from hf_retrieval_cls import fit
fit("examples/tickets.csv", encoder=sys.argv[1], quality="instant")
print(*sys.modules)
"""
    loaded = set(run_python("-c", code, encoder).stdout.split())
    unneeded = {"matplotlib", "openpyxl", "python_calamine", "pandas", "py3langid", "evaluate", "datasets"}
    unneeded |= {
        "hf_retrieval_cls.evaluation.evaluation",
        "hf_retrieval_cls.review",
        "hf_retrieval_cls.training.trainer",
    }
    assert "hf_retrieval_cls.evaluation.diagnosis" in loaded and not loaded & unneeded
