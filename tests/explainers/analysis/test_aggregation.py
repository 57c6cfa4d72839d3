from dataclasses import replace

import numpy as np
import pytest
import torch

from explainers import Random, explain
from explainers.analysis.aggregation import MAX_GROUP_SIZE, aggregate_explanations
from explainers.analysis.descriptors import compute_descriptors, find_majority_labels, format_labels
from explainers.analysis.removal import compute_rank_sum_p_value
from saliency_reports.text import finding_text
from tests.explainers.analysis.synthetic import (
    BLOB_SIZE,
    CLASSES,
    POINT_COUNT,
    DistanceMap,
    explain_rods,
    make_classifier,
    make_rods,
)


def make_tables(count=10):
    """Table tops on one central leg of 64 points, at random headings."""
    rng, tables = np.random.default_rng(0), []
    for angle in rng.uniform(0, np.pi, count):
        top = rng.uniform(-1, 1, (POINT_COUNT - 64, 3)) * [1, 0.01, 0.4] + [0, 1, 0]
        leg = rng.uniform(-1, 1, (64, 3)) * [0.01, 1, 0.01]
        cos, sin = np.cos(angle), np.sin(angle)
        tables.append(np.vstack([leg, top]) @ np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]]))
    return np.array(tables, np.float32), [0] * count


def classify_by_foot(x):
    foot = (-x[..., 1]).amax(1)
    return torch.stack([10 * foot - 5, 0 * foot, 0 * foot], 1)


def aggregate(shapes, seed=0):
    loaders = [lambda shape=shape: shape for shape in shapes]
    return aggregate_explanations(make_classifier(), loaders, CLASSES, seed=seed)


@pytest.mark.parametrize(
    ("centre", "count", "titles"),
    [((1, 1, 1), 10, ["What ‘marked’ relies on"]), ((0, -1, 0), 10, []), ((1, 1, 1), 1, [])],
)
def test_reported_groups(centre, count, titles):
    groups = explain_rods(method=DistanceMap(centre), data=make_rods(count)).findings["groups"]
    reported = finding_text.select_reported_groups(groups[:1])
    assert list(map(finding_text.format_group_title, reported)) == titles
    assert ("No finding for" in finding_text.describe_group_coverage(groups)) == (count > 1)


def test_random_maps_rarely_pass():
    method = type("Noise", (Random,), {"role": "method"})()
    points = make_rods(4)[0][:4]
    runs = [explain(make_classifier(), points, method, protocols=(), seed=s) for s in range(20)]
    groups = [aggregate(run.shapes, seed)["groups"][0] for seed, run in enumerate(runs)]
    assert sum(group["top"]["passed"] for group in groups) <= 1


def test_rank_sum_p_value():
    controls = np.tile(np.arange(9.0), (2, 1))
    assert compute_rank_sum_p_value(np.array([9, 9]), controls) == pytest.approx(0.01)
    assert compute_rank_sum_p_value(np.array([9, 8]), controls) == pytest.approx(0.03)
    assert compute_rank_sum_p_value(np.array([np.nan, 0]), controls) == pytest.approx(1)


def test_part_effects():
    points, labels = make_rods(2)
    part = np.broadcast_to(np.arange(POINT_COUNT)[:, None] < BLOB_SIZE, (6, POINT_COUNT, 1))
    result = explain_rods(data=(np.dstack([points, part]), labels), parts=["rod", "blob"])
    blob, rod = result.findings["groups"][0]["parts"]
    assert (blob["name"], blob["size"], blob["changed"]) == ("blob", BLOB_SIZE / POINT_COUNT, 2)
    assert blob["lost"] > 0.9 > 0.05 > abs(rod["lost"])


@pytest.mark.parametrize(
    ("up", "expected"),
    [
        ("y", "thin vertical parts at the bottom, near the axis"),
        (None, "thin parts or edges at the outside"),
    ],
)
def test_recurring_region(up, expected):
    result = explain_rods(classify_by_foot, DistanceMap((0, -1, 0)), make_tables(), up)
    foot = result.findings["groups"][0]["regions"][0]
    assert foot["description"] == expected
    assert foot["share"] > 0.8 and foot["lost"] > foot["ordinary_lost"] + 0.3
    assert all(max(example["points"]) < 64 for example in foot["examples"])


def test_descriptors_follow_up_axis():
    def describe_top(up):
        (shape,) = explain_rods(data=make_tables(1), up=up).shapes
        labels = compute_descriptors(shape, np.arange(64, POINT_COUNT)).labels
        return format_labels(*find_majority_labels(labels)[:2])

    assert describe_top("y") == "horizontal surfaces at the top"
    assert describe_top("z").startswith("vertical surfaces")
    assert describe_top(None) == "flat surfaces"


def test_errors_grouped_by_pair():
    points, labels = make_rods(3)
    (group,) = explain_rods(data=(points, np.maximum(labels, 1)), errors=True).findings["groups"]
    assert (group["target"], group["versus"], group["mistaken"]) == ("marked", "tall", True)
    assert group["top"]["changed"] == 3


def test_group_size_bounded():
    shape = explain_rods(data=make_rods(1)).shapes[0]
    assert len(aggregate([shape] * 500)["groups"][0]["shapes"]) == MAX_GROUP_SIZE


def test_unreliable_maps_excluded():
    shapes = explain_rods().shapes[:5]
    shapes[0] = replace(shapes[0], heatmaps=[replace(shapes[0].heatmaps[0], reliability=0.1)])
    assert aggregate(shapes)["groups"][0]["shapes"] == [shape.name for shape in shapes[1:]]


@pytest.mark.parametrize("method", ["height", "curvature"])
def test_controls_excluded(method):
    assert explain_rods(method=method, data=make_rods(2)).findings["groups"] == []
