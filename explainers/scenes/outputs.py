"""Parsing a detector's output: OpenPCDet, mmdetection3d, or plain boxes, scores and labels."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from pointlens.utils.errors import PointLensError, require

_OPENPCDET_KEYS = ("pred_boxes", "pred_scores", "pred_labels")
_MMDETECTION_KEYS = ("bboxes_3d", "scores_3d", "labels_3d")
_PLAIN_KEYS = ("boxes", "scores", "labels")
_OUTPUT_HINT = (
    "Return a dict with boxes (D, 7), scores (D,) and labels (D,) for each cloud, or convert the "
    "output with `Detector(model, output=...)`."
)


class Detections(NamedTuple):
    """The boxes that a detector found in one cloud."""

    boxes: np.ndarray
    """`(D, 7)`, with z at the centre."""
    scores: np.ndarray
    labels: np.ndarray
    """`(D,)` class indices, from 0."""


def parse_detections(
    raw: Any, cloud_count: int, first_label: int | None = None
) -> list[Detections]:
    """Split the output for `cloud_count` clouds, and convert it to one convention.

    Args:
        raw: One result for each cloud, one result with a leading batch axis, or either as the
            first entry of a `(results, extra)` tuple.
        cloud_count: The number of clouds in the call.
        first_label: The label of the first class. By default 1 for OpenPCDet's keys, otherwise 0.
    """
    if isinstance(raw, tuple) and len(raw) == 2 and not _is_column_tuple(raw):
        is_result_pair = cloud_count == 2 and not isinstance(raw[0], list)
        raw = raw if is_result_pair else raw[0]
    if isinstance(raw, list | tuple) and not _is_column_tuple(raw):
        results = [_get_columns(result) for result in raw or [None] * cloud_count]
    else:
        keys, columns = _get_columns(raw)
        is_batched = isinstance(columns[0], list | tuple) or np.ndim(columns[0]) == 3
        rows = zip(*columns, strict=True) if is_batched and len(columns[0]) else [columns]
        results = [(keys, row) for row in rows]
    require(
        len(results) == cloud_count,
        f"The detector returned {len(results)} results for {cloud_count} clouds. If it takes one "
        "cloud at a time, pass `Detector(model, batch_size=1)`.",
    )
    return [_convert_columns(keys, columns, first_label) for keys, columns in results]


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray)


def _is_column_tuple(raw: Sequence[Any]) -> bool:
    """Whether `raw` is `(boxes, scores)` or `(boxes, scores, labels)`, not a result per cloud."""
    if len(raw) not in (2, 3):
        return False
    boxes, scores = (c[0] if isinstance(c, list) and c else c for c in raw[:2])
    return _is_array(boxes) and _is_array(scores) and boxes.ndim == scores.ndim + 1


def _get_columns(result: Any) -> tuple[Sequence[str], Sequence[Any]]:
    """Return the keys that `result` uses, and its boxes, scores and, if it has any, labels."""
    result = getattr(result, "pred_instances_3d", result)
    if result is None or (isinstance(result, Mapping | list | tuple) and not result):
        return _PLAIN_KEYS, [np.zeros((0, 7)), np.zeros(0)]
    if _is_array(result):
        table = _to_array(result)
        table = table if table.size or table.ndim == 3 else np.zeros((0, 9))
        require(
            table.ndim in (2, 3) and table.shape[-1] in (8, 9),
            f"The detector returned an array of shape {table.shape}, not (D, 9) with a box, a "
            f"score and a label in each row. {_OUTPUT_HINT}",
        )
        return _PLAIN_KEYS, [table[..., :7], *np.moveaxis(table[..., 7:], -1, 0)]
    for keys in _OPENPCDET_KEYS, _MMDETECTION_KEYS, _PLAIN_KEYS:
        is_mapping = isinstance(result, Mapping)
        columns = [result.get(key) if is_mapping else getattr(result, key, None) for key in keys]
        if columns[0] is not None and columns[1] is not None:
            return keys, [column for column in columns if column is not None]
    if isinstance(result, list | tuple) and len(result) in (2, 3):
        return _PLAIN_KEYS, result
    description = f"keys {list(result)}" if isinstance(result, Mapping) else type(result).__name__
    raise PointLensError(f"The detector's output ({description}) has no boxes. {_OUTPUT_HINT}")


def _convert_columns(
    keys: Sequence[str], columns: Sequence[Any], first_label: int | None
) -> Detections:
    require(
        getattr(columns[0], "YAW_AXIS", 2) == 2,
        "The detector's boxes are in a camera's frame, not in the scan's.",
    )
    boxes, scores, *rest = (_to_array(getattr(column, "tensor", column)) for column in columns)
    first_label = int(keys == _OPENPCDET_KEYS) if first_label is None else first_label
    labels = rest[0].ravel() - first_label if rest else np.zeros(scores.size)
    boxes, scores = boxes if boxes.size else np.zeros((0, 7)), scores.ravel()
    require(
        boxes.ndim == 2 and boxes.shape[1] >= 7 and len(boxes) == len(scores) == len(labels),
        f"The detector returned boxes of shape {boxes.shape}, {len(scores)} scores and "
        f"{len(labels)} labels. {_OUTPUT_HINT}",
    )
    require(
        np.isfinite(scores).all() and ((scores >= 0) & (scores <= 1)).all(),
        "The detector's scores must be confidences from 0 to 1. Apply a sigmoid to logits, with "
        "`Detector(model, output=...)`.",
    )
    is_valid = (scores > 0) & np.isfinite(boxes[:, :7]).all(1)  # padding rows have a score of 0
    boxes = boxes[is_valid, :7]  # further columns are velocities
    if keys == _MMDETECTION_KEYS:
        boxes[:, 2] += boxes[:, 5] / 2
    return Detections(boxes, scores[is_valid], labels[is_valid].astype(np.int64))


def _to_array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        return values.detach().cpu().double().numpy()
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise PointLensError(f"The detector's output is not numeric. {_OUTPUT_HINT}") from error
