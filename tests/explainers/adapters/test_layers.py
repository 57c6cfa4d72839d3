"""Grad-CAM and FBI assign each row of a layer to the right point, or refuse the layer."""

import pytest
import torch
from scipy.stats import spearmanr
from torch import nn

from explainers import Classifier, explain
from pointlens import PointLensError

POINTS = torch.randn(200, 3, generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    def __init__(self, reorder=lambda x: x, width=24):
        super().__init__()
        torch.manual_seed(0)
        self.mlp = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, width), nn.ReLU())
        self.head, self.reorder = nn.Linear(width, 3), reorder

    def forward(self, x):
        return self.head(self.mlp(self.reorder(x)).amax(1))


class SetAbstraction(Net):
    def forward(self, x, pos, batch):
        return self.mlp(pos[::2]), pos[::2], batch[::2]


class Geometric(nn.Module):
    def __init__(self):
        super().__init__()
        self.stage = SetAbstraction()

    def forward(self, pos, batch):
        x, _, batch = self.stage(None, pos, batch)
        return self.stage.head(torch.stack([x[batch == i].amax(0) for i in batch.unique()]))


class TokenNet(Net):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ReLU()

    def forward(self, x):
        tokens = self.mlp(x[:, ::2])
        return self.head(self.blocks(torch.cat([0 * tokens[:, :1], tokens], 1)).amax(1))


def correlate(model, expected, method="gradcam"):
    maps = (explain(m, POINTS, method, 0, protocols=()).saliency[0] for m in (model, expected))
    return spearmanr(*maps)[0]


@pytest.mark.parametrize(
    "reorder",
    [
        lambda x: x.gather(1, x[..., :1].argsort(1).expand_as(x)),
        lambda x: x[:, torch.randperm(x.shape[1])],
    ],
    ids=["sorted", "shuffled"],
)
def test_reordered_points(reorder):
    assert correlate(Net(reorder), Net()) > 0.999


def test_as_many_channels_as_points():
    class Square(Net):
        def __init__(self):
            super().__init__(width=200)
            self.last = nn.Identity()

        def forward(self, x):
            return self.head(nn.functional.max_pool1d(self.last(self.mlp(x).mT), 200).squeeze(2))

    assert correlate(Square(), Net(width=200)) > 0.999


@pytest.mark.parametrize("model", [Classifier(Geometric(), "pos_batch"), TokenNet()])
def test_subsampled_layers(model):
    import torch_geometric  # noqa: F401

    assert correlate(model, Net(), "fbi") > 0.8


def test_unmatched_rows_refused():
    model = Net(lambda x: (3 * x + 9).gather(1, x[..., :1].argsort(1).expand_as(x)))
    with pytest.raises(PointLensError, match="rows of layer mlp cannot be matched"):
        explain(model, POINTS, "gradcam")
