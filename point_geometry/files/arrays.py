"""NumPy's NPY and NPZ files. Nothing is ever unpickled."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from point_geometry.files.contents import Contents, build_contents
from point_geometry.files.fields import find_required_fields
from point_geometry.limits import MIN_POINTS, require_loadable_size, require_within_limits
from pointlens.utils.errors import require

_POINT_KEYS = ("points", "vertices", "xyz", "pos")
_FORMAT_HINT = "Save one cloud a file, as (N, 3)."
_SAMPLED_GRID_LINES = 64
_MAX_FIELD_WIDTH = 4  # a colour with alpha

Size = tuple[int, ...]
Check = Callable[[Size, np.dtype], None]


def read_npy(path: Path, channels: Sequence[str]) -> Contents:
    with path.open("rb") as file:
        return _parse_array(_read_array(file, _check_points), channels)


def read_npz(path: Path, channels: Sequence[str]) -> Contents:
    with ZipFile(path) as archive:
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}

        def read(key: str, check: Check) -> np.ndarray:
            with archive.open(members[key]) as file:
                return _read_array(file, check)

        keys = [key for key in _POINT_KEYS if key in members]
        if not keys and set("xyz") <= members.keys():
            keys = list("xyz")
            axes = [read(axis, _check_axis).ravel() for axis in keys]
            require(len(set(map(len, axes))) == 1, "Its x, y and z have different lengths.")
            cloud, faces = Contents(np.stack(axes, axis=1)), None
        else:
            keys = keys or list(members)
            require(
                len(keys) == 1,
                f"It is unclear which array holds the points: {', '.join(keys) or 'it has none'}. "
                "Save just one as `points`.",
            )
            cloud = _parse_array(read(keys[0], _check_points), channels)
            faces = read("faces", _check_faces) if "faces" in members else None
        other_keys = [key for key in members if key not in (*keys, "faces")]
        fields, count = dict(cloud.fields), len(cloud.vertices)
        for key in find_required_fields(channels, other_keys):
            values = read(key, partial(_check_field, key, count))
            is_rows = count in (values.size, math.prod(values.shape[:-1]))
            fields[key] = values.reshape(count, -1) if is_rows else values.T
    return replace(cloud, faces=faces, names=[*cloud.names, *other_keys], fields=fields)


def _read_array(file: IO[bytes], check: Check) -> np.ndarray:
    """Run `check` on the header before loading, as a small compressed file can hold gigabytes."""
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    size, _, dtype = read_header(file)
    require(
        not dtype.hasobject,
        "It holds pickled Python objects, which could run code. Save a plain array of numbers.",
    )
    check(size, dtype)
    require_loadable_size(math.prod(size) * dtype.itemsize)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _check_axis(size: Size, dtype: np.dtype) -> None:
    require(dtype.kind in "fiu", f"The array holds {dtype}, not real numbers.")
    require_within_limits(math.prod(size))


def _check_field(key: str, count: int, size: Size, dtype: np.dtype) -> None:
    fits = count in (math.prod(size), math.prod(size[:-1])) or size[1:] == (count,)
    require(
        fits and math.prod(size) <= _MAX_FIELD_WIDTH * count,
        f"Its array {key} has the shape {size}, not one row for each of the {count:,} points.",
    )


def _check_faces(size: Size, dtype: np.dtype) -> None:
    require_within_limits(0, math.prod(size) // 3)


def _check_points(size: Size, dtype: np.dtype) -> None:
    if dtype.names:
        require_within_limits(math.prod(size))
        return
    require(math.prod(size), "The shape is empty: it has no points.")
    row_major = (*size[:-2], size[-1], size[-2]) if _is_transposed(size) else size
    _check_axis(row_major[:-1], dtype)
    require(
        len(size) in (2, 3) and 3 <= row_major[-1] < MIN_POINTS,
        f"The array's shape is {size}. {_FORMAT_HINT}",
    )


def _is_transposed(size: Size) -> bool:
    """Return whether the array is channels-first: its point axis would be below `MIN_POINTS`."""
    return len(size) >= 2 and size[:-2] in ((), (1,)) and size[-2] < MIN_POINTS <= size[-1]


def _parse_array(array: np.ndarray, channels: Sequence[str]) -> Contents:
    if names := array.dtype.names:
        return build_contents(names, lambda index: array.ravel()[names[index]], channels)
    if _is_transposed(array.shape):
        array = array.swapaxes(-1, -2)
    if array.ndim == 3 and min(array.shape[:2]) > 1 and max(array.shape[:2]) >= MIN_POINTS:
        require(
            _is_smooth_grid(array[..., :3]) and _is_smooth_grid(array[..., :3].swapaxes(0, 1)),
            f"The array's shape is {array.shape}, and its points do not form a grid as a depth "
            f"image's do, so it seems to be a batch. {_FORMAT_HINT}",
        )
    rows = array.reshape(-1, array.shape[-1])
    return Contents(rows[:, :3], columns=rows[:, 3:])


def _is_smooth_grid(grid: np.ndarray) -> bool:
    """Return whether second differences along axis 0 are small, as in a depth image."""
    lines = grid[:, :: grid.shape[1] // _SAMPLED_GRID_LINES + 1].astype(np.float64)
    lines[~lines.any(axis=2)] = np.nan  # empty pixels
    while len(lines) >= 3:
        steps = np.diff(lines, axis=0)
        bends = np.linalg.norm(np.diff(steps, axis=0), axis=2)
        lengths = np.linalg.norm(steps[1:], axis=2)
        finite = np.isfinite(bends)
        if finite.any() and np.median(bends[finite]) < np.median(lengths[finite]):
            return True
        if len(lines) < 2 * MIN_POINTS:
            break
        lines = lines[::2]  # double the stride, as noise can dominate one-pixel differences
    return False
