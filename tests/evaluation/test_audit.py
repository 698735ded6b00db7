import torch

from hf_retrieval_cls.evaluation.audit import label_margins, similar_labels


def test_similar_label_names():
    names = ["card_lost", "Lost card", "refund", "refunds", "shipping", "shiping", "tier 1", "tier 2", "in", "on"]
    assert similar_labels(names) == [["card_lost", "Lost card"], ["refund", "refunds"], ["shipping", "shiping"]]


def test_only_the_wrong_labels_have_negative_margins():
    torch.manual_seed(0)
    truth = torch.arange(600) % 4  # more rows than one block
    keys, labels = torch.eye(8)[truth] + 0.1 * torch.randn(600, 8), truth.clone()
    labels[[3, 590]] = (labels[[3, 590]] + 1) % 4
    margins, rivals, neighbors = label_margins(keys, labels, 4)
    assert (margins < 0).nonzero().flatten().tolist() == [3, 590]
    assert torch.equal(rivals[[3, 590]], truth[[3, 590]])
    assert (truth[neighbors] == truth[:, None]).all() and (neighbors != torch.arange(600)[:, None]).all()
