import json
import weakref

import numpy as np
import pytest

from explainers.metrics.statistics import estimate_mean, rank_methods, summarise
from tests.saliency_reports.synthetic import CLASSES, make_curves, make_explained_shape


def get_scores(statistics, method="rank"):
    return statistics["methods"][method]["protocols"]["smoothing"]


def test_class_balanced_mean():
    shapes = [make_explained_shape(label=0, gaps={"rank": gap}) for gap in (0.1, 0.2, 0.3)]
    shapes.append(make_explained_shape(label=1, gaps={"rank": 0.8}))
    shapes.append(make_explained_shape(label=2, predicted=0, gaps={"rank": -0.9}))
    statistics = summarise(shapes, CLASSES)
    scores = get_scores(statistics)
    assert (statistics["shapes"], statistics["counted"]) == (5, 4)
    assert statistics["left_out"] == {"misclassified": 1}
    assert scores["gap"]["mean"] == pytest.approx(0.5)
    assert [(c["name"], c["shapes"]) for c in scores["classes"]] == [("chair", 3), ("table", 1)]
    assert [c["gap"] for c in scores["classes"]] == pytest.approx([0.2, 0.8])
    assert scores["curves"]["insertion"] == pytest.approx(make_curves(0.5)["smoothing"].insertion)
    assert scores["gap_over_random"] is None
    assert statistics["methods"]["rank"]["shapes"] == 5
    assert statistics["methods"]["rank"]["evaluations"] == 40


def test_unlabelled_shape_class():
    statistics = summarise([make_explained_shape(label=None, predicted=2)], CLASSES)
    assert [c["name"] for c in get_scores(statistics)["classes"]] == ["lamp"]
    assert get_scores(statistics)["gap"] == {"mean": pytest.approx(0.6), "low": None, "high": None}


def test_paired_difference():
    shapes = [
        make_explained_shape(label=index % 3, gaps={"random": base, "rank": base + 0.1})
        for index, base in enumerate(np.linspace(-0.6, 0.6, 9))
    ]
    statistics = summarise(shapes, CLASSES)
    scores = get_scores(statistics)
    assert scores["gap"]["high"] - scores["gap"]["low"] > 0.3
    assert list(scores["gap_over_random"].values()) == pytest.approx([0.1] * 3)
    assert get_scores(statistics, "random")["gap_over_random"] is None
    assert rank_methods(statistics) == ["rank", "random"]


@pytest.mark.parametrize(
    ("shapes", "excluded"),
    [
        ([], {}),
        ([make_explained_shape(label=0, predicted=1)], {"misclassified": 1}),
        ([make_explained_shape(scored=False)], {"not scored": 1}),
        ([make_explained_shape(gaps={"rank": np.nan})], {"scores not finite": 1}),
    ],
)
def test_no_counted_shapes(shapes, excluded):
    statistics = summarise(shapes, CLASSES)
    assert (statistics["counted"], statistics["left_out"]) == (0, excluded)
    assert not any(scores["protocols"] for scores in statistics["methods"].values())
    assert json.loads(json.dumps(statistics, allow_nan=False)) == statistics


def test_warning_counts():
    statistics = summarise(
        [make_explained_shape(constant=["rank"]), make_explained_shape(floor=0.9)], CLASSES
    )
    rank = statistics["methods"]["rank"]
    assert (rank["constant"], rank["survives_smoothing"], statistics["counted"]) == (1, 1, 2)


@pytest.mark.parametrize("sizes", [[1] * 16, [2] * 10, [100]], ids=str)
def test_interval_width(sizes):
    rng = np.random.default_rng(0)
    classes = np.repeat(np.arange(len(sizes)), sizes)
    results = [estimate_mean(rng.normal(size=len(classes)), classes) for _ in range(40)]
    standard_error = np.sqrt(np.sum(1 / np.array(sizes))) / len(sizes)
    width = np.mean([result["high"] - result["low"] for result in results])
    assert 0.95 < width / (2 * 1.96 * standard_error) < 1.4


@pytest.mark.parametrize("sizes", [[2], [1] * 4, [2, 2], [2, 30], [1, 1, 1, 5]], ids=str)
def test_interval_coverage(sizes):
    rng = np.random.default_rng(0)
    classes = np.repeat(np.arange(len(sizes)), sizes)
    results = [estimate_mean(rng.beta(1.5, 6, len(classes)), classes) for _ in range(400)]
    assert np.mean([result["low"] < 0.2 < result["high"] for result in results]) >= 0.93


def test_shapes_not_retained():
    references = []

    def stream():
        for _ in range(20):
            shape = make_explained_shape()
            references.append(weakref.ref(shape.heatmaps[0].curves["smoothing"]))
            yield shape
        assert sum(reference() is not None for reference in references) <= 2

    assert summarise(stream(), CLASSES)["counted"] == 20


@pytest.mark.parametrize(("difference", "better"), [(0.2, True), (0.0, False)])
def test_better_than_chance(difference, better):
    noise = np.random.default_rng(0).normal(0, 0.05, 12)
    shapes = [
        make_explained_shape(
            label=i % 3, gaps={"rank": 0.3 + difference + offset, "random": 0, "height": 0.3}
        )
        for i, offset in enumerate(noise - noise.mean())
    ]
    statistics = summarise(shapes, CLASSES)
    scores = get_scores(statistics)
    assert scores["gap_over_random"]["low"] > 0.2
    assert (scores["control"], scores["better_than_chance"]) == ("height", better)
    assert scores["gap_over_control"]["mean"] == pytest.approx(difference)
    assert get_scores(statistics, "height")["better_than_chance"] is None


def test_multiple_comparison_correction():
    def is_better(method_count):
        names = ["rank", *(f"other_{index}" for index in range(method_count - 1))]
        gaps = [dict.fromkeys(names, gap) | {"random": 0} for gap in (0.2, 0.3, 0.4, 0.5)]
        statistics = summarise([make_explained_shape(gaps=g) for g in gaps], CLASSES)
        return get_scores(statistics)["better_than_chance"]

    assert is_better(1) and not is_better(4)
