"""From a scan, its boxes or regions, and its ground truth to one sample."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from explainers.adapters.classifier import Classifier
from explainers.inputs.parsing import Content, get_stored_channels
from explainers.inputs.preprocessing import read_model_input, to_shape
from explainers.inputs.regions import build_region_sample, wrap_scan
from explainers.inputs.sample import Sample
from explainers.scenes.box_target import BoxTarget
from explainers.scenes.detector import Detector
from explainers.targets import Region
from point_geometry import MIN_POINTS, Axis, read_shape
from point_geometry.boxes import Box
from point_geometry.card import ModelCard
from point_geometry.files.labels import find_label_file, read_boxes, read_point_labels
from pointlens.utils.errors import require

_LABEL_SUFFIXES = (".label", ".npy", ".txt")


def is_scene_request(
    classifier: Classifier, target: Any, labels: Any, input_count: int = 1
) -> bool:
    """Return whether `load_scene` handles these arguments of `explain()`."""
    first = target[0] if isinstance(target, list | tuple) and target else target
    if isinstance(classifier, Detector) or isinstance(first, Box | Region):
        return True
    if isinstance(labels, os.PathLike):
        return True
    if isinstance(labels, str):
        return labels not in (classifier.adapter.class_names or ()) and Path(labels).is_dir()
    if isinstance(labels, list | tuple) and labels and getattr(labels[0], "shape", ()):
        return math.prod(labels[0].shape) > 1  # an array for each input
    is_vector = isinstance(labels, list | tuple) or getattr(labels, "ndim", 0) == 1
    return is_vector and input_count == 1 and len(labels) >= MIN_POINTS


def split_scene_requests(target: Any, labels: Any, input_count: int) -> list[tuple[Any, Any]]:
    """Return each input's target and labels. With several inputs, a list has an entry for each."""

    def split(values: Any, name: str) -> list[Any]:
        if not isinstance(values, list | tuple | np.ndarray | torch.Tensor):
            return [values] * input_count
        if input_count == 1:
            return [values]
        require(
            len(values) == input_count,
            f"{name} has {len(values)} entries for {input_count} inputs.",
        )
        return list(values)

    return list(zip(split(target, "target"), split(labels, "labels"), strict=True))


def load_scene(
    classifier: Classifier,
    name: str,
    content: Content,
    target: Box | Region | Sequence[Box | Region] | None = None,
    labels: Any = None,
    up: Axis | None = None,
    seed: int = 0,
) -> Sample:
    """Return a scan as one sample, for which a `Runner` returns an entry for each object.

    Args:
        classifier: A `Detector`, or a segmenter.
        name: Of the scan, and of its file in a `labels` directory.
        content: A cloud or a file.
        target: Boxes or regions. By default, all detections or the largest wrong segments.
        labels: A directory of label files. Otherwise, for a detector, a list of `Box` or a `(D, 8)`
            array with the class last; for a segmenter, a class index for each point.
        up: The scan's up axis.
        seed: For sampling.
    """
    if isinstance(content, Sample):
        return content
    targets: Any = (
        [] if target is None else target if isinstance(target, list | tuple) else [target]
    )
    card, is_detector = classifier.card or ModelCard(), isinstance(classifier, Detector)
    require(
        all(isinstance(item, Box if is_detector else Region) for item in targets),
        "The target of `Detector(model)` is a `Box(...)`, and that of a segmenter a `Region(...)`.",
    )
    if isinstance(labels, str | os.PathLike):
        stem = name
        if isinstance(content, Path):  # the name has directories only where stems are ambiguous
            stem = name.removesuffix(content.suffix) if "/" in name else content.stem
        path = find_label_file(Path(labels), stem, (".txt",) if is_detector else _LABEL_SUFFIXES)
        labels = read_boxes(path) if is_detector else read_point_labels(path)
    if not isinstance(content, Path):
        shape = to_shape(card, content, up)
    elif is_detector:
        shape = read_shape(content, get_stored_channels(card.channels))
    else:
        shape = read_model_input(classifier, content, up, seed, Region())
    if not isinstance(classifier, Detector):
        truth = None if targets else _parse_point_labels(labels, len(shape.vertices), name)
        return build_region_sample(classifier, name, shape, targets, truth, seed)
    require(
        (up or shape.up or "z") == "z" and card.up_axis in (None, "z"),
        f"Boxes turn about z, so {name} and the detector must have z up.",
    )
    sample = wrap_scan(name, replace(shape, faces=None, up="z"))
    return replace(sample, target=BoxTarget(classifier, targets, _parse_boxes(labels)))


def _parse_boxes(labels: Any) -> list[Box] | None:
    if labels is None or all(isinstance(box, Box) for box in labels):
        return labels if labels is None else list(labels)
    table = _to_array(labels)
    table = table[0] if table.ndim == 3 and len(table) == 1 else table
    require(
        table.ndim == 2 and table.shape[1] in (7, 8),
        f"labels has the shape {table.shape}; expected (D, 8): a box, then a class index.",
    )
    return [Box(row[:3], row[3:6], row[6], *map(int, row[7:])) for row in table]


def _parse_point_labels(labels: Any, point_count: int, name: str) -> np.ndarray:
    truth = _to_array(labels).ravel()
    require(
        truth.shape == (point_count,) and truth.dtype.kind in "iu",
        f"labels has {truth.size} values of type {truth.dtype}; expected one class for the input "
        f"{name}, or an integer for each of its {point_count} points.",
    )
    return truth


def _to_array(values: Any) -> np.ndarray:
    return values.cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)
