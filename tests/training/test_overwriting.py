"""Saving, exporting or training into a folder that holds a live model."""

import shutil

import pytest

from hf_retrieval_cls import UsageError, fit, load, retrain
from tests.support import instant, toy_rows
from tests.training.live_models import SECRET, TRAINING, editing, files_with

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
    with editing(folder := shutil.copytree(made / "torch", tmp_path / "torch")) as model:
        model.relabel(0, "sport")
    with pytest.raises(UsageError, match="lose the edits of the examples 0"):
        fit(toy_rows(8), encoder=tmp_path / "not even loaded", output_dir=folder)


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


def test_training_from_a_folder_keeps_its_thresholds_its_numbers_and_its_ids(encoder, tmp_path, command):
    rows = [row | {"label": len(row["label"])} for row in toy_rows(20)]
    instant(encoder, rows, output_dir=tmp_path, target_precision=0.4, abstain_unfamiliar=True)
    command("memory", "add", tmp_path, "--text", "a drum", "--label", 3)
    with editing(tmp_path) as model:
        model.remove_examples(model.add_examples("a song", 3))
        model.set_threshold(0.9, label=3)
    again = instant(encoder, tmp_path, checks=[{"text": "a band", "label": 3}])
    memory = again._parts.store.memory
    assert again.labels == [3, 4, 5, 7] and again.examples()[-1]["id"] == 62
    assert (memory.threshold.target_precision, memory.abstains_on_unfamiliar, memory.class_thresholds[0]) == (
        0.4,
        True,
        0.9,
    )
    with editing(tmp_path) as model:
        model.add_examples("a piano", "Other")
    assert set(instant(encoder, tmp_path).labels) == {3, 4, 5, 7, "Other"}


def test_a_purged_text_is_kept_out_under_any_id_also_after_a_retraining(folder, encoder):
    with editing(folder) as model:
        model.remove_examples(model.add_examples(SECRET, "music"), purge=True)
    assert retrain(folder, num_neighbors=4)["swapped"]
    rows = [{"text": row["text"], "label": row["label"]} for row in load(folder).examples()]
    with pytest.raises(UsageError, match="bring back the removed examples 0"):
        instant(encoder, [{"text": SECRET, "label": "food"}, *rows], output_dir=folder)
    assert files_with(folder, SECRET) == []
    assert len(instant(encoder, [*rows, {"text": "a new soup", "label": "food"}], output_dir=folder).examples()) > 1
