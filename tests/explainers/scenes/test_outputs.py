from types import SimpleNamespace

import numpy as np
import pytest
import torch

from explainers.scenes.outputs import parse_detections
from pointlens import PointLensError

BOXES = torch.tensor([[1, 2, 3, 4, 2, 1.5, 0.3], [5, 6, 7, 1, 1, 2, -1]])
SCORES, LABELS = torch.tensor([0.9, 0.4]), torch.tensor([2, 0])
PLAIN = {"boxes": BOXES, "scores": SCORES, "labels": LABELS}
OPENPCDET = {"pred_boxes": BOXES, "pred_scores": SCORES, "pred_labels": LABELS + 1}
TABLE = torch.column_stack([BOXES, SCORES, LABELS])


def create_mmdetection_sample(yaw_axis=2):
    tensor = torch.cat([BOXES, torch.ones(2, 2)], 1)  # with velocities
    tensor[:, 2] -= tensor[:, 5] / 2
    boxes = SimpleNamespace(tensor=tensor, YAW_AXIS=yaw_axis)
    instances = SimpleNamespace(bboxes_3d=boxes, scores_3d=SCORES, labels_3d=LABELS)
    return SimpleNamespace(pred_instances_3d=instances)


FORMATS = {
    "openpcdet": lambda count: ([OPENPCDET] * count, {}),
    "mmdetection3d": lambda count: ([create_mmdetection_sample()] * count, [{}] * count),
    "dicts": lambda count: [PLAIN] * count,
    "tuple of dicts": lambda count: (PLAIN,) * count,
    "arrays": lambda count: [{k: v.numpy() for k, v in PLAIN.items()}] * count,
    "tuples": lambda count: [(BOXES, SCORES, LABELS)] * count,
    "tables": lambda count: [TABLE] * count,
    "tables and extra": lambda count: ([TABLE] * count, None),
    "tuple of lists": lambda count: ([BOXES] * count, [SCORES] * count, [LABELS] * count),
    "batched dict": lambda count: {k: torch.stack([v] * count) for k, v in PLAIN.items()},
    "batched tuple": lambda count: tuple(torch.stack([v] * count) for v in PLAIN.values()),
    "padded table": lambda count: torch.stack([torch.cat([TABLE, 0 * TABLE])] * count),
}


def assert_expected(results, count):
    assert len(results) == count
    for result in results:
        for column, expected in zip(result, PLAIN.values(), strict=True):
            np.testing.assert_allclose(column, expected, rtol=1e-6)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("count", [1, 2, 3])
def test_formats_agree(name, count):
    assert_expected(parse_detections(FORMATS[name](count), count), count)


@pytest.mark.parametrize(
    "raw",
    [
        PLAIN,
        (PLAIN, {"time": 1}),
        TABLE,
        (TABLE, {}),
        (BOXES, SCORES, LABELS),
        create_mmdetection_sample(),
    ],
)
def test_single_cloud_formats(raw):
    assert_expected(parse_detections(raw, 1), 1)


@pytest.mark.parametrize(
    "raw",
    [
        [],
        None,
        [None],
        [{}],
        [[]],
        torch.empty(0),
        [dict.fromkeys(PLAIN, torch.empty(0))],
        dict.fromkeys(PLAIN, ()),
    ],
)
def test_empty_results(raw):
    (result,) = parse_detections(raw, 1)
    assert result.boxes.shape == (0, 7)


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ([PLAIN | {"scores": SCORES * 5}], "sigmoid"),
        ([PLAIN | {"boxes": BOXES[:, :6]}], r"shape \(2, 6\)"),
        ([{"logits": SCORES}], "logits.*no boxes"),
        (torch.zeros(1, 40), r"shape \(1, 40\)"),
        ([PLAIN] * 4, "4 results for 1 clouds"),
        ([create_mmdetection_sample(yaw_axis=1)], "camera"),
    ],
)
def test_invalid_output(raw, message):
    with pytest.raises(PointLensError, match=message):
        parse_detections(raw, 1)
