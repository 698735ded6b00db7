import pytest
import torch

from hf_retrieval_cls.encoding.shortcuts import plan_packing
from tests.support import FAMILIES, batch_of, toy_rows, trained


@pytest.mark.parametrize("fusion", ["none", "reranker"])
@pytest.mark.parametrize("family", FAMILIES)
def test_packing_changes_no_output_and_no_gradient(encoders, tmp_path, monkeypatch, family, fusion):
    model = trained(encoders(family), tmp_path, toy_rows(pairs=True), steps=1, fusion=fusion)
    rows = [
        row | {"text": row["text"] * (1 + 4 * (index == 2))} for index, row in enumerate(toy_rows(8, 3, pairs=True))
    ]
    batch = batch_of(model, rows)
    packing = plan_packing(model.backbone.base_model, batch["attention_mask"])
    assert (packing is None) == (family == "modernbert")

    def run():
        model.train().zero_grad()
        output = model(**batch, add_term=True)
        output.loss.backward()
        return output.logits, {
            name: weight.grad.clone() for name, weight in model.named_parameters() if weight.grad is not None
        }

    packed = run()
    monkeypatch.setattr("hf_retrieval_cls.encoding.shortcuts.plan_packing", lambda *_: None)
    torch.testing.assert_close(packed, run(), atol=5e-5, rtol=1e-4)
