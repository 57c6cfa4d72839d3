"""Inverse-distance interpolation from sampled points to vertices."""

from typing import TYPE_CHECKING

import numpy as np

from point_geometry.unique import find_unique_rows

if TYPE_CHECKING:
    from torch import Tensor


_NEIGHBOUR_COUNT = 3
_DISTANCE_UNIT = 1e-6  # relative to the extent, so that the weights' epsilon is negligible
_CHUNK_ROWS = 2**17


def compute_interpolation_weights[Array: (np.ndarray, "Tensor")](
    squared: Array, softness: float = 0.0, fade: bool = False
) -> Array:
    """Return normalised weights for `(..., K)` squared distances to the nearest sources.

    With `softness=0` the interpolation is exact at the sources. With `fade=True` the last
    (farthest) source has weight 0, which makes the interpolation continuous.
    """
    weights = 1 / (squared + softness * squared.mean(-1)[..., None] + 1e-12)
    if fade:
        weights = (weights**0.5 - weights[..., -1:] ** 0.5) ** 2
        weights[..., 0] += 1e-30  # all sources may be equally far
    return weights / weights.sum(-1)[..., None]


class VertexInterpolation:
    """Reusable interpolation weights from `sources` to the `valid` rows of `targets`."""

    def __init__(
        self,
        sources: np.ndarray,
        targets: np.ndarray,
        valid: np.ndarray,
        neighbour_count: int = _NEIGHBOUR_COUNT,
    ) -> None:
        from scipy.spatial import KDTree

        first, self._source_indices = find_unique_rows(sources)
        self._positions = sources[first]
        tree, unit = KDTree(self._positions), _DISTANCE_UNIT * np.ptp(self._positions, axis=0).max()
        index_type = np.min_scalar_type(len(self._positions))
        self._neighbours = np.zeros((len(targets), neighbour_count), dtype=index_type)
        self._weights = np.full((len(targets), neighbour_count), np.nan, dtype=np.float32)
        for start in range(0, len(targets), _CHUNK_ROWS):
            rows = start + np.flatnonzero(valid[start : start + _CHUNK_ROWS])
            distances, neighbours = tree.query(targets[rows], k=neighbour_count + 1, workers=-1)
            # With too few sources, KDTree pads with an out-of-range index and infinite distance.
            self._neighbours[rows] = neighbours[:, :neighbour_count] % len(self._positions)
            squared = (distances / unit).clip(max=1e30) ** 2
            self._weights[rows] = compute_interpolation_weights(squared, fade=True)[
                :, :neighbour_count
            ].round(9)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Interpolate one floating-point value per source to one per target."""
        # Max pooling credits one copy of a repeated point, which a mean would dilute.
        position_values = np.full(len(self._positions), -np.inf, dtype=values.dtype)
        np.maximum.at(position_values, self._source_indices, values)
        result = np.empty(len(self._weights), dtype=values.dtype)
        for start in range(0, len(result), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            neighbour_values = position_values[self._neighbours[rows]]
            result[rows] = np.einsum("ij,ij->i", self._weights[rows], neighbour_values)
        return result.clip(values.min(), values.max(), out=result)
