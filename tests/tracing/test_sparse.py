"""A sparse gradient is the same gradient."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import framework
from tests.tracing.case import assert_same_gradients, eager_gradients

pytestmark = pytest.mark.filterwarnings("ignore")

IDS = torch.tensor([[1, 4, 4], [0, 2, 5]])
LINKS = torch.eye(6).roll(1, 0) + torch.eye(6)
COO, CSR = LINKS.to_sparse(), LINKS.to_sparse_csr()
READS = {
    "embedding": lambda w: F.embedding(IDS, w, sparse=True),
    "embedding with padding": lambda w: F.embedding(IDS, w, padding_idx=0, sparse=True),
    "bag": lambda w: F.embedding_bag(IDS, w, sparse=True),
    "weighted bag": lambda w: F.embedding_bag(IDS, w, mode="sum", sparse=True, per_sample_weights=IDS * 0.5),
    "bag with offsets": lambda w: F.embedding_bag(IDS.flatten(), w, torch.tensor([0, 2]), sparse=True),
    "gather": lambda w: torch.gather(w, 0, IDS, sparse_grad=True),
    "two sparse reads": lambda w: F.embedding(IDS, w, sparse=True).sum(1) + F.embedding_bag(IDS, w, sparse=True),
    "tied to a dense read": lambda w: F.embedding_bag(IDS, w, sparse=True) @ w.t(),
    "sparse.mm": lambda w: torch.sparse.mm(COO, w),
    "coo product": lambda w: COO @ w,
    "csr product": lambda w: CSR @ w,
}
NOT_REPLAYED = {
    "to_sparse": lambda w: w.to_sparse().to_dense(),
    "learnt values": lambda w: torch.sparse.mm(torch.sparse_coo_tensor(IDS, w[0], (6, 6)), w),
    "sparse.sum": lambda w: torch.sparse.sum(torch.sparse_coo_tensor(IDS, w[0], (6, 6)).coalesce()),
}


def table():
    torch.manual_seed(0)
    return nn.Embedding(6, 3)


@pytest.mark.parametrize("name", READS)
def test_it_is_healthy_and_replays_to_eager_pytorchs(name):
    net = table()

    def step():
        return READS[name](net.weight).square().mean()

    program = framework.capture(net, step, torch.optim.SGD(net.parameters()))
    report = framework.diagnose(program)
    assert not report.diagnostics and not report.skipped, str(report)
    assert_same_gradients(program, *eager_gradients(net, step))


@pytest.mark.parametrize("name", NOT_REPLAYED)
def test_sparse_activations_raise_no_alarm(name):
    net = table()
    report = framework.diagnose(framework.capture(net, lambda: NOT_REPLAYED[name](net.weight).square().mean()))
    assert not report.findings and report.parameters["weight"].gradient, str(report)


def test_a_whole_step_of_sparse_adam():
    net = nn.EmbeddingBag(6, 3, sparse=True)
    optimizer, before = torch.optim.SparseAdam(net.parameters()), net.weight.detach().clone()

    def step():
        optimizer.zero_grad()
        net(IDS).square().mean().backward()
        optimizer.step()

    report = framework.diagnose(framework.capture(net, step, optimizer))
    assert not report.diagnostics and not report.skipped and torch.equal(net.weight, before)
