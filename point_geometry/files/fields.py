"""Mapping of channel names to the field names used in files."""

from collections.abc import Sequence

from point_geometry.cloud import NORMAL, PART
from pointlens.utils.errors import require

COLOUR, INTENSITY = "colour", "intensity"
NORMAL_FIELDS, COLOUR_FIELDS = ["nx", "ny", "nz"], ["red", "green", "blue"]
SPLAT_FIELDS = ["f_dc_0", "f_dc_1", "f_dc_2"]
"""A Gaussian splat's colour, as coefficients of the constant spherical harmonic."""

# In order of preference. A lone field holds all of a channel's columns.
_FIELD_ALIASES = {
    NORMAL: [
        NORMAL_FIELDS,
        *([prefix + axis for axis in "xyz"] for prefix in ("normal_", "normal", "normal ")),
        *([name] for name in ("normal", "normals", "vertex_normals")),
    ],
    COLOUR: [
        COLOUR_FIELDS,
        ["r", "g", "b"],
        ["rf", "gf", "bf"],
        [f"diffuse_{name}" for name in COLOUR_FIELDS],
        *([name] for name in ("rgb", "rgba", "colour", "colours", "color", "colors")),
        ["vertex_colors"],
        SPLAT_FIELDS,
    ],
    PART: [["part"], ["parts"], ["label"], ["labels"]],
}


def find_channel_fields(channel: str, names: Sequence[str]) -> list[str]:
    """Return the `names` that hold `channel`, ignoring case, or an empty list."""
    for aliases in _FIELD_ALIASES.get(channel, [[channel]]):
        matches = [
            [name for name in names if _normalise_name(name) == _normalise_name(field)]
            for field in aliases
        ]
        if all(matches):
            fields = [name for match in matches for name in match]
            require(len(fields) == len(aliases), f"It names {channel} twice: {', '.join(fields)}.")
            return fields
    return []


def find_required_fields(channels: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the `names` that a reader must load for `channels`."""
    return list(
        dict.fromkeys(name for channel in channels for name in find_channel_fields(channel, names))
    )


def _normalise_name(name: str) -> str:
    return name.lower().removeprefix("scalar_")  # CloudCompare's prefix in PLY files
