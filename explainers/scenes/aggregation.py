"""Mean maps in box coordinates, by class and by distance, over any number of scans."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from explainers.results import ExplainedShape
from point_geometry.boxes import to_box_frame

DISTANCE_BIN_WIDTH = 20.0
GRID_SHAPE = (14, 10, 10)
GRID_EXTENT = 1.25
"""Of the grid, relative to the box."""
MIN_OCCUPANCY = 0.1
"""The fraction of a class's objects that must have a point in a cell for it to be reported."""


class ClassSummary(TypedDict):
    """The detections of one class, at all distances or within one range."""

    class_name: str
    distance_range: list[float] | None
    count: int
    size: list[float]
    """The mean length, width and height."""
    outside_fraction: float | None
    """The mean fraction of the score that is lost without the points outside the box."""
    positions: list[list[float]]
    """Cell centres within a box of the mean size, with x along the heading."""
    saliency: list[float]
    """For each cell, the mean over the objects that have points in it."""


@dataclass
class _Accumulator:
    count: int = 0
    size: np.ndarray = field(default_factory=lambda: np.zeros(3))
    saliency: np.ndarray = field(default_factory=lambda: np.zeros(GRID_SHAPE))
    occupancy: np.ndarray = field(default_factory=lambda: np.zeros(GRID_SHAPE))
    outside_fractions: list[float] = field(default_factory=list)

    def add(self, shape: ExplainedShape) -> None:
        assert shape.scene is not None
        box, outside_fraction = np.array(shape.scene["box"]), shape.scene["outside_fraction"]
        relative = to_box_frame(shape.points, box) / box[3:6] / GRID_EXTENT
        counts, totals = (
            np.histogramdd(relative, GRID_SHAPE, [(-0.5, 0.5)] * 3, weights=weights)[0]
            for weights in (None, shape.heatmaps[0].saliency)
        )
        self.count += 1
        self.size += box[3:6]
        self.saliency += totals / counts.clip(1)
        self.occupancy += counts > 0
        self.outside_fractions += [] if outside_fraction is None else [outside_fraction]

    def summarize(self, class_name: str, distance_bin: int) -> ClassSummary:
        size, is_occupied = self.size / self.count, self.occupancy >= MIN_OCCUPANCY * self.count
        positions = ((np.argwhere(is_occupied) + 0.5) / GRID_SHAPE - 0.5) * GRID_EXTENT * size
        low, fractions = distance_bin * DISTANCE_BIN_WIDTH, self.outside_fractions
        return ClassSummary(
            class_name=class_name,
            distance_range=None if distance_bin < 0 else [low, low + DISTANCE_BIN_WIDTH],
            count=self.count,
            size=size.tolist(),
            outside_fraction=float(np.mean(fractions)) if fractions else None,
            positions=positions.round(3).tolist(),
            saliency=(self.saliency[is_occupied] / self.occupancy[is_occupied]).round(3).tolist(),
        )


def summarize_objects(shapes: Iterable[ExplainedShape]) -> list[ClassSummary]:
    """Average the first method's maps of all detections. Misses and regions are left out.

    Args:
        shapes: Such as `result.shapes`, from any number of scans.

    Returns:
        For each class, a summary of all its detections, then one for each range of distances.
    """
    accumulators: dict[tuple[str, int], _Accumulator] = defaultdict(_Accumulator)
    for shape in shapes:
        if shape.scene and shape.scene["outcome"] in ("detection", "hit", "false_positive"):
            for distance_bin in -1, int(shape.scene["distance"] // DISTANCE_BIN_WIDTH):
                accumulators[shape.scene["class_name"], distance_bin].add(shape)
    return [accumulators[key].summarize(*key) for key in sorted(accumulators)]
