import pytest
from huggingface_hub import ModelCard
from transformers import AutoModel

from hf_retrieval_cls import fit
from tests.support import toy_rows, write_lines


def test_the_card_describes_the_model_and_its_snippet_runs(encoder, tmp_path, capsys):
    validation = write_lines(tmp_path / "validation.jsonl", toy_rows(5, seed=9))
    model = fit(
        toy_rows(), encoder=encoder, fusion="search", eval_file=validation, max_steps=2, output_dir=tmp_path / "m"
    )
    card = ModelCard.load(tmp_path / "m" / "README.md")
    assert card.data.library_name == "transformers" and card.data.base_model is None
    assert {result.metric_type for result in card.data.eval_results} == {"accuracy", "macro_f1", "ece"}
    for part in (
        "memory of 12 labelled examples",
        "| food | 4 |",
        "| fusion | search |",
        "## Limits",
        "transformers 5.20 or later",
        "Wu et al.",
    ):
        assert part in card.text
    assert not any(row["text"] in card.text for row in toy_rows())

    exec(card.text.split("```python")[1].split("```")[0], {})
    assert model.explain("Your text").neighbors[0].text in capsys.readouterr().out

    model.remove_examples([0])
    model.save_pretrained(tmp_path / "m")
    card = ModelCard.load(tmp_path / "m" / "README.md")
    assert not card.data.eval_results and "has been edited since" in card.text
    model.undo()
    model.save_pretrained(tmp_path / "m")
    assert ModelCard.load(tmp_path / "m" / "README.md").data.eval_results


def test_labels_stay_text(model, tmp_path):
    model.rename_class("food", "<img src=x> | [a](http://b.c) `d`")
    model.save_pretrained(tmp_path / "m")
    assert r"| &lt;img src=x&gt; \| \[a\](http\://b.c) \`d\` | 4 |" in (tmp_path / "m" / "README.md").read_text()


def test_control_characters_are_escaped(model, tmp_path):
    model.rename_class("food", "a\x1b[31m\x9bb")
    model.save_pretrained(tmp_path / "m\x1b")
    card = (tmp_path / "m\x1b" / "README.md").read_text()
    assert r"| a\\x1b\[31m\\x9bb | 4 |" in card and "\x1b" not in card and "\x9b" not in card


@pytest.mark.parametrize("edit", [lambda card: "Mine", lambda card: card + "Mine"])
def test_a_card_that_the_user_edited_is_kept(saved, edit):
    card = edit((saved / "README.md").read_text())
    (saved / "README.md").write_text(card)
    AutoModel.from_pretrained(saved).save_pretrained(saved)
    assert (saved / "README.md").read_text() == card


@pytest.mark.parametrize("steps", [0, 1])
def test_the_settings_are_only_what_was_done(encoder, tmp_path, steps):
    fit(toy_rows(), encoder=encoder, max_steps=steps, output_dir=tmp_path)
    card = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert f"| steps | {steps} |" in card
    assert {f"| {name} |" in card for name in ("objective", "ranking_form", "learning rate", "head")} == {bool(steps)}


@pytest.mark.parametrize("given", [{}, {"likelihood_weight": 0.0, "term_interval": 2}])
def test_the_card_has_the_loss_s_settings_where_they_are_not_the_plain_ones(encoder, tmp_path, given):
    fit(toy_rows(), encoder=encoder, objective="em-l", max_steps=1, output_dir=tmp_path, **given)
    card = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert {line in card for line in ("| likelihood_weight | 0.0 |", "| term_interval | 2 |")} == {bool(given)}
    assert "term_weight" not in card
