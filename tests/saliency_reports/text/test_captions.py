from dataclasses import replace

import numpy as np
import pytest

from explainers.metrics.statistics import summarise
from saliency_reports.text import captions
from tests.saliency_reports.synthetic import CLASSES, make_explained_shape

PATCH_TEST = {"fraction": 0.3, "contrast": 0.6, "control": 0.2, "passed": True}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "rank: what ‘chair’ relies on"),
        ({"patch_test": None}, "rank: map for ‘chair’"),
        ({"patch_test": PATCH_TEST | {"passed": False}}, "rank: map for ‘chair’"),
        ({"reliability": 0.2}, "rank: map for ‘chair’"),
        ({"role": "comparator"}, "rank: a comparator, which ignores the model"),
    ],
)
def test_heading(changes, expected):
    heatmap = replace(make_explained_shape().heatmaps[0], **{"patch_test": PATCH_TEST} | changes)
    assert captions.format_heading(heatmap, CLASSES) == expected


def test_patch_test_reported():
    shape = make_explained_shape()
    shape.heatmaps[0] = replace(shape.heatmaps[0], patch_test=PATCH_TEST)
    assert "passed: contrast 0.60, random up to 0.20" in captions.describe_reliability(
        shape.heatmaps[0]
    )
    assert (
        "random patches: rank on 1 of 1" in captions.list_warnings(summarise([shape], CLASSES))[0]
    )


@pytest.mark.parametrize(
    ("floor", "expected"), [(0, "the most important 5%"), (1, "does not lower")]
)
def test_deletion_caption(floor, expected):
    heatmap = make_explained_shape(floor=floor).heatmaps[0]
    assert expected in captions.describe_deletion(heatmap, CLASSES)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "(confidence 0.80). Without its surroundings, the score changes by -25%."),
        ({"outcome": "miss", "recovered": False}, "No tested subset of its context is detected"),
    ],
)
def test_object_caption(changes, expected):
    scene = {"outcome": "hit", "class_name": "Car", "true_class_name": None, "point_count": 12}
    scene |= {"score_name": "confidence", "score": 0.8, "best_score": 0.9}
    scene |= {"recovered": None, "outside_fraction": 0.25} | changes
    shape = replace(make_explained_shape(), scene=scene)
    assert expected in captions.describe_prediction(shape, CLASSES)
    assert summarise([shape], CLASSES)["outcomes"] == {scene["outcome"]: 1}


def test_unreliable_maps_named():
    shape = make_explained_shape("desk_7")
    shape.heatmaps[0] = replace(shape.heatmaps[0], reliability=0.2)
    warnings = captions.list_warnings(summarise([shape], CLASSES))
    assert warnings == [
        "Unreliable maps: rank on 1 shape (desk_7).",
        "A larger budget makes maps more reliable.",
    ]


def test_miss_describes_recovery():
    heatmap = make_explained_shape().heatmaps[0]
    curves = heatmap.curves["dropping"]
    insertion = 0.8 * np.isclose(curves.inserted_fractions, 0.75)
    curves = replace(curves, deletion=0 * curves.deletion, insertion=insertion)
    heatmap = replace(heatmap, curves={"dropping": curves}, centred=True)
    expected = "Removing the most suppressive 25% of the points takes ‘chair’ from 0.00 to 0.80."
    assert captions.describe_deletion(heatmap, CLASSES) == expected
