"""One behaviour test over every objective, head, fusion and encoder family."""

from itertools import combinations, product

import pytest
import torch
from transformers import AutoModel

from hf_retrieval_cls import fit, load
from hf_retrieval_cls.options import FUSIONS, HEADS, OBJECTIVES
from hf_retrieval_cls.papers.mixture import mixture_of
from tests.support import (
    FAMILIES,
    TEXTS,
    assert_same_state,
    batch_of,
    filled,
    keys_of,
    new_model,
    new_trainer,
    scores,
    toy_rows,
    trained,
)

# Every two of family, objective, head and fusion meet in some case, which a test below checks.
MEETINGS = [
    (family, {"objective": objective, "head": HEADS[(f + o) % 3], "fusion": FUSIONS[(f + 2 * o) % 5]})
    for (f, family), (o, objective) in product(enumerate(FAMILIES), enumerate(OBJECTIVES))
]
VARIANTS = [
    ("roberta", {"head": head, **flags})
    for head in HEADS
    for flags in (
        {"ranking_form": "hinge", "use_memory_labels": False, "similarity": "dot"},
        {"ranking_form": "pairwise"},
        {"objective": "em-l", "em_form": "textbook"},
        {"objective": "em-l", "likelihood_weight": 0.0},
        {"objective": "static", "static_metric": "tf-idf"},
        {"objective": "static", "static_metric": "encoder"},
        {"reencode_neighbors": True},
    )
]


def test_every_two_choices_meet():
    cases = [(family, flags["objective"], flags["head"], flags["fusion"]) for family, flags in MEETINGS]
    choices = (FAMILIES, OBJECTIVES, HEADS, FUSIONS)
    for first, second in combinations(range(4), 2):
        assert {(case[first], case[second]) for case in cases} == set(product(choices[first], choices[second]))


def should_learn(name, config):
    if name.startswith("query_encoder.") or ".embeddings." in name:
        return False
    # The masked-word matrix is the frozen embedding table.
    return not (name.endswith(("decoder.weight", "vocab_projector.weight")) and config.head == "prompt")


def name_of(value):
    return "-".join(map(str, value.values())) if isinstance(value, dict) else value


@pytest.mark.parametrize(("family", "flags"), MEETINGS + VARIANTS, ids=name_of)
def test_learns_and_reloads(encoders, tmp_path, family, flags):
    model, rows = new_model(encoders(family), **flags), toy_rows()
    trainer = filled(
        model,
        tmp_path,
        rows,
        eval_rows=toy_rows(2, seed=9),
        max_steps=12,
        learning_rate=5e-3,
        per_device_train_batch_size=12,
    )
    batch = batch_of(model, rows)
    before = model.train()(**batch, output_details=True).likelihood_loss
    trainer.train()

    output = model.train()(**batch, add_term=True, output_details=True)
    assert output.likelihood_loss < 0.9 * before
    assert (output.term_loss is not None) == (model.config.objective in ("em-l", "r-l"))
    output.loss.backward()
    reached = {name for name, weight in model.named_parameters() if weight.grad is not None}
    assert reached == {name for name, _ in model.named_parameters() if should_learn(name, model.config)}
    own = {name: weight.grad for name, weight in model.named_parameters() if name in reached and "backbone" not in name}
    assert all(gradient.any() and gradient.isfinite().all() for gradient in own.values())
    assert ("retriever.residual" in own) == (model.config.objective in ("joint", "em-l", "r-l"))

    trainer.save_model(tmp_path / "saved")
    reloaded = AutoModel.from_pretrained(tmp_path / "saved")
    assert type(reloaded).__name__.startswith("Roberta" if family == "roberta" else "Encoder")
    assert reloaded.examples() == model.examples()
    assert torch.equal(scores(reloaded), scores(model))
    torch.testing.assert_close(scores(reloaded, batch_size=1), scores(model), atol=1e-5, rtol=0)


@pytest.mark.parametrize("fusion", ["none", "search"])
def test_the_same_seed_gives_the_same_model(encoders, tmp_path, fusion):
    from hf_retrieval_cls import fit

    def run(seed):
        options = {"encoder": encoders("roberta", dropout=0.1), "head": "cls", "fusion": fusion, "max_steps": 3}
        return fit(toy_rows(), seed=seed, disable_tqdm=True, **options)

    first = run(1)
    assert_same_state(first, run(1))
    assert not torch.equal(scores(first), scores(run(2)))


@pytest.mark.parametrize("head", HEADS)
def test_awkward_sizes(encoder, tmp_path, head):
    rows = [{"text": "soup", "label": "food"}, {"text": "goal", "label": "sport"}, {"text": "a ball", "label": "sport"}]
    model = trained(encoder, tmp_path, rows, head=head, num_neighbors=50)  # and no example of "weather"
    assert all(weight.isfinite().all() for weight in model.parameters())
    prediction = model.explain("some soup")
    assert len(prediction.neighbors) == 3
    assert sum(prediction.scores.values()) == pytest.approx(1)


@pytest.mark.parametrize("head", HEADS)
def test_150_classes(encoder, tmp_path, head):
    labels = ["a" * (1 + index % 15) + "z" * (1 + index // 15) for index in range(150)]
    model = new_model(encoder, labels, head=head)
    new_trainer(model, tmp_path, [{"text": label, "label": label} for label in labels], max_steps=2).train()
    assert scores(model).shape == (5, 150)
    torch.testing.assert_close(scores(model).sum(1), torch.ones(5))


@pytest.mark.parametrize("head", ["cls", "prompt"])
def test_vanilla_does_not_read_the_memory(encoder, tmp_path, head):
    model = trained(encoder, tmp_path, head=head, objective="none")
    before = scores(model)
    model.remove_examples([row["id"] for row in model.examples()])
    assert torch.equal(scores(model), before)
    assert model.explain("soup").neighbors == []


def test_runs_in_bfloat16(encoder, tmp_path):
    model = trained(encoder, tmp_path, head="prompt", fusion="search")
    model.save_pretrained(tmp_path / "saved")
    half = AutoModel.from_pretrained(tmp_path / "saved", dtype=torch.bfloat16)
    assert half.backbone.dtype == torch.bfloat16
    assert torch.equal(keys_of(half), keys_of(model))
    torch.testing.assert_close(scores(half), scores(model), atol=0.1, rtol=0)


@pytest.mark.parametrize("options", [{}, {"head": "prompt", "max_steps": 2}, {"lora": True, "max_steps": 2}])
def test_saving_an_edit_that_was_made_in_bfloat16_leaves_the_folder_its_precision(encoder, tmp_path, options):
    model = fit(toy_rows(), encoder=encoder, disable_tqdm=True, **options or {"quality": "instant"})
    model.save_pretrained(tmp_path)
    before = load(tmp_path).encode(TEXTS)
    half = load(tmp_path, dtype="bfloat16")
    half.add_examples("piano song", "food")
    half.save_pretrained(tmp_path)
    again = load(tmp_path)
    assert again.dtype == torch.float32 and len(again.examples()) == 13 and (again.encode(TEXTS) == before).all()
    # Weights that have really changed are saved as they are.
    for weight in half.backbone.parameters():
        weight.data *= 1 if "lora" in options and weight.shape.count(8) == 0 else 1.5
    half.save_pretrained(tmp_path)
    assert (load(tmp_path).encode(TEXTS) != before).any()


@pytest.mark.parametrize("head", ["prompt", "cls"])
def test_autocast_does_not_round_the_neighbors_votes(encoder, tmp_path, head):
    model = trained(encoder, tmp_path, head=head)
    vectors, neighbors = torch.randn(4, 16), torch.randn(4, 5, 16)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        mixed = mixture_of(model).head_logits(vectors, neighbors)
    assert torch.equal(mixed, mixture_of(model).head_logits(vectors, neighbors))
