import numpy as np
import pytest
import torch
from torch import nn

from datamodules import GeneratedShapes
from explainers import Classifier, ModelCard, Rank, Region, explain
from explainers.checks.localisation import compute_auroc
from tests.explainers.methods.toy_models import (
    BUMPS,
    HORN,
    NOSE,
    BumpNet,
    ConstantNet,
    assert_localizes_nose,
    ball,
    saliency,
)

BALL = ball(600).astype(np.float32)
SPOT = np.argsort(-BALL @ np.float32([0.6, -0.48, 0.64]))[:16]


def create_detector(evidence):
    """Class 0 if any point shows `evidence`. It has no layers and no gradient."""

    def model(points):
        result = evidence(points).float().amax(1)
        return torch.stack([6 * result - 3, 0 * result], 1)

    return Classifier(model, "BN3")


def compute_heatmap(model, points=BUMPS, **options):
    return explain(model, points, target=0, **{"protocols": ()} | options).shapes[0].heatmaps[0]


@pytest.mark.parametrize("gradcam", [True, False])
def test_rank_localization(gradcam):
    assert_localizes_nose(Rank(budget=200, gradcam=gradcam))


def test_rank_small_blob():
    points = GeneratedShapes(test_size=1).split("test").points[3].copy()  # a chair
    points[:16] = points[500] + np.random.default_rng(0).normal(0, 0.01, (16, 3))

    def model(cloud):
        present = torch.isin(cloud[..., 0], torch.tensor(points[:16, 0])).sum(1).clamp(max=10)
        return torch.stack([0.8 * present - 4, 2 * cloud[..., 2].mean(1)], 1)

    assert (compute_heatmap(Classifier(model, "BN3"), points).order[:16] < 16).mean() >= 0.8


def test_rank_redundant_parts():
    values = saliency("rank", create_detector(lambda points: points[..., :2].amax(2) > 1.3))
    tips = BUMPS[:, :2].max(1) > 1.3
    for bump in NOSE, HORN:
        assert values[bump & tips].mean() > np.quantile(values[~(NOSE | HORN)], 0.95)


def test_rank_large_part():
    def model(points):
        upper = (points[..., 2] > 0.3).sum(1) / 200
        return torch.stack([4 * upper - 2, 0 * upper], 1)

    assert compute_auroc(saliency("rank", Classifier(model, "BN3"), BALL), BALL[:, 2] > 0.3) > 0.97


def test_rank_colour_patch():
    colours = np.full((len(BALL), 3), 120.0)
    colours[SPOT] = 250, 20, 20
    model = create_detector(lambda points: points[..., 3] > 0.9)
    model = model.replace(card=ModelCard(num_points=600, channels=("colour",)))
    shape = explain(model, np.hstack([BALL, colours]), target=0, protocols=()).shapes[0]
    assert np.isin(shape.heatmaps[0].order[:16], SPOT).mean() >= 0.8
    assert shape.channels["colour"] == pytest.approx({"shuffled": 0.95, "zeroed": 0.05}, abs=0.01)


def test_rank_rotated_normals():
    normals = BALL.copy()
    normals[SPOT] *= -1
    model = create_detector(lambda points: (points[..., :3] * points[..., 3:]).sum(2) < -0.8)
    model = model.replace(card=ModelCard(None, 600, "y", ("normal",)))
    result = compute_heatmap(model, np.hstack([BALL, normals]), up="z")
    assert np.isin(result.order[:16], SPOT).mean() >= 0.8


class ContextSegmenter(nn.Module):
    """A point is class 1 if the scene holds anything above 2 m at x > 3 m."""

    def forward(self, points):
        sign = ((points[..., 2] > 2) & (points[..., 0] > 3)).any(1, keepdim=True)
        logit = (6 * sign - 3) + 0 * points[..., 0]
        return torch.stack([0 * logit, logit], 2)


def room():
    """A floor, and two lamps of which only the last decides."""
    rng = np.random.default_rng(0)
    floor = rng.uniform(0, 4, (460, 3)) * [1, 1, 0]
    lamps = rng.normal(0, 0.05, (40, 3)) + np.repeat([[0.5, 2, 2.5], [3.5, 2, 2.5]], 20, 0)
    return np.concatenate([floor, lamps])


def test_rank_segmenter_context():
    points = room()
    mask = np.linalg.norm(points - [2, 2, 0], axis=1) < 0.5
    result = explain(Classifier(ContextSegmenter(), "BN3"), points, target=Region(mask), up="z")
    values, shape = result.saliency[0].numpy(), result.shapes[0]
    assert shape.target == 1 and not values[mask].any()
    assert (np.argsort(-values)[:20] >= 480).mean() >= 0.9
    assert shape.heatmaps[0].curves["dropping"].deletion[2] < 0.1


def test_rank_large_cloud():
    points = ball(3000).astype(np.float32)
    model = create_detector(lambda cloud: cloud[..., 0] > 0.95)
    assert compute_auroc(saliency(Rank(budget=200), model, points), points[:, 0] > 0.95) > 0.97


def test_reliability_and_scale():
    result = compute_heatmap(BumpNet(), protocols=["dropping"])
    assert result.reliability > 0.8 and 0.4 < result.scale < 0.9
    assert result.relied_on and not (result.faint or result.unreliable)


def test_faint_map():
    result = compute_heatmap(
        Classifier(lambda points: 1e-3 * BumpNet()(points), "BN3"), protocols=["dropping"]
    )
    assert result.faint and 0 < result.scale < 0.002 and not result.relied_on


def test_low_score_not_faint():
    model = Classifier(lambda points: BumpNet()(points) - torch.tensor([30.0, 0]), "BN3")
    assert not compute_heatmap(model).faint


@pytest.mark.parametrize("seed", range(3))
def test_noise_unreliable(seed):
    def noise(points):
        value = (1e4 * points.double().sum((1, 2))).sin().float()
        return torch.stack([value, -value], 1)

    assert compute_heatmap(Classifier(noise, "BN3"), seed=seed).unreliable


def test_constant_model():
    assert compute_heatmap(ConstantNet()).constant


def test_larger_budget_more_stable():
    def model(points):  # a smooth dependence on position, under noise
        noise = (1e4 * points.double().sum((1, 2))).sin().float()
        logit = 4 * points[..., 0].mean(1) + 3 * noise
        return torch.stack([logit, -logit], 1) / 4

    classifier, agreements, reliabilities = Classifier(model, "BN3"), [], []
    for budget in 200, 1600:
        heatmaps = [
            compute_heatmap(classifier, BALL[::5], method=Rank(budget), seed=seed)
            for seed in range(3)
        ]
        correlations = np.corrcoef([heatmap.saliency for heatmap in heatmaps])
        agreements.append(correlations[np.triu_indices(3, 1)].mean())
        reliabilities.append(np.mean([heatmap.reliability for heatmap in heatmaps]))
    assert agreements[1] > agreements[0] + 0.1
    assert reliabilities == pytest.approx(agreements, abs=0.2)
