import copy
import random

import pytest
import torch
from transformers import AutoModel

from hf_retrieval_cls import UsageError
from hf_retrieval_cls.papers.corpus import Searcher, signatures
from hf_retrieval_cls.training.callbacks import StepEvents
from tests.support import FILLERS, batch_of, filled, keys_of, new_model, new_trainer, scores, toy_rows


def test_an_architecture_update_touches_no_weight_and_no_gradient(encoder, tmp_path):
    model = new_model(encoder, fusion="search")
    trainer = filled(model, tmp_path, eval_rows=toy_rows(2, seed=9))
    search = trainer.pop_callback(StepEvents).search
    model.train()(**batch_of(model, toy_rows())).loss.backward()
    model.retriever.residual.grad = None

    def snapshot():
        return copy.deepcopy({name: (weight.data, weight.grad) for name, weight in model.named_parameters()})

    before, alpha, keys = snapshot(), model.fusion.alpha.tensor.clone(), keys_of(model)
    search.step(0)
    torch.testing.assert_close(snapshot(), before, atol=0, rtol=0)
    assert torch.equal(keys_of(model), keys)
    assert (model.fusion.alpha.tensor - alpha).abs().max() > 0.01


def test_each_level_learns_from_its_own_rows_only(encoder, tmp_path):
    def run(validation_seed, **settings):
        model = new_model(encoder, fusion="search")
        new_trainer(model, tmp_path, eval_rows=toy_rows(2, seed=validation_seed), **settings).train()
        return model

    first, second = (run(seed, architecture_learning_rate=0.0) for seed in (8, 9))
    assert not first.fusion.alpha.tensor.any()
    torch.testing.assert_close(dict(first.named_parameters()), dict(second.named_parameters()), atol=0, rtol=0)
    assert not torch.equal(run(8).fusion.alpha.tensor, run(9).fusion.alpha.tensor)


def test_the_search_picks_fusion_where_only_the_neighbors_hold_the_answer(encoder, tmp_path):
    generator = random.Random(0)
    texts = list(dict.fromkeys(" ".join(generator.sample(FILLERS, 4)) for _ in range(330)))[:300]
    rows = [{"text": text, "label": generator.choice(["food", "sport"])} for text in texts]
    answers = dict(zip(signatures(texts).tolist(), (row["label"] == "food" for row in rows), strict=True))

    class Oracle(Searcher):
        """Labels are coin flips, and a text's neighbors are all row 0 or all row 1, as its coin fell."""

        def nearest(self, queries, k, banned):
            return torch.tensor([[int(answers[own])] * k for own in banned[:, 0].tolist()]).numpy()

    def run(fusion):
        model = new_model(encoder, ["food", "sport"], head="cls", objective="none", fusion=fusion, fusion_scale=3.0)
        if fusion != "none":
            model.set_corpus(["soup bread", "ball goal"])
            model.corpus.use_searcher(Oracle(model.corpus.searcher().arrays))
        trainer = new_trainer(model, tmp_path, rows[:100], rows[100:200], max_steps=60, per_device_train_batch_size=16)
        trainer.train()
        return model, trainer.evaluate(rows[200:])["eval_accuracy"]

    model, accuracy = run("search")
    choices = list(model.config.fusion_architecture.values())
    assert choices.count("none") < len(choices) / 2
    assert accuracy > 0.9 and run("none")[1] < 0.7


def test_without_evaluation_rows_the_search_splits_the_data_and_says_so(encoder, tmp_path, caplog):
    model = new_model(encoder, fusion="search", fusion_candidates=["none", "reranker"])
    trainer = new_trainer(model, tmp_path, toy_rows(5))
    assert "3 of the 15 training rows are held out for the architecture search" in caplog.text
    assert len(trainer.train_dataset) == 12
    trainer.train()
    assert [row["text"] for row in model.examples()] == [row["text"] for row in toy_rows(5)]

    trainer.save_model()
    reloaded = AutoModel.from_pretrained(tmp_path)
    assert set(reloaded.config.fusion_architecture) == {"0.key", "0.value", "1.key", "1.value"}
    assert set(reloaded.config.fusion_architecture.values()) <= {"none", "reranker"}
    # Only the winners run, so how far they won by changes nothing.
    reloaded.fusion.alpha.tensor = reloaded.fusion.alpha.tensor * 50
    assert torch.equal(scores(reloaded), scores(model))


def test_data_too_small_to_split(encoder, tmp_path):
    with pytest.raises(UsageError, match="too small to split"):
        new_trainer(new_model(encoder, fusion="search"), tmp_path, toy_rows(2))
