"""Matching boxes across forward passes, and against ground truth, by class and overlap."""

from typing import Literal

import numpy as np

from explainers.scenes.outputs import Detections
from point_geometry.boxes import compute_iou

BoxScore = Literal["confidence", "centre", "size", "heading"]
ANY_CLASS = -1
MIN_TRACKING_IOU = 0.1
"""Low, because a box that is fitted to a few remaining points drifts."""
MIN_HIT_IOU = 0.25


def compute_class_iou(boxes: np.ndarray, labels: np.ndarray, found: Detections) -> np.ndarray:
    """Return the `(K, D)` overlap of `boxes` with the detections, or 0 where classes differ."""
    is_same_class = (labels[:, None] == found.labels) | (labels[:, None] == ANY_CLASS)
    return compute_iou(boxes, found.boxes) * is_same_class


def find_matches(boxes: np.ndarray, labels: np.ndarray, found: Detections) -> np.ndarray:
    """Return a `(K, D)` mask. A detection matches only the box that it overlaps most."""
    iou = compute_class_iou(boxes, labels, found)
    return (iou >= MIN_TRACKING_IOU) & (iou == iou.max(0, initial=0))


def assign_detections(boxes: np.ndarray, labels: np.ndarray, found: Detections) -> np.ndarray:
    """Return the index of the detection that hits each box, or -1. Higher scores choose first."""
    iou, assigned = compute_class_iou(boxes, labels, found), np.full(len(boxes), -1)
    for index in np.argsort(-found.scores, kind="stable"):
        overlaps = iou[:, index] * (assigned < 0)
        if overlaps.max(initial=0) >= MIN_HIT_IOU:
            assigned[overlaps.argmax()] = index
    return assigned


def compute_size_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the IoU that broadcast boxes would have with equal centres and headings."""
    intersection = np.minimum(first[..., 3:6], second[..., 3:6]).prod(-1)
    return intersection / (first[..., 3:6].prod(-1) + second[..., 3:6].prod(-1) - intersection)


def compute_heading_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the angle between the headings of broadcast boxes, from 0 to pi."""
    return np.abs((first[..., 6] - second[..., 6] + np.pi) % (2 * np.pi) - np.pi)


def score_matches(
    boxes: np.ndarray, labels: np.ndarray, found: Detections, score: BoxScore
) -> np.ndarray:
    """Return the `(K,)` score, from 0 to 1, of each box's most confident match. No match is 0."""
    confidences = find_matches(boxes, labels, found) * found.scores
    if score == "confidence" or not confidences.size:
        return confidences.max(1, initial=0)
    matched = found.boxes[confidences.argmax(1)]
    if score == "centre":
        radii = np.linalg.norm(boxes[:, 3:6], axis=1) / 2
        agreement = 1 - np.linalg.norm(matched[:, :3] - boxes[:, :3], axis=1) / radii
    elif score == "size":
        agreement = compute_size_iou(boxes, matched)
    else:
        agreement = 1 - compute_heading_difference(boxes, matched) / (np.pi / 2)
    return agreement.clip(0) * confidences.any(1)
