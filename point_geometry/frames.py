"""Up axes and normalisation to the unit sphere."""

from typing import Any, Literal, get_args

import numpy as np

from pointlens.utils.errors import require

Axis = Literal["x", "y", "z"]
AXES: tuple[Axis, ...] = get_args(Axis)
DEFAULT_UP_AXIS: Axis = "y"
"""For figures and controls when the up axis is unknown. ModelNet40's HDF5 release is Y-up."""
_UNIT_TOLERANCE = 0.01


def swap_up_axis[Points: Any](points: Points, up: Axis | None, to: Axis | None) -> Points:
    """Swap two coordinates, as the Y-up ModelNet releases did: a reflection, not a rotation.

    Args:
        points: `(..., 3)` array or tensor.
        up: The up axis of `points`.
        to: The up axis of the result.

    Returns:
        The swapped points, or `points` itself if either axis is None.
    """
    for axis in up, to:
        require(axis is None or axis in AXES, f"The up axis must be x, y or z, not {axis!r}.")
    if up is None or to is None or up == to:
        return points
    order = [0, 1, 2]
    order[AXES.index(up)], order[AXES.index(to)] = AXES.index(to), AXES.index(up)
    return points[..., order]


def normalise(points: np.ndarray, dtype: type[np.floating] = np.float32) -> np.ndarray:
    """Centre clouds on their mean and scale them to radius 1, computing in float64.

    Args:
        points: `(..., N, 3)` coordinates.
        dtype: The result's type.

    Returns:
        The normalised `(..., N, 3)` coordinates.
    """
    centred = np.asarray(points, dtype=np.float64)
    centred = centred - centred.mean(axis=-2, keepdims=True)
    radius = np.linalg.norm(centred, axis=-1, keepdims=True).max(axis=-2, keepdims=True)
    require(np.all(radius > 0), "All points of the shape are the same, or some are not finite.")
    return np.ascontiguousarray(centred / radius, dtype=dtype)


def match_frame(edited: np.ndarray, original: np.ndarray) -> np.ndarray:
    """Normalise `edited` points if the `original` ones were, as the model's preprocessing would."""
    radius = np.sqrt(np.square(original).sum(axis=1).max())
    is_unit = max(abs(radius - 1), *np.abs(original.mean(axis=0))) < _UNIT_TOLERANCE
    return normalise(edited) if is_unit and np.ptp(edited, axis=0).any() else edited
