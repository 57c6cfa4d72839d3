"""Points sampled from shape files, kept on disk because parsing a mesh is slow."""

from pathlib import Path

import numpy as np

from datamodules.cache_entries import get_entry_path, read_entry, write_entry
from point_geometry import Axis, Shape, read_shape, sample_shape
from point_geometry.files.formats import list_source_files
from pointlens.utils.cache import get_cache_directory
from pointlens.utils.errors import PointLensError

FORMAT_VERSION = 3
"""Raise this when `read_shape` or `sample_shape` gives other points."""


def require_up_axis(shape: Shape, file: Path) -> Axis:
    """Return the up axis that the format of `file` implies, or raise if it has none."""
    if shape.up is None:
        raise PointLensError(
            f"{file}: this format does not say which axis points up. Set the dataset's `up` "
            "option to x, y or z."
        )
    return shape.up


def load_cached_sample(
    file: Path, count: int, up: Axis | None, model_up: Axis | None, seed: int
) -> np.ndarray:
    """Return `(count, 3)` normalised points from `file`, resampled only if the file changes."""
    stamps = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, list_source_files(file))]
    key = FORMAT_VERSION, str(file), stamps, count, up, model_up, seed
    entry = get_entry_path(get_cache_directory() / "samples", repr(key).encode())
    if (points := read_entry(entry)) is not None:
        return points.reshape(count, 3)
    shape = read_shape(file)
    up = up or require_up_axis(shape, file)
    try:
        sampled = sample_shape(shape, count, up=up, model_up=model_up, seed=seed)
    except PointLensError as error:
        raise PointLensError(f"{file}: {error}") from error
    write_entry(entry, sampled.points)
    return sampled.points
