import numpy as np
import pytest
import torch

from explainers import Rank
from tests.explainers.analysis.synthetic import (
    BLOB_SIZE,
    CLASSES,
    DistanceMap,
    classify_by_shortcut,
    explain_rods,
    make_rods,
)


def make_deep_rods():
    """The marked rods lie along z, so their class has a second cue."""
    points, labels = make_rods()
    points[labels == 0, BLOB_SIZE:] = points[labels == 0, BLOB_SIZE:][..., [0, 2, 1]]
    return points, labels


def test_rank_finds_shortcut():
    points, labels = make_rods()
    points[labels > 0] += 0.05  # a centred rod looks normalised, and would be rescaled after edits
    findings = explain_rods(method=Rank(100, gradcam=False), data=(points, labels)).findings
    (shortcut,) = findings["shortcuts"]
    assert shortcut["class"] == "marked"
    assert shortcut["lost_on"] == shortcut["shapes"] == 5 and shortcut["ordinary_turned"] == 0
    assert shortcut["turned"] == shortcut["hosts"] == 10
    assert all(set(range(BLOB_SIZE)) <= set(example["points"]) for example in shortcut["examples"])


def test_region_minimal():
    findings = explain_rods().findings
    (shortcut,) = findings["shortcuts"]
    assert findings["tested"] == list(CLASSES)
    assert shortcut["points"] == BLOB_SIZE
    assert shortcut["examples"][0]["points"] == list(range(BLOB_SIZE))
    assert np.array(shortcut["patches"][0]["positions"]) == pytest.approx(0.8, abs=0.05)


def test_wrong_map():
    assert explain_rods(method=DistanceMap((0, -1, 0))).findings["shortcuts"] == []


def test_necessary_but_insufficient():
    def require_both(x):
        deep = x.abs().mean(1)[:, 2] > 0.3
        return classify_by_shortcut(x) * torch.stack([deep, deep | True, deep | True], 1)

    findings = explain_rods(require_both, data=make_deep_rods()).findings
    assert findings["groups"][0]["top"]["changed"] == 5 and findings["shortcuts"] == []


def test_sufficient_but_unnecessary():
    def accept_either(x):
        return classify_by_shortcut(x) + 20 * x.std(1)[:, 2:] * torch.tensor([1, 0, 0])

    findings = explain_rods(accept_either, data=make_deep_rods()).findings
    assert "marked" in findings["tested"] and findings["shortcuts"] == []


def test_any_patch_converts():
    points, labels = make_rods()
    points[labels == 0, BLOB_SIZE:] += np.float32([0, 0, -0.7])

    def classify_by_extent(x):
        extent = x[..., 2].amax(1) - x[..., 2].amin(1)
        return torch.cat([40 * (extent[:, None] - 0.3), classify_by_shortcut(x)[:, 1:]], 1)

    findings = explain_rods(classify_by_extent, data=(points, labels)).findings
    assert findings["groups"][0]["top"]["changed"] == 5 and findings["shortcuts"] == []


def test_too_few_shapes():
    findings = explain_rods(data=make_rods(3)).findings
    assert findings["tested"] == findings["shortcuts"] == []
