"""`retrain`, and the older routes to a new model in a live folder."""

import contextlib
import json
import shutil

import numpy as np
import pytest

from hf_retrieval_cls import UsageError, evaluate_model, fit, load, retrain, retraining
from hf_retrieval_cls.evaluation.comparison import Answered, compare
from hf_retrieval_cls.memory.label_space import OneLabel, Tags
from tests.serving import client_of, eventually
from tests.support import ROOT, instant, scores, tagged_rows, toy_rows, write_lines

SECRET = "my secret piano"
TRAINING = {"max_steps": 60, "learning_rate": 3e-3, "disable_tqdm": True}


def checks(count=20, seed=7):
    known = {row["text"] for row in toy_rows(8)}
    return [row for row in toy_rows(count, seed) if row["text"] not in known]


def files_with(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@contextlib.contextmanager
def editing(folder):
    model = load(folder)
    yield model
    model.save_pretrained(folder)


@pytest.fixture(scope="module")
def made(encoder, tmp_path_factory):
    root = tmp_path_factory.mktemp("made")
    options = {"checks": checks(), "target_precision": 0.4, "num_neighbors": 3}
    instant(encoder, toy_rows(8), output_dir=root / "torch", **options).export(root / "export")
    instant(encoder, toy_rows(8), output_dir=root / "adapter", quality=None, lora=True, max_steps=1, **options)
    return root


@pytest.fixture
def folder(made, tmp_path):
    return shutil.copytree(made / "torch", tmp_path / "live")


@pytest.fixture
def weak(encoder, tmp_path):
    """Without the words view, a random encoder leaves much to learn."""
    instant(encoder, toy_rows(8), checks=checks(), views=["vector"], output_dir=tmp_path / "weak")
    return tmp_path / "weak"


@pytest.fixture
def always_passing(monkeypatch):
    judge = retraining.judge
    monkeypatch.setattr(retraining, "judge", lambda *parts: retraining.replace(judge(*parts), passes=True))


@pytest.mark.parametrize("kind", ["torch", "adapter", "export"])
def test_edits_made_meanwhile_carry_over_and_the_swap_can_be_undone(
    made, encoder, tmp_path, monkeypatch, always_passing, kind
):
    folder = shutil.copytree(made / kind, tmp_path / "live")
    with editing(folder) as model:
        model.add_examples([SECRET, "a drum"], "music", ids=["S", "D"])
        model.remove_examples(2)
    first = load(folder).examples()
    save_encoder = retraining._save_encoder

    def slow_fit(*arguments, **options):
        with editing(folder) as model:
            model.relabel(0, "sport")
            model.rename_class("food", "meals")
            model.remove_examples("S", purge=True)
        return fit(*arguments, **options)

    def slow_save(model, memory, path):
        with editing(folder) as live:
            live.add_examples(f"a late song {path.name}", "music")
            seen[:] = live.examples(), live.history(), scores(live), live.threshold
        save_encoder(model, memory, path)

    seen = []
    monkeypatch.setattr(retraining, "fit", slow_fit)
    monkeypatch.setattr(retraining, "_save_encoder", slow_save)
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
    memory = model.parts.store.memory.only_examples()
    fresh = model.parts.encoder.encode(memory.required_texts("This"), memory.text_pairs)
    np.testing.assert_allclose(memory.rows.keys, fresh.keys, atol=1e-4)

    with editing(folder) as model:
        assert model.undo()["action"] == "retrain"
    model = load(folder)
    np.testing.assert_allclose(scores(model), old_scores, atol=1e-4)
    assert (model.examples(), model.history(), model.threshold) == (examples, history, threshold)
    while model.history()[-1]["action"] != "remove":
        model.undo()
    assert model.examples() == [row for row in first if row["id"] != "S"]
    model.undo()
    assert [row["id"] for row in model.examples()[:4]] == [0, 1, 2, 3] and model.predict("tea")[0].scores


def test_a_better_candidate_is_taken_with_a_new_threshold_and_a_worse_one_is_refused(weak, encoders, command):
    folder = weak
    before = load(folder)
    result = retrain(folder, target_precision=0.8, **TRAINING)
    model = load(folder)
    assert result["swapped"] and result["new"]["accuracy"] == model.estimate["accuracy"] > result["old"]["accuracy"]
    assert result["old"]["accuracy"] == before.estimate["accuracy"] and "same checks" in result["about"]
    changed = result["comparison"]["changed"]
    gained = sum((row["new"] == row["truth"]) - (row["old"] == row["truth"]) for row in changed)
    assert gained / len(checks()) == pytest.approx(result["comparison"]["difference"])
    assert (result["new"]["target_precision"], model.threshold_is_stale) == (0.8, False)

    listing = (folder / "saved_files.json").read_bytes()
    refused = command("retrain", folder, "--encoder", encoders("bert"), "--quality", "instant", status=3)
    assert "The candidate is worse" in refused.out and refused.out.endswith("Kept the old model.\n")
    assert "no model folder" not in command("retrain", folder, "--encoder", folder / "nothing", status=2).err
    assert command("retrain", folder, "--dry-run", "--json").rows[0]["swapped"] is False
    assert (folder / "saved_files.json").read_bytes() == listing


def test_a_candidate_that_cannot_keep_the_promise_is_refused(folder):
    result = retrain(folder, target_precision=0.999)
    assert not result["swapped"] and "cannot keep the promise" in result["reason"] and load(folder).history() == []


def test_a_threshold_that_is_set_meanwhile_stays(folder, monkeypatch):
    def slow_fit(*arguments, **options):
        with editing(folder) as model:
            model.set_threshold(0.61, abstain_unfamiliar=True)
            model.set_threshold(0.9, label="food")
        return fit(*arguments, **options)

    monkeypatch.setattr(retraining, "fit", slow_fit)
    assert retrain(folder)["swapped"]
    memory = load(folder).parts.store.memory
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
    result = retrain(tmp_path)
    assert result["swapped"] and about in result["about"] and result["old"] == result["new"]
    np.testing.assert_allclose(scores(load(tmp_path)), scores(old), atol=1e-4)


def test_few_encoders_are_kept_and_none_has_a_text(folder):
    for _ in range(3):
        assert retrain(folder)["swapped"]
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
        retrain(folder)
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
    assert load(folder).history() == []


EDITS = {
    "add": lambda model: model.add_examples("a drum", "music"),
    "machine": lambda model: model.add_examples("a drum", "sport", source="machine"),
    "relabel": lambda model: model.relabel(0, "sport"),
    "purge": lambda model: model.remove_examples(0, purge=True),
    "remove": lambda model: model.remove_examples(0),
    "rename": lambda model: model.rename_class("food", "meals"),
    "merge": lambda model: model.merge_classes(["food"], "sport"),
    "drop": lambda model: model.drop_class("food"),
    "describe": lambda model: model.describe_classes({"food": "tea"}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_save_over_edits_that_the_model_lacks_is_refused(folder, encoder, edit):
    trained = instant(encoder, folder)
    with editing(folder) as model:
        EDITS[edit](model)
    with pytest.raises(UsageError, match=r"nothing was written\. `retrain\("):
        trained.save_pretrained(folder)
    assert load(folder).history() == model.history()
    assert instant(encoder, folder, output_dir=folder).examples() == model.examples()


def test_an_export_over_a_live_one_and_training_from_a_file_are_refused_too(made, encoder, tmp_path, command):
    live = shutil.copytree(made / "export", tmp_path / "live")
    with editing(live) as model:
        model.relabel(0, "sport")
    assert f"`retrieval-cls retrain {live}`" in command("export", made / "torch", "--output-dir", live, status=2).err
    with pytest.raises(UsageError, match="lose the edits of the examples 0"):
        fit(toy_rows(8), encoder=tmp_path / "not even loaded", output_dir=live)


def test_no_threshold_is_dropped_unsaid(folder, encoder, caplog):
    instant(encoder, output_dir=folder)
    assert "abstained by its threshold of 0." in caplog.text
    for score, label, said in ((0.97, None, "its threshold of 0.97,"), (0.99, "food", "the threshold of 'food'")):
        model = instant(encoder)
        model.set_threshold(0.8, label=label)
        with editing(folder) as live:
            live.set_threshold(score, label=label)
        caplog.clear()
        model.save_pretrained(folder)
        assert said in caplog.text


def test_an_older_copy_does_not_replace_a_retrained_model_and_a_new_one_clears_its_encoders(
    folder, encoder, tmp_path, always_passing
):
    older = load(shutil.copytree(folder, tmp_path / "copy"))
    assert retrain(folder, quality=None, **TRAINING | {"max_steps": 2})["swapped"]
    with pytest.raises(UsageError, match="would lose its retraining"):
        older.save_pretrained(folder)
    assert (folder / "earlier_encoders" / "1").is_dir()
    instant(encoder, folder, output_dir=folder)
    assert not (folder / "earlier_encoders" / "1").exists()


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


def test_training_from_a_folder_keeps_its_thresholds_its_numbers_and_its_ids(encoder, tmp_path, command):
    rows = [row | {"label": len(row["label"])} for row in toy_rows(20)]
    instant(encoder, rows, output_dir=tmp_path, target_precision=0.4, abstain_unfamiliar=True)
    command("memory", "add", tmp_path, "--text", "a drum", "--label", 3)
    with editing(tmp_path) as model:
        model.remove_examples(model.add_examples("a song", 3))
        model.set_threshold(0.9, label=3)
    again = instant(encoder, tmp_path, checks=[{"text": "a band", "label": 3}])
    memory = again.parts.store.memory
    assert again.labels == [3, 4, 5, 7] and again.examples()[-1]["id"] == 62
    assert (memory.threshold.target_precision, memory.abstains_on_unfamiliar, memory.class_thresholds[0]) == (
        0.4,
        True,
        0.9,
    )
    with editing(tmp_path) as model:
        model.add_examples("a piano", "Other")
    assert set(instant(encoder, tmp_path).labels) == {3, 4, 5, 7, "Other"}


def test_a_copy_that_overrules_a_correction_is_named_and_a_machine_s_does_not(folder, command):
    command("memory", "add", folder, "--text", "a drum", "--label", "sport", "--id", "first")
    flags = ("memory", "add", folder, "--text", "a drum", "--label", "food")
    command(*flags, "--source", "machine")
    assert load(folder).predict("a drum")[0].label == "sport"
    assert "The example 'first' has the same text" in command(*flags).err
    with client_of(folder) as client:
        (note,) = client.post("/examples", json={"texts": ["a drum"], "labels": ["weather"]}).json()["notes"]
    assert "was corrected to 'food'" in note


def test_two_models_are_compared_on_the_rows_that_neither_has_seen(made, encoder, tmp_path, command):
    new = instant(encoder, toy_rows(8), quality=None, output_dir=tmp_path / "new", max_steps=30, learning_rate=3e-3)
    old = load(made / "export")
    seen = {row["text"] for row in old.examples()}
    fresh = [row for row in toy_rows(15, 3) if row["text"] not in seen]
    path = write_lines(tmp_path / "rows.jsonl", [*fresh, *checks()[:5]])
    found = json.loads(command("evaluate", tmp_path / "new", path, "--against", made / "export", "--json").out)[
        "comparison"
    ]
    assert (found["rows"], found["new"], found["old"]) == (
        len(fresh),
        *(evaluate_model(one, fresh)["accuracy"] for one in (new, old)),
    )
    differing = [row["text"] for row in fresh if new.predict(row)[0].best_label != old.predict(row)[0].best_label]
    assert [row["text"] for row in found["changed"]] == differing != []
    assert "95% interval" in command("evaluate", tmp_path / "new", path, "--against", made / "export").out


def test_the_paired_interval():
    def rows(both, only_new, only_old, neither):
        answers = ["aa"] * both + ["ab"] * only_new + ["ba"] * only_old + ["bb"] * neither
        return [Answered(None, 1, "", ["a"], [new], [old]) for new, old in answers]

    # The normal approximation of McNemar's table: 0.04 +- 1.96 * sqrt(100 - 40**2 / 1000) / 1000.
    assert compare(OneLabel(), rows(700, 70, 30, 200))["difference_interval"] == pytest.approx(
        [0.0206, 0.0594], abs=0.002
    )
    low, high = compare(OneLabel(), rows(20, 0, 0, 0))["difference_interval"]
    assert high > 0.05 and low == pytest.approx(-high)
    tagged = compare(Tags(), [Answered(None, 1, "", ["a", "b"], ["a"], []), Answered(None, 2, "", [], [], ["b"])])
    assert (tagged["new"], tagged["old"]) == pytest.approx((2 / 3, 0))


def test_a_purged_text_is_kept_out_under_any_id_also_after_a_retraining(folder, encoder):
    with editing(folder) as model:
        model.remove_examples(model.add_examples(SECRET, "music"), purge=True)
    assert retrain(folder)["swapped"]
    rows = [{"text": row["text"], "label": row["label"]} for row in load(folder).examples()]
    with pytest.raises(UsageError, match="bring back the removed examples 0"):
        instant(encoder, [{"text": SECRET, "label": "food"}, *rows], output_dir=folder)
    assert files_with(folder, SECRET) == []
    assert len(instant(encoder, [*rows, {"text": "a new soup", "label": "food"}], output_dir=folder).examples()) > 1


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
