import numpy as np
import pytest
import torch

from explainers import Classifier, ModelCard, Region, Value, Versus
from explainers.diagnostics.removal import evaluate_removal
from point_geometry.boxes import Box
from pointlens.utils.errors import PointLensError
from tests.explainers.diagnostics.models import HeightModel, make_cloud
from tests.explainers.scenes.toy_detector import create_box, create_detector, generate_scan

POINTS, SPIKE = make_cloud(), np.arange(200) < 5
BALL = Region(centre=(0, 0, 2), radius=0.1)


def compute_score(points):
    return HeightModel()(torch.tensor(points)[None]).softmax(1)[0, 1].item()


@pytest.mark.parametrize(
    "mask", [SPIKE, torch.tensor(SPIKE)[None], SPIKE.tolist(), BALL, Box((0, 0, 2), (1, 1, 1)), 7]
)
def test_region_forms(mask):
    points = np.c_[POINTS, 7 * SPIKE] if isinstance(mask, int) else POINTS
    (row,) = evaluate_removal(HeightModel(), points, mask).itertuples()
    assert row.point_count == 5
    expected = [compute_score(points) for points in (POINTS, POINTS[5:], POINTS[:5])]
    assert [row.score, row.without, row.only] == pytest.approx(expected, abs=1e-6)
    assert row.random_without > 0.6 > row.random_only


def test_p_value():
    def model(points):  # counts the points near the centre, where random patches rarely are
        count = ((points - torch.full((3,), 0.5)).norm(dim=2) < 0.25).sum(1, keepdim=True)
        return torch.cat([0 * count, count / 4], 1)

    centre, side = Region(centre=(0.5, 0.5, 0.5), radius=0.25), POINTS[:, 0] > 0.9
    p_values = evaluate_removal(model, [POINTS] * 2, [centre, side])["p_value"]
    assert p_values.tolist() == pytest.approx([1 / 40, 1])


@pytest.mark.parametrize(
    ("target", "sign"), [(Versus(0, 1), -1), (Value(lambda raw: raw[:, 1]), 1)]
)
def test_other_targets(target, sign):
    (row,) = evaluate_removal(HeightModel(), POINTS, SPIKE, target).itertuples()
    assert row.without == pytest.approx(sign * 10 * (POINTS[5:, 2].max() - 1.5), abs=1e-4)


def test_region_target():
    def segment(points):
        return HeightModel()(points)[:, None].expand(-1, points.shape[1], -1)

    table = evaluate_removal(segment, POINTS, SPIKE, Region(np.arange(200) % 20 == 10))
    assert table["without"][0] == pytest.approx(compute_score(POINTS[5:]), abs=1e-6)


def test_detections():
    boxes = [create_box(10, 0), create_box(30, 10)]
    scan, region = (
        generate_scan(boxes),
        Box(boxes[0][:3], 1.1 * np.array(boxes[0][3:6]), boxes[0][6]),
    )
    table = evaluate_removal(create_detector(boxes), scan, region)
    is_lost = table["without"] < 0.2 * table["score"]
    assert sorted(is_lost) == [False, True]
    np.testing.assert_allclose(table["without"][~is_lost], table["score"][~is_lost], atol=1e-3)


def test_mask_follows_sampling():
    classifier = Classifier(HeightModel(), card=ModelCard(num_points=150, frame="given"))
    (row,) = evaluate_removal(classifier, POINTS, SPIKE).itertuples()
    assert 1 <= row.point_count <= 5 and row.score > 0.99 and row.without < 0.01


def test_empty_region():
    table = evaluate_removal(HeightModel(), [POINTS, make_cloud(spike=False)], BALL)
    assert table["without"].isna().tolist() == [False, True]
    with pytest.raises(PointLensError, match="selects 0 of the 200"):
        evaluate_removal(HeightModel(), make_cloud(spike=False), BALL)
    with pytest.raises(PointLensError, match="must be 200 booleans"):
        evaluate_removal(HeightModel(), POINTS, np.arange(200))
