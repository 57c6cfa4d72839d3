import numpy as np
import pytest
import torch
from captum.influence import TracInCPFast
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from explainers import Value, Versus
from explainers.diagnostics import influence
from explainers.diagnostics.influence import find_influential_samples, find_mislabelled_samples
from pointlens.utils.errors import PointLensError
from tests.explainers.diagnostics.models import HeightModel, make_cloud

CLOUDS = torch.randn(20, 32, 3, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(20) % 4


class SmallNet(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.head, self.points = nn.Linear(8, 4, bias=False), nn.Linear(3, 8)

    def forward(self, points):
        return self.head(self.points(points).amax(1))


def test_matches_captum(monkeypatch):
    monkeypatch.setattr(influence, "CHUNK_SIZE", 7)
    model, dataset = SmallNet(), TensorDataset(CLOUDS, LABELS)
    loss = nn.CrossEntropyLoss(reduction="sum")
    tracin = TracInCPFast(
        model, model.head, dataset, ["unused"], lambda *_: 1.0, loss, batch_size=20
    )
    products = tracin.influence((CLOUDS, LABELS))
    # Captum omits the bias, whose gradient adds the product of the residuals.
    residuals = nn.functional.one_hot(LABELS) - model(CLOUDS).softmax(1).detach()
    products += residuals @ residuals.T
    expected = products / torch.outer(products.diag(), products.diag()).sqrt()
    for train in (CLOUDS, LABELS), (DataLoader(dataset, 6), None):
        scores = find_influential_samples(model, CLOUDS[:3], *train, target=LABELS[:3])
        np.testing.assert_allclose(scores, expected[:3], atol=1e-5)
    assert not model.head._forward_pre_hooks


def test_versus_is_antisymmetric():
    targets = [Versus(0, 1), Versus(1, 0)]
    first, second = find_influential_samples(SmallNet(), CLOUDS[[0, 0]], CLOUDS, LABELS, targets)
    np.testing.assert_allclose(first, -second, atol=1e-6)
    assert (first[LABELS == 0] > 0).all() and (first[LABELS == 1] < 0).all()


def test_function_and_wrong_labels():
    clouds = [make_cloud(seed, spike=seed < 4) for seed in range(8)]
    labels = [1, 1, 1, 0, 0, 0, 0, 0]
    scores = find_influential_samples(HeightModel().forward, make_cloud(9), clouds, labels)[0]
    assert scores[:3].min() > 0.99 and scores.argmin() == 3
    log_odds = find_mislabelled_samples(HeightModel(), clouds, labels)
    assert np.flatnonzero(log_odds > 0).tolist() == [3]


@pytest.mark.parametrize(
    ("labels", "target", "cause"),
    [
        (LABELS[:5], None, "Expected 20 train_labels"),
        (LABELS + 1, None, "No class 4"),
        (LABELS, Value(0), "needs a class"),
    ],
)
def test_invalid_input(labels, target, cause):
    with pytest.raises(PointLensError, match=cause):
        find_influential_samples(SmallNet(), CLOUDS[0], CLOUDS, labels, target)
