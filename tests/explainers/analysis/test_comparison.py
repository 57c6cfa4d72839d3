from dataclasses import replace

import numpy as np
import pytest

from explainers.analysis.comparison import compare_classes, match_maps
from saliency_reports.text.finding_text import describe_comparison
from tests.saliency_reports.synthetic import CLASSES, make_explained_shape


def make_pair(seed, label=0, noise=0.0, reliability=0.9):
    """Two maps of one shape, of which the second has Gaussian noise added."""
    shape = make_explained_shape(f"{label}_{seed}", label, gaps={"rank": 0.5}, seed=seed, count=256)
    first = replace(shape.heatmaps[0], reliability=reliability)
    noisy = first.saliency + np.random.default_rng(seed).normal(0, noise, 256)
    maps = first, replace(first, saliency=noisy)
    return match_maps(*(replace(shape, heatmaps=[heatmap]) for heatmap in maps))


def test_pairs_same_method():
    first, second, third = (
        make_explained_shape(gaps=dict.fromkeys(methods, 0.5))
        for methods in (["rank", "zheng"], ["zheng"], ["rank"])
    )
    assert [heatmap.method for heatmap in match_maps(first, second).maps] == ["zheng"] * 2
    assert match_maps(second, third) is None


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (0.02, 0), (1, 5e6)])
def test_pairs_same_input(scale, offset):
    def make_shape(seed):
        shape = make_explained_shape(seed=seed)
        cloud = replace(shape.subject.cloud, positions=shape.points.astype(float) * scale + offset)
        return replace(shape, subject=replace(shape.subject, cloud=cloud))

    assert match_maps(make_shape(0), make_shape(0)).agreement == pytest.approx(1)
    assert match_maps(make_shape(0), make_shape(1)) is None


def test_difference_exceeds_noise_floor():
    pairs = [make_pair(seed, 0, 0.6) for seed in range(5)]
    pairs += [make_pair(seed, 1, 0.15, reliability=0.8) for seed in range(5)]
    pairs += [make_pair(seed, 2, 5, reliability=0.1) for seed in range(5)]
    rows = compare_classes(reversed(pairs), CLASSES)
    assert [(row["class"], row["differs"]) for row in rows] == [
        ("chair", True),
        ("table", False),
        ("lamp", False),
    ]
    assert rows[1]["noise_floor"] == pytest.approx(0.8)
    assert (rows[2]["unreliable"], rows[2]["examples"]) == (5, [])
    text = describe_comparison(rows)
    assert "Significantly lower: ‘chair’" in text and "Excluded: 5 shapes" in text


@pytest.mark.parametrize(
    ("count", "reliability", "expected"),
    [(3, 0.9, "the 4 shapes that a test needs"), (5, None, "no difference is tested")],
)
def test_untestable_difference(count, reliability, expected):
    rows = compare_classes([make_pair(seed, 0, 5, reliability) for seed in range(count)], CLASSES)
    assert not rows[0]["differs"] and expected in describe_comparison(rows)
