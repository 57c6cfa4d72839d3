"""Conversion of stored values to channels, for files and arrays."""

from collections.abc import Sequence

import numpy as np

from point_geometry.cloud import NORMAL, PART, SCENE_POSITION
from point_geometry.files.fields import COLOUR
from pointlens.utils.errors import require

NO_PART = -1

_UNIT_TOLERANCE = 0.05
_MIN_UNIT_FRACTION = 0.8  # a twentieth of a ShapeNetPart shape's normals can be short
_MAX_FLOAT_COLOUR = 1.01  # interpolated colours can slightly exceed 1
_MIN_BYTE_PEAK = 16  # a lower peak above 1 fits neither [0, 1] nor [0, 255]


def get_channel_width(name: str) -> int:
    """Return the column count of channel `name`: 3 for normals, colours and positions, else 1."""
    return 3 if name in (NORMAL, COLOUR, SCENE_POSITION) else 1


def from_columns(columns: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Split the unnamed columns after x, y and z into the channels `names`, in that order.

    Args:
        columns: `(..., C)`, without x, y and z.
        names: The channels. Their widths must add up to C. A lone `part` is the last column.

    Returns:
        `(..., width)` by name, converted as by `convert_channel`.

    Raises:
        PointLensError: If the widths do not add up, or the values cannot be their channel.
    """
    require_channel_names(names)
    if list(names) == [PART]:
        columns = columns[..., -1:]
    widths = [get_channel_width(name) for name in names]
    requested = ", ".join(f"{name} ({width})" for name, width in zip(names, widths, strict=True))
    require(
        columns.shape[-1] == sum(widths),
        f"There are {columns.shape[-1]} unnamed columns after x, y and z, but the channels need "
        f"exactly {sum(widths)}: {requested or 'none requested'}. Keep only those, in that order.",
    )
    ends = np.cumsum(widths)
    channels = {}
    for name, width, end in zip(names, widths, ends, strict=True):
        values = columns[..., end - width : end]
        channels[name] = convert_channel(name, values)
        if name == NORMAL:
            _require_unit_length(values)
    return channels


def require_channel_names(names: Sequence[str]) -> None:
    """Reject duplicate `names`, and a bare string, which would be iterated by character."""
    require(
        not isinstance(names, str) and len(set(names)) == len(names),
        f"Channels must be a list of different names, such as ['normal'], not {names!r}.",
    )


def convert_channel(name: str, values: np.ndarray) -> np.ndarray:
    """Convert to unit normals, colours in [0, 1], int64 parts, or float32 for other channels.

    NaN is preserved, or becomes `NO_PART` for parts. Zero normals stay zero.
    """
    require(values.dtype.kind in "fiub", f"Its {name} holds {values.dtype}, not real numbers.")
    width = get_channel_width(name)
    require(values.shape[-1] == width, f"Its {name} has {values.shape[-1]} columns, not {width}.")
    with np.errstate(all="ignore"):
        if name == NORMAL:
            lengths = np.linalg.norm(values.astype(np.float64), axis=-1, keepdims=True)
            values = values / np.where(lengths == 0, 1, lengths)
        elif name == COLOUR:
            values = np.minimum(values / _infer_colour_scale(values), 1)
        elif name == PART:
            labels = np.where(np.isfinite(values), values, np.int64(NO_PART))
            require(_is_integral(labels), "Its part holds fractions, so it is not a label.")
            return labels.astype(np.int64)
        return values.astype(np.float32)


def unpack_colours(packed: np.ndarray) -> np.ndarray:
    """Decode `(N,)` 0xRRGGBB values, which PCL bit-casts to float32, to `(N, 3)` in [0, 1]."""
    bits, finite = packed, np.ones(len(packed), bool)
    if packed.dtype.kind == "f" and packed.itemsize == 4:
        bits = packed.astype(np.float32).view(np.uint32)
    elif packed.dtype.kind == "f":  # parsed from text, where either form is written
        finite = np.isfinite(packed)
        if not _is_integral(packed[finite]) or np.abs(packed[finite]).max(initial=0) >= 2**32:
            bits = packed.astype(np.float32).view(np.uint32)
    colours = (bits.astype(np.int64)[:, None] >> np.array([16, 8, 0])) & 0xFF
    return np.where(finite[:, None], colours / 255, np.nan)


def _infer_colour_scale(values: np.ndarray) -> float:
    """Infer the full-scale value from the data, since LAS often stores 8 bits in uint16."""
    finite = values[np.isfinite(values)]
    require(finite.min(initial=0) >= 0, "Its colour has negative values, so it is not a colour.")
    peak = float(finite.max(initial=0))
    if peak <= _MAX_FLOAT_COLOUR and values.dtype.kind in "fb":
        return 1.0
    require(
        _MIN_BYTE_PEAK <= peak <= 255 or (peak <= 65535 and _is_integral(finite)),
        f"Its colour reaches {peak:g}, which fits none of 0 to 1, 0 to 255 and 0 to 65535.",
    )
    return 255.0 if peak <= 255 else 65535.0


def _require_unit_length(normals: np.ndarray) -> None:
    lengths = np.linalg.norm(normals.astype(np.float64), axis=-1)
    lengths = lengths[lengths > 0]  # padding and missing points have no normal
    require(len(lengths), "The columns for normal hold only zeros or NaN.")
    require(
        np.mean(np.abs(lengths - 1) <= _UNIT_TOLERANCE) >= _MIN_UNIT_FRACTION,
        f"The columns for normal are not of unit length: their lengths run from "
        f"{lengths.min():.3g} to {lengths.max():.3g}. Check the order of the channels.",
    )


def _is_integral(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool((values == np.floor(values)).all())
