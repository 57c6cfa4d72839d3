"""The unvalidated output of a file reader."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from point_geometry.files.fields import find_required_fields
from pointlens.utils.errors import require


@dataclass(frozen=True)
class Contents:
    """Geometry and per-vertex fields, as stored in the file."""

    vertices: np.ndarray
    faces: np.ndarray | None = None
    names: Sequence[str] = ()
    """All field names in the file, including fields that were not loaded."""
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)
    """`(V,)` or `(V, width)`, for the fields that the requested channels need."""
    columns: np.ndarray | None = None
    """`(V, C)`: the unnamed columns after x, y and z."""


def build_contents(
    names: Sequence[str], get_column: Callable[[int], np.ndarray], channels: Sequence[str]
) -> Contents:
    """Build a cloud from named fields. `get_column(i)` returns the values of `names[i]`."""
    vertices = np.stack([get_column(i) for i in find_xyz_columns(names)], axis=-1, dtype=np.float64)
    fields = {name: get_column(names.index(name)) for name in find_required_fields(channels, names)}
    return Contents(vertices, None, names, fields)


def find_xyz_columns(names: Sequence[str]) -> list[int]:
    """Return the indices of x, y and z in `names`, preferring lower-case names."""
    lowercase = names if set("xyz") <= set(names) else [name.lower() for name in names]
    require(set("xyz") <= set(lowercase), f"It has no x, y and z, only: {', '.join(names):.200}.")
    return [lowercase.index(axis) for axis in "xyz"]
