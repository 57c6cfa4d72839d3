"""Construction of a validated `Shape` from a reader's output."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from point_geometry.cloud import NORMAL
from point_geometry.files.channels import convert_channel, from_columns, unpack_colours
from point_geometry.files.contents import Contents
from point_geometry.files.fields import COLOUR, SPLAT_FIELDS, find_channel_fields
from point_geometry.files.triangles import fill_normals
from point_geometry.frames import Axis
from point_geometry.shape import Shape
from point_geometry.validation import find_empty_pixels, require_no_degrees, validate_shape
from pointlens.utils.errors import require


def build_shape(contents: Contents, channels: Sequence[str], up: Axis | None) -> Shape:
    """Return the shape with `channels`. Raise `PointLensError` if it is invalid or lacks one."""
    vertices = np.ascontiguousarray(contents.vertices, dtype=np.float64)
    has_faces = contents.faces is not None and len(contents.faces) > 0
    faces = np.asarray(contents.faces).astype(np.int64, casting="same_kind") if has_faces else None
    shape = Shape(vertices, faces, up)
    if faces is None:
        shape = _invalidate_rows(shape, find_empty_pixels(vertices))
    require_no_degrees(shape.vertices)
    validate_shape(shape)
    if not channels:
        return shape

    loaded = _extract_channels(contents, channels, has_faces)
    if faces is not None and NORMAL in channels:
        loaded[NORMAL] = fill_normals(vertices, faces, loaded.get(NORMAL))
    # A point with a missing value in a requested channel is marked invalid.
    for name, values in loaded.items():
        missing = ~np.isfinite(values).all(axis=1)
        if name == NORMAL:
            missing |= ~values.any(axis=1)
        elif name == COLOUR and faces is None:  # scanners without a camera write zeros
            missing |= not values[~missing].any()
        shape = _invalidate_rows(shape, missing)
        require(shape.valid.any(), f"Its {name} is empty: no point has a value.")
        values[missing] = 0
    validate_shape(shape)
    return replace(shape, channels={name: loaded[name] for name in channels})


def _invalidate_rows(shape: Shape, rows: np.ndarray) -> Shape:
    if not rows.any():
        return shape
    return replace(shape, vertices=np.where(rows[:, None], np.nan, shape.vertices))


def _extract_channels(
    contents: Contents, channels: Sequence[str], is_mesh: bool
) -> dict[str, np.ndarray]:
    """Read channels from named fields, and the remaining ones from the unnamed columns."""
    loaded = {
        name: _convert_fields(name, fields, contents)
        for name in channels
        if (fields := find_channel_fields(name, contents.names))
    }
    unnamed = [name for name in channels if name not in loaded and not (is_mesh and name == NORMAL)]
    if unnamed and contents.columns is not None and contents.columns.size:
        return loaded | from_columns(contents.columns, unnamed)
    available = ", ".join(
        name for name in contents.names if name and name.lower() not in ("x", "y", "z")
    )
    require(
        not unnamed,
        f"It has no {' and no '.join(unnamed)}. "
        f"Besides x, y and z it has {available or 'nothing':.400}.",
    )
    return loaded


def _convert_fields(channel: str, fields: list[str], contents: Contents) -> np.ndarray:
    values = np.column_stack([contents.fields[name] for name in fields])
    if channel == COLOUR and values.shape[1] == 1 and fields[0].lower().startswith("rgb"):
        values = unpack_colours(values[:, 0])
    elif channel == COLOUR and fields == SPLAT_FIELDS:
        values = np.clip(0.5 + values / np.sqrt(4 * np.pi), 0, 1)
    elif channel == COLOUR and values.shape[1] == 4:
        values = values[:, :3]  # without alpha
    return convert_channel(channel, values)
