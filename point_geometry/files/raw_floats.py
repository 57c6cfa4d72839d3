"""BIN scans: headerless float32 rows of x, y, z and channels, as in KITTI, nuScenes and ScanNet."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from point_geometry.files.channels import get_channel_width
from point_geometry.files.contents import Contents, build_contents
from point_geometry.files.fields import COLOUR, COLOUR_FIELDS, INTENSITY
from point_geometry.limits import require_within_limits
from pointlens.utils.errors import require

_FLOAT = np.dtype("<f4")
_NUSCENES_SUFFIX, _NUSCENES_FIELDS = ".pcd.bin", [INTENSITY, "ring"]
_INFERRED_WIDTHS, _MAX_WIDTH = (4, 5, 6), 16
_SAMPLE_ROWS = 4096
_MAX_VALUE = 1e8  # other data gives larger values when it is read as float32
_MIN_DISTINCT_FRACTION = 0.1  # of the coordinates must be outside the channels' range
_MAX_COLOUR_PEAK_RATIO = 3
_PERIOD_TOLERANCE = 0.05  # of the variance


def read_bin(path: Path, channels: Sequence[str]) -> Contents:
    declared = 3 + sum(map(get_channel_width, channels))
    width = infer_column_count(path) or (
        declared if channels and _has_period(path, declared) else 0
    )
    require(
        width,
        "Its number of columns cannot be inferred: it is truncated, or not float32 rows of x, y, z "
        "and 1 to 3 non-negative values. List all its columns after x, y and z in "
        "`ModelCard(channels=...)`, or save it as NPY.",
    )
    require_within_limits(path.stat().st_size // (width * _FLOAT.itemsize))
    rows = np.fromfile(path, _FLOAT).reshape(-1, width)
    names = [INTENSITY, *[""] * (width - 4)]
    if path.name.lower().endswith(_NUSCENES_SUFFIX) and width == 5:
        names = _NUSCENES_FIELDS
    elif width == 6 and _is_colour(rows[:, 3:]):
        names = COLOUR_FIELDS
    is_named = set(channels) <= set(names) or list(channels) == [COLOUR]
    if width == declared and not is_named:
        return Contents(rows[:, :3], columns=rows[:, 3:])
    return build_contents([*"xyz", *names], lambda index: rows[:, index], channels)


def infer_column_count(path: Path) -> int | None:
    """Return the number of columns, or None unless the size and the values fit exactly one."""
    size = path.stat().st_size
    widths = [width for width in _INFERRED_WIDTHS if size % (width * _FLOAT.itemsize) == 0]
    matches = []
    for width in widths:
        # Even and odd rows must each fit, or rows of twice the width could pass.
        if pair_count := size // (2 * width * _FLOAT.itemsize):
            pairs = np.memmap(path, _FLOAT, "r", shape=(pair_count, 2, width))
            if all(map(_is_scan, pairs[:: pair_count // _SAMPLE_ROWS + 1].swapaxes(0, 1))):
                matches.append(width)
    if not matches and 5 in widths and path.name.lower().endswith(_NUSCENES_SUFFIX):
        return 5
    return matches[0] if len(matches) == 1 else None


@np.errstate(all="ignore")
def _is_scan(rows: np.ndarray) -> bool:
    """Return whether the channels share a typical range that the coordinates exceed.

    A wrong width mixes the true columns, so that y has the same distribution as a channel.
    """
    rows = rows[np.isfinite(rows[:, :3]).all(axis=1)]
    if not len(rows) or np.abs(rows).max() > _MAX_VALUE:
        return False
    in_ranges = (rows <= 1, rows <= 255, (rows <= 65535) & (rows % 1 == 0))
    return any(
        inside[:, 3:].all() and np.mean(~inside[:, 1]) >= _MIN_DISTINCT_FRACTION
        for inside in (in_range & (rows >= 0) for in_range in in_ranges)
    )


def _is_colour(columns: np.ndarray) -> bool:
    """Return whether three columns have similar maxima, unlike intensity, ring and time."""
    peaks = np.nan_to_num(columns).max(axis=0)
    return bool(peaks.max() <= _MAX_COLOUR_PEAK_RATIO * peaks.min())


def _has_period(path: Path, width: int) -> bool:
    """Return whether `width` columns explain the values' variance as well as any other count."""
    count, remainder = divmod(path.stat().st_size, _FLOAT.itemsize)
    values = np.nan_to_num(np.fromfile(path, _FLOAT, _SAMPLE_ROWS * _MAX_WIDTH), posinf=0, neginf=0)
    if remainder or count % width or len(values) < 2 * width:
        return False
    ranks = [np.searchsorted(np.sort(feature), feature) for feature in (values, np.abs(values))]
    features = np.stack(ranks, axis=1)

    def compute_residual(period: int) -> float:
        rows = features[: len(features) // period * period].reshape(-1, period, 2)
        return rows.var(axis=0, ddof=1).mean()

    periods = [p for p in range(3, _MAX_WIDTH + 1) if count % p == 0 and len(values) >= 2 * p]
    best = min(map(compute_residual, [width, *periods]))
    is_best = compute_residual(width) <= best + _PERIOD_TOLERANCE * features.var()
    return bool(is_best and np.abs(values[::width]).max() < _MAX_VALUE)
