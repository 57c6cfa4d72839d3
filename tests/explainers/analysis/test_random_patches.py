import numpy as np
import pytest
import torch

from explainers import Explainer, Random, Task, explain
from explainers.analysis.random_patches import sample_control_subsets
from tests.explainers.analysis.synthetic import (
    DistanceMap,
    explain_rods,
    make_classifier,
    make_rods,
)

NOISE = type("Noise", (Random,), {"role": "method"})()


def classify_by_density(points):
    """Class 0 depends on the fraction of points near either end of the x axis."""
    evidence = (points[..., 0].abs() > 0.7).float().mean(1)
    return torch.stack([12 * evidence - 2, 0 * evidence, 0 * evidence], 1)


class EndsMap(Explainer):
    def attribute(self, task):
        return task.points[..., 0].abs()


def explain_cubes(method, count, **options):
    points = np.random.default_rng(0).uniform(-1, 1, (count, 256, 3)).astype(np.float32)
    classifier = make_classifier(classify_by_density)
    shapes = explain(classifier, points, method, 0, **{"protocols": ["dropping"]} | options).shapes
    return [shape.heatmaps[0] for shape in shapes]


def test_true_map_passes():
    assert all(heatmap.relied_on for heatmap in explain_cubes(EndsMap(), 5))


def test_random_maps_rarely_pass():
    assert sum(heatmap.relied_on for heatmap in explain_cubes(NOISE, 100)) <= 5


def test_small_region_passes():
    true, wrong = (
        explain_rods(method=method, data=(make_rods()[0][:5], None)).shapes
        for method in (DistanceMap(), DistanceMap((0, -1, 0)))
    )
    assert all(shape.heatmaps[0].relied_on for shape in true)
    assert true[0].heatmaps[0].patch_test["fraction"] == 0.05
    assert not any(shape.heatmaps[0].relied_on for shape in wrong)


def test_control_is_exact(monkeypatch):
    """Approximate scores only select the field, so scaling them changes nothing."""
    (expected,), score_subsets = explain_cubes(EndsMap(), 1), Task.score_subsets

    def score_with_error(task, masks, rough=False):
        return score_subsets(task, masks) * (0.5 if rough else 1)

    def score_all_controls(task, *arguments):
        return task.score_subsets(sample_control_subsets(task, *arguments)).numpy()

    monkeypatch.setattr(Task, "score_subsets", score_with_error)
    assert explain_cubes(EndsMap(), 1)[0].patch_test == expected.patch_test
    monkeypatch.setattr("explainers.heatmaps.score_best_control", score_all_controls)
    assert explain_cubes(EndsMap(), 1)[0].patch_test == pytest.approx(expected.patch_test)


def test_untested_maps():
    assert explain_cubes("height", 1)[0].patch_test is None
    assert explain_cubes(EndsMap(), 1, protocols=())[0].patch_test is None
