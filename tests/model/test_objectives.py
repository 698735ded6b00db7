"""Each equation against values worked out by hand, and the three facts about gradients in docs/method.md."""

from math import log

import pytest
import torch
from pytest import approx
from scipy.stats import kendalltau

from hf_retrieval_cls.papers import objectives
from hf_retrieval_cls.papers.objectives import kendall_tau, likelihood_loss, mixture, torch_space

R, P = torch.tensor([[0.5, 0.3, 0.2]]), torch.tensor([[0.2, 0.9, 0.1]])
ALL = torch.ones(1, 3, dtype=torch.bool)
# r * p is 0.10, 0.27, 0.02, which sum to 0.39.
W = [10 / 39, 27 / 39, 2 / 39]


def gradients(loss, p=P):
    scores, log_p = R.log().requires_grad_(), p.log().requires_grad_()
    value = loss(scores.log_softmax(1), log_p).sum() + 0 * (scores.sum() + log_p.sum())
    return torch.autograd.grad(value, (scores, log_p))


def test_eq1_mixture():
    classes = torch.stack([P, 1 - P], dim=-1)
    assert mixture(R.log(), classes.log()).exp()[0].tolist() == approx([0.39, 0.61])


def test_eq2_likelihood():
    assert likelihood_loss(R.log(), P.log()).item() == approx(-log(0.39))


def test_eq6_posterior():
    assert objectives.posterior(R.log(), P.log())[0].tolist() == approx(W)


def test_eq7_em():
    assert objectives.em_loss(R.log(), P.log()).item() == approx(-(W[0] * log(0.2) + W[1] * log(0.9) + W[2] * log(0.1)))


def test_textbook_em():
    expected = -(W[0] * log(0.10) + W[1] * log(0.27) + W[2] * log(0.02))
    assert objectives.textbook_em_loss(R.log(), P.log()).item() == approx(expected)


def test_eq8_hinge():
    # 0.2 - 0.5 + 0.15 is negative; 0.9 - 0.3 + 0.15 = 0.75; 0.1 - 0.2 + 0.15 = 0.05.
    assert objectives.hinge_loss(R.log(), P.log(), ALL, 0.15).item() == approx(0.8)
    assert objectives.hinge_loss(R.log(), P.log(), torch.tensor([[True, True, False]]), 0.15).item() == approx(0.75)


def test_pairwise():
    # 2 should lead 1 and trails by 0.2; 2 leads 3 by 0.1; 1 leads 3 by 0.3.
    assert objectives.pairwise_loss(R.log(), P.log(), ALL, 0.15).item() == approx((0.35 + 0.05 + 0) / 3)
    assert objectives.pairwise_loss(R.log(), torch.zeros(1, 3), ALL, 0.15).item() == 0


def test_listwise():
    relevant = torch.tensor([[True, False, True], [False, False, False]])
    assert objectives.listwise_loss(R.log().expand(2, 3) + 7, relevant).tolist() == approx([-log(0.5 * 0.2) / 2, 0])


def test_eq10_kendall_tau():
    assert objectives.kendall_tau(R, P).item() == approx(1 / 3)
    assert objectives.kendall_tau(R, P, torch.tensor([[True, True, False]])).item() == -1
    assert objectives.kendall_tau(R[:, :1], P[:, :1]).item() == 0
    r, p = torch.rand(2, 20, 7, generator=torch.Generator().manual_seed(0))
    assert objectives.kendall_tau(r, p).tolist() == approx([kendalltau(a, b)[0] for a, b in zip(r, p, strict=True)])


def test_eq7_reaches_the_retriever_only_through_the_posterior():
    fixed, _ = gradients(lambda r, p: -(objectives.posterior(r, p).detach() * p).sum(1))
    kept, _ = gradients(objectives.em_loss)
    assert not fixed.any()
    assert kept[0, 1] < -0.1  # the most helpful neighbor is pulled up


def test_textbook_em_has_the_gradient_of_joint():
    torch.testing.assert_close(gradients(objectives.textbook_em_loss), gradients(likelihood_loss))


def test_eq8_has_no_gradient_while_all_hinges_are_active():
    def hinge(r, p):
        return objectives.hinge_loss(r, p, ALL, 0.1)

    assert gradients(hinge, torch.tensor([[0.9, 0.8, 0.7]]))[0].abs().max() < 1e-7
    assert gradients(hinge)[0].abs().max() > 0.1


@pytest.mark.parametrize("loss", [objectives.hinge_loss, objectives.pairwise_loss])
def test_ranking_terms_leave_the_gold_probability_alone(loss):
    assert not gradients(lambda r, p: loss(r, p, ALL, 0.1))[1].any()


def test_tau_sees_the_order_of_probabilities_that_round_to_one():
    logits = torch.tensor([[[0.0, 30.0, 0.0], [0.0, 29.0, 0.0], [0.0, 28.0, 0.0]]])
    assert logits.softmax(2)[0, :, 1].tolist() == [1.0] * 3
    odds = torch_space(multi_label=False).gold_log_odds(logits, torch.tensor([1]))
    torch.testing.assert_close(odds, torch.tensor([[30.0, 29.0, 28.0]]) - torch.tensor(2.0).log())
    assert kendall_tau(torch.tensor([[0.5, 0.3, 0.2]]), odds).item() == 1
