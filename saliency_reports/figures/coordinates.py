"""Conversion to the display frame, in which z points up."""

import numpy as np

from explainers.results import ExplainedShape
from point_geometry.frames import AXES, DEFAULT_UP_AXIS, Axis, swap_up_axis
from saliency_reports.figures.colours import REGION_COLOUR


def rotate_to_z_up(points: np.ndarray, up: Axis | None) -> np.ndarray:
    """Permute the axes cyclically, which never mirrors."""
    return np.roll(points, 2 - AXES.index(up or DEFAULT_UP_AXIS), axis=-1)


def to_display_frame(shape: ExplainedShape, points: np.ndarray) -> np.ndarray:
    """Convert `points` from the model's frame to z up, with the handedness of the input."""
    source, model_up = shape.subject.source, shape.subject.up
    input_up = None if source is None else source.shape.up
    return rotate_to_z_up(swap_up_axis(points, model_up, input_up), input_up or model_up)


def get_region_points(shape: ExplainedShape) -> np.ndarray:
    """Return the `(R, 3)` fixed points of a `Region` target. R is 0 for other targets."""
    region = shape.subject.region
    return shape.points[:0] if region is None else region.positions


def append_region(
    shape: ExplainedShape, points: np.ndarray, colours: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Append the region's points, in green, to `points` in the display frame and `colours`."""
    region = to_display_frame(shape, get_region_points(shape))
    green = np.tile(REGION_COLOUR, (len(region), 1))
    return np.concatenate([points, region]), np.concatenate([colours, green])
