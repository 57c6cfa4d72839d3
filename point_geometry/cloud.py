"""Points with everything that belongs to them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from point_geometry.frames import Axis, swap_up_axis

if TYPE_CHECKING:
    from torch import Tensor

NORMAL, PART, REGION = "normal", "part", "region"
FEATURES = "x"
"""Columns that nobody has named, as torch-geometric calls them."""
SCENE_POSITION = "scene_position"
"""Computed for a block: each coordinate as a fraction of the scene's extent."""
ARGUMENT_PREFIX = "argument:"
"""Of the channels that carry an argument of the model's `forward`."""


def is_internal_channel(name: str) -> bool:
    """Return whether the channel is bookkeeping, and no part of the model's point input."""
    return name == REGION or name.startswith(ARGUMENT_PREFIX)


def get_channel_kind(name: str) -> Literal["direction", "label", "value"]:
    """A direction rotates with the shape, a label is never interpolated, and a value is."""
    is_label = name in (PART, "grid_coord") or is_internal_channel(name)
    return "direction" if name == NORMAL else "label" if is_label else "value"


@dataclass(frozen=True)
class Cloud[Array: (np.ndarray, "Tensor")]:
    """One cloud in NumPy or PyTorch, or a batch of them along leading axes."""

    positions: Array
    """`(..., N, 3)`."""
    index: Array
    """`(..., N)`: each point's row in the model's input before any point was dropped."""
    channels: Mapping[str, Array] = field(default_factory=dict)
    """`(..., N, width)` by name, such as `normal`, `colour` or `part`."""

    @staticmethod
    def from_arrays(
        positions: np.ndarray, channels: Mapping[str, np.ndarray] | None = None
    ) -> Cloud[np.ndarray]:
        """A whole `(N, 3)` cloud."""
        return Cloud(positions, np.arange(len(positions)), dict(channels or {}))

    @staticmethod
    def combine[Other: (np.ndarray, "Tensor")](
        clouds: Sequence[Cloud[Other]], join: Callable[[list[Other]], Other]
    ) -> Cloud[Other]:
        """Stack or concatenate clouds that have the same channels."""
        return Cloud(
            join([cloud.positions for cloud in clouds]),
            join([cloud.index for cloud in clouds]),
            {name: join([c.channels[name] for c in clouds]) for name in clouds[0].channels},
        )

    def map[Other: (np.ndarray, "Tensor")](self, change: Callable[[Array], Other]) -> Cloud[Other]:
        """Apply `change` to the positions, the index and each channel."""
        channels = {name: change(values) for name, values in self.channels.items()}
        return Cloud(change(self.positions), change(self.index), channels)

    def __getitem__(self, key: Any) -> Cloud[Array]:
        """Choose clouds of a batch, or points, as in an array."""
        return self.map(lambda values: values[key])

    def find_position_copy(self) -> slice | None:
        """Return the columns of the unnamed channel that repeat the positions, if any do."""
        values = self.channels.get(FEATURES)
        if values is None or values.ndim != self.positions.ndim:
            return None
        columns = (slice(start, start + 3) for start in range(values.shape[-1] - 2))
        tolerance = 1e-6 * abs(self.positions)
        return next(
            (c for c in columns if (abs(values[..., c] - self.positions) <= tolerance).all()), None
        )

    def move_to(self, positions: Array, position_copy: slice | None) -> Cloud[Array]:
        """Return the cloud at `positions`, with the result of `find_position_copy` updated too."""
        channels = dict(self.channels)
        if position_copy:
            channels[FEATURES] = channels[FEATURES] * 1  # a copy, in NumPy and in PyTorch
            channels[FEATURES][..., position_copy] = positions
        return replace(self, positions=positions, channels=channels)

    def swap_up_axis(self, up: Axis | None, to: Axis | None) -> Cloud[Array]:
        """With the axis `up` moved to `to`."""
        channels = {
            name: swap_up_axis(values, up, to) if get_channel_kind(name) == "direction" else values
            for name, values in self.channels.items()
        }
        return replace(self, positions=swap_up_axis(self.positions, up, to), channels=channels)
