"""The cost of `Rank` on a device: model calls, dispatched operations and host transfers."""

import numpy as np
import pytest
import torch
from torch import nn

from explainers import Classifier, Rank, Task, explain
from explainers.inputs.sample import Sample
from explainers.runner import Runner
from explainers.targets import ClassTarget, Versus
from point_geometry import Cloud
from tests.pointlens.test_device_path import SYNC_OPERATIONS, OperationCounter, TransferCounter

CLOUDS = np.random.default_rng(0).normal(size=(32, 100, 3)).astype(np.float32)
SAMPLES = [Sample("cloud", Cloud.from_arrays(points)) for points in CLOUDS]


class CountingNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.call_count = nn.Linear(3, 8), 0

    def forward(self, points):
        self.call_count += 1
        return self.layer(points).amax(1)


def test_calls_per_shape():
    classifier = Classifier(CountingNet(), "BN3", batch_size=4096)
    runner = Runner(classifier, {"rank": Rank(budget=400)})
    runner(SAMPLES[:1])  # probes the model
    classifier.model.call_count = 0
    heatmaps = [shape.heatmaps[0] for shape in runner(SAMPLES)]
    assert {(heatmap.evaluations, len(heatmap.curves)) for heatmap in heatmaps} == {(399, 2)}
    assert 45 <= classifier.model.call_count <= 5 * len(CLOUDS)


def count_costs(classifier, target, shape_count):
    task = Task.from_samples(classifier, SAMPLES[:shape_count], [target] * shape_count, "0")
    classifier.model.call_count = 0
    with classifier.session(), OperationCounter() as operations, TransferCounter() as transfers:
        Rank(budget=400).attribute(task)
    sync_count = sum(operations.counts[name] for name in SYNC_OPERATIONS) + transfers.count
    return classifier.model.call_count, operations.counts.total(), sync_count


@pytest.mark.usefixtures("no_kernels")
@pytest.mark.parametrize("target", [ClassTarget(0), Versus(0, 1)], ids=["class", "versus"])
def test_costs_independent_of_batch_size(target):
    classifier = Classifier(CountingNet(), "BN3", batch_size=4096)
    _, small, large = (count_costs(classifier, target, count) for count in (2, 4, 32))
    assert large == small
    call_count, operation_count, sync_count = large
    assert 45 <= call_count <= 46 and 500 < operation_count < 4000 and sync_count <= 25


def test_default_budget_independent_of_batch():
    def model(points):  # the score is pure noise on the clouds that are flat along z
        noise = (1e4 * points.double().sum((1, 2))).sin().float()
        logit = torch.where(points[..., 2].std(1) < 0.02, noise, points[..., 0].mean(1))
        return torch.stack([logit, -logit], 1)

    clouds = CLOUDS[:2] * np.float32([[[1, 1, 0.001]], [[1, 1, 1]]])
    alone, together = (
        [shape.heatmaps[0] for shape in explain(classifier, clouds, protocols=()).shapes]
        for classifier in (Classifier(model, "BN3"), Classifier(model, "BN3", batch_size=4096))
    )
    assert [heatmap.evaluations for heatmap in together] == [960, 400]
    for expected, actual in zip(alone, together, strict=True):
        np.testing.assert_allclose(actual.saliency, expected.saliency, atol=0.02)
        assert actual.reliability == pytest.approx(expected.reliability, abs=0.01)
