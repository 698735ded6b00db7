"""`retrain`: its verdict, its swap, and the edits that it carries over."""

import random
import shutil
from contextlib import suppress

import numpy as np
import pytest

from hf_retrieval_cls import UsageError, fit, load, retrain
from hf_retrieval_cls.memory.timeline import EditConflict
from hf_retrieval_cls.training import retraining
from tests.serving import client_of, eventually
from tests.support import ROOT, instant, scores, tagged_rows, toy_rows
from tests.training.live_models import SECRET, TRAINING, checks, editing, files_with


@pytest.fixture
def weak(encoder, tmp_path):
    """Without the words view, a random encoder leaves much to learn."""
    instant(encoder, toy_rows(8), checks=checks(), views=["vector"], output_dir=tmp_path / "weak")
    return tmp_path / "weak"


@pytest.mark.parametrize("kind", ["torch", "adapter", "export"])
def test_edits_made_meanwhile_carry_over_and_the_swap_can_be_undone(
    made, encoder, tmp_path, monkeypatch, always_passing, kind
):
    folder = shutil.copytree(made / kind, tmp_path / "live")
    with editing(folder) as model:
        model.add_examples([SECRET, "a drum"], "music", ids=["S", "D"])
        model.remove_examples(2)
    first = load(folder).examples()
    save_encoder = retraining.save_encoder

    def slow_fit(*arguments, **options):
        with editing(folder) as model:
            model.relabel(0, "sport")
            model.rename_class("food", "meals")
            model.remove_examples("S", purge=True)
        return fit(*arguments, **options)

    def slow_save(store, save, memory, path):
        with editing(folder) as live:
            live.add_examples(f"a late song {path.name}", "music")
            seen[:] = live.examples(), live.history(), scores(live), live.threshold
        save_encoder(store, save, memory, path)

    seen = []
    monkeypatch.setattr(retraining, "fit", slow_fit)
    monkeypatch.setattr(retraining, "save_encoder", slow_save)
    assert retrain(folder, **TRAINING | {"max_steps": 3, "encoder": encoder})["swapped"]
    examples, history, old_scores, threshold = seen
    model = load(folder)
    assert model.examples() == examples and model.history()[:-1] == history and files_with(folder, SECRET) == []
    assert model.history()[-1]["action"] == "retrain" and not np.allclose(scores(model), old_scores, atol=1e-3)
    assert model.predict(examples[0]["text"])[0].label == "sport" and len(model.explain("tea").neighbors) == 3
    assert [(folder / name).exists() for name in ("encoder.onnx", "adapter_config.json")] == [
        kind == "export",
        kind == "adapter",
    ]
    memory = model._parts.store.memory.only_examples()
    fresh = model._parts.encoder.encode(memory.required_texts("This"), memory.text_pairs)
    np.testing.assert_allclose(memory.rows.keys, fresh.keys, atol=1e-4)

    with editing(folder) as model:
        assert model.undo()["action"] == "retrain"
    model = load(folder)
    np.testing.assert_allclose(scores(model), old_scores, atol=1e-4)
    assert (model.examples(), model.history()[:-2], model.threshold) == (examples, history, threshold)
    for entry in reversed(history):
        if entry["action"] == "remove":
            break
        assert model.undo() == entry
    assert model.examples() == [row for row in first if row["id"] != "S"]
    model.undo()
    assert [row["id"] for row in model.examples()[:4]] == [0, 1, 2, 3] and model.predict("tea")[0].scores


@pytest.mark.parametrize("kind", ["torch", "adapter", "export"])
def test_a_swap_is_reverted_past_later_edits_and_that_is_reverted_in_turn(
    made, encoder, tmp_path, always_passing, kind
):
    folder = shutil.copytree(made / kind, tmp_path / "live")
    old = load(folder)
    retrain(folder, **TRAINING | {"max_steps": 3, "encoder": encoder})
    with editing(folder) as model:
        model.rename_class("food", "meals")
        model.add_examples("a drum", "sport")
        model.revert(model.history()[-1]["id"])
        new_scores, new_threshold, examples = scores(model), model.threshold, model.examples()
    with client_of(folder) as client:
        back = client.post("/history/1/revert").json()
        assert (back["of"], client.get("/examples").json()["examples"]) == ("retrain", examples)
    np.testing.assert_allclose(scores(load(folder)), scores(old), atol=1e-3)
    assert (
        not np.allclose(scores(old), new_scores, atol=1e-3) and files_with(folder / "earlier_encoders", "a drum") == []
    )
    with editing(folder) as model:
        model.revert(back["id"])
    np.testing.assert_allclose(scores(load(folder)), new_scores, atol=1e-4)
    assert load(folder).threshold == new_threshold and len(list(folder.glob("earlier_encoders/[0-9]*"))) == 1
    with editing(folder) as model:
        model.undo()
    np.testing.assert_allclose(scores(load(folder)), scores(old), atol=1e-3)


def test_a_better_candidate_is_taken_with_a_new_threshold_and_a_worse_one_is_refused(weak, encoders, command):
    folder = weak
    before = load(folder)
    result = retrain(folder, target_precision=0.8, **TRAINING)
    model = load(folder)
    assert result["swapped"] and model.estimate["accuracy"] > before.estimate["accuracy"]
    assert result["checks"] == len(checks()) < result["comparison"]["rows"] and "checks" in result["about"]
    changed = result["comparison"]["changed"]
    gained = sum((row["new"] == row["truth"]) - (row["old"] == row["truth"]) for row in changed)
    assert gained / result["comparison"]["rows"] == pytest.approx(result["comparison"]["difference"])
    assert (result["new"]["target_precision"], model.threshold_is_stale) == (0.8, False)

    listing = (folder / "saved_files.json").read_bytes()
    refused = command("retrain", folder, "--encoder", encoders("bert"), "--quality", "instant", status=3)
    assert "The candidate is worse" in refused.out and refused.out.endswith("Kept the old model.\n")
    assert "no model folder" not in command("retrain", folder, "--encoder", folder / "nothing", status=2).err
    assert command("retrain", folder, "--dry-run", "--json").rows[0]["swapped"] is False
    assert (folder / "saved_files.json").read_bytes() == listing


def test_a_candidate_that_cannot_keep_the_promise_is_refused(folder):
    result = retrain(folder, target_precision=0.999)
    assert not result["swapped"] and "cannot have a threshold" in result["reason"] and load(folder).history() == []


def test_a_threshold_that_is_set_meanwhile_stays(folder, monkeypatch):
    def slow_fit(*arguments, **options):
        with editing(folder) as model:
            model.set_threshold(0.61, abstain_unfamiliar=True)
            model.set_threshold(0.9, label="food")
        return fit(*arguments, **options)

    monkeypatch.setattr(retraining, "fit", slow_fit)
    assert retrain(folder, num_neighbors=4)["swapped"]
    memory = load(folder)._parts.store.memory
    assert (memory.least_score, memory.abstains_on_unfamiliar, memory.class_thresholds[0]) == (0.61, True, 0.9)


@pytest.mark.parametrize(
    ("rows", "options", "about"),
    [
        (toy_rows(8), {}, "texts like the examples"),
        (tagged_rows(), {}, "texts like the examples"),
        (toy_rows(4), {"quality": None, "max_steps": 2}, "two estimates on different rows"),
    ],
)
def test_without_checks_it_says_what_the_comparison_is_worth(encoder, tmp_path, rows, options, about):
    old = instant(encoder, rows, output_dir=tmp_path, **options)
    result = retrain(tmp_path, num_neighbors=4)
    assert result["swapped"] and about in result["about"] and result["old"] == result["new"]
    np.testing.assert_allclose(scores(load(tmp_path)), scores(old), atol=1e-4)


def test_few_encoders_are_kept_and_none_has_a_text(folder):
    for listed in range(4, 7):
        assert retrain(folder, num_neighbors=listed)["swapped"]
    kept = folder / "earlier_encoders"
    assert sorted(path.name for path in kept.iterdir() if path.is_dir()) == ["2", "3"]
    assert files_with(kept, toy_rows(8)[0]["text"]) == []
    model = load(folder)
    model.undo()
    model.undo()
    with pytest.raises(UsageError, match="the encoder from before it is gone"):
        model.undo()


def test_a_second_run_or_another_model_in_the_folder_is_an_error(folder, made, monkeypatch):
    def slow_fit(*arguments, **options):
        with pytest.raises(UsageError, match="being retrained already"):
            retrain(folder)
        shutil.rmtree(folder)
        shutil.copytree(made / "export", folder)
        return fit(*arguments, **options)

    monkeypatch.setattr(retraining, "fit", slow_fit)
    with pytest.raises(UsageError, match="got another model"):
        retrain(folder, num_neighbors=4)
    with pytest.raises(UsageError, match="takes no `checks`"):
        retrain(folder, checks=checks())


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_model_is_retrained_with_the_options_that_its_files_show(
    tmp_path, monkeypatch, always_passing, version
):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "fixtures" / f"format-{version}", tmp_path / "old"))
    old = load("prototype")
    retrain("prototype", max_steps=1, disable_tqdm=True)
    model = load("prototype")
    assert (model.examples(), model.threshold, model.config.readout) == (old.examples(), 0.6, old.config.readout)
    model.undo()
    np.testing.assert_allclose(scores(model), scores(old), atol=1e-4)


def test_a_released_model_with_the_paper_s_flags_is_retrained_once(tmp_path, monkeypatch, always_passing):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "fixtures" / "format-3", tmp_path / "old"))
    assert [retrain("paper", disable_tqdm=True)["outcome"] for _ in range(2)] == ["passed", "unchanged"]
    config = load("paper").config
    assert (config.scales_dot, config.neighbor_share) == (True, 0.5)


def test_a_server_follows_the_swap_and_can_take_it_back(weak):
    folder = weak
    with client_of(folder) as client:

        def answer():
            return client.post("/predict", json={"texts": ["a goal today"]})

        before = answer().json()
        assert retrain(folder, **TRAINING)["swapped"]
        eventually(lambda: answer().json()["version"] != before["version"])
        assert answer().json()["predictions"][0]["score"] == pytest.approx(
            load(folder).predict("a goal today")[0].score
        )
        assert client.post("/undo").json()["action"] == "retrain"
        assert answer().json()["predictions"][0]["scores"] == pytest.approx(
            before["predictions"][0]["scores"], abs=1e-4
        )
        assert answer().headers["X-Model-Version"] == client.get("/status").json()["version"]
    assert [entry["action"] for entry in load(folder).history()] == ["retrain", "revert"]


def test_an_export_asks_for_a_local_encoder_again(made, tmp_path):
    with pytest.raises(UsageError, match="whose path it does not keep"):
        retrain(shutil.copytree(made / "export", tmp_path / "live"))


def test_slips_on_the_command_line_get_the_right_advice(folder, command):
    assert "See `retrieval-cls retrain --help`" in command("retrain", folder, "rows.csv", status=2).err
    assert "'./lvie' is not a model folder" in command("retrain", "./lvie", status=2).err


def test_a_stale_coverage_is_not_set_against_the_candidate_s(folder):
    assert "coverage" in retrain(folder, dry_run=True)["old"]
    with editing(folder) as model:
        model.remove_examples(0)
    result = retrain(folder, dry_run=True)
    assert "coverage" not in result["old"] and "coverage" in result["new"]


def test_the_server_says_that_undoing_a_purge_brings_nothing_back(folder):
    with client_of(folder) as client:
        client.delete("/examples/0?purge=true")
        assert "cannot be brought back" in client.post("/undo").json()["notes"][0]


def test_a_copy_that_overrules_a_correction_is_named_and_a_machine_s_does_not(folder, command):
    command("memory", "add", folder, "--text", "a drum", "--label", "sport", "--id", "first")
    flags = ("memory", "add", folder, "--text", "a drum", "--label", "food")
    command(*flags, "--source", "machine")
    assert load(folder).predict("a drum")[0].label == "sport"
    assert "The example 'first' has the same text" in command(*flags).err
    with client_of(folder) as client:
        (note,) = client.post("/examples", json={"texts": ["a drum"], "labels": ["weather"]}).json()["notes"]
    assert "was corrected to 'food'" in note


def test_undoing_a_merge_that_the_candidate_has_learned_is_an_error(folder, monkeypatch):
    def slow_fit(*arguments, **options):
        with editing(folder) as model:
            model.undo()
        return fit(*arguments, **options)

    with editing(folder) as model:
        model.merge_classes(["food"], "sport")
    monkeypatch.setattr(retraining, "fit", slow_fit)
    with pytest.raises(UsageError, match="was undone meanwhile"):
        retrain(folder)
    assert "food" in load(folder).labels


def test_a_corpus_is_not_remembered_and_must_be_given_again(encoder, tmp_path):
    corpus = [row["text"] for row in toy_rows(6, 3)]
    fit(toy_rows(4), encoder=encoder, fusion="reranker", corpus=corpus, max_steps=1, output_dir=tmp_path)
    with pytest.raises(UsageError, match="Give `corpus` again"):
        retrain(tmp_path)
    assert "different rows" in retrain(tmp_path, corpus=corpus)["about"]


def test_a_candidate_is_measured_after_training_and_compared_by_its_folds(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(retraining, "fit", lambda *data, **options: made.append(fit(*data, **options)) or made[0])
    made = []
    instant(encoder, toy_rows(8), output_dir=tmp_path)
    result = retrain(tmp_path, max_steps=1, dry_run=True)
    assert made[0].estimate["method"].startswith("2-fold") and result["new"]["accuracy"] == made[0].estimate["accuracy"]
    assert result["comparison"]["rows"] == len(made[0]._parts.store.memory.used["training"]) == 24


CLASS_EDITS = [
    lambda model: model.rename_class(model.labels[0], f"{model.labels[0]} too"),
    lambda model: model.merge_classes(model.labels[:2], f"{model.labels[1]} and more"),
    lambda model: model.drop_class(model.labels[1]),
    lambda model: model.describe_classes({model.labels[0]: "tea and rain"}),
    lambda model: model.relabel(model.examples()[0]["id"], model.labels[-1]),
]


def rows_of(model):
    return sorted((row.kind, row.text, row.labels) for row in model._parts.store.memory.examples)


@pytest.mark.parametrize("seed", range(12))
def test_the_rows_for_class_names_keep_their_classes_through_retrainings_and_reverts(
    encoder, tmp_path, always_passing, monkeypatch, seed
):
    monkeypatch.setattr("hf_retrieval_cls.training.class_names.agreement", lambda *_: 9.0)
    generator = random.Random(seed)
    more = [
        {"text": f"{name} {word}", "label": name} for name in ("music", "travel") for word in ("tea", "ball", "sun")
    ]
    model = instant(encoder, [*toy_rows(), *more], output_dir=tmp_path, pooling="mean", bf16=False)
    first = rows_of(model), model.predict("tea")[0].scores
    assert sum(kind == "name" for kind, *_ in first[0]) == 5
    for step, edit in enumerate(generator.sample(CLASS_EDITS, 4)):
        with editing(tmp_path) as model:
            edit(model)
        if step in (seed % 2, 2):
            assert retrain(tmp_path, num_neighbors=6 + step)["swapped"]
    left = [entry["id"] for entry in load(tmp_path).history()]
    while left:
        entry_id = left[-1] if seed < 3 else generator.choice(left)
        with suppress(EditConflict), editing(tmp_path) as model:
            model.revert(entry_id)
            left.remove(entry_id)
    model = load(tmp_path)
    assert (rows_of(model), model.predict("tea")[0].scores) == (first[0], pytest.approx(first[1], abs=1e-5))
