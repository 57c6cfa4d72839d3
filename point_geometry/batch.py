"""Clouds of any sizes, packed into one set of tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from point_geometry.cloud import Cloud
from pointlens.utils.errors import require


@dataclass(frozen=True)
class PointBatch:
    """B clouds with P points in all, one after another and without padding.

    A `collate` function receives one, and returns the model's arguments.

    Args:
        positions: `(P, 3)`.
        channels: `(P, width)` by name, such as `normal` or `intensity`.
        sizes: Each cloud's point count.
        point_index: `(P,)`: each row's index in its sample, before any point was removed.
        cloud_sample: `(B,)`: the index of the sample that each cloud is a copy or a subset of.
        feature_names: The channels that follow x, y and z in the model's input.
    """

    positions: Tensor
    channels: Mapping[str, Tensor]
    sizes: tuple[int, ...]
    point_index: Tensor
    cloud_sample: Tensor
    feature_names: tuple[str, ...] = ()

    @staticmethod
    def from_dense(clouds: Cloud[Tensor], cloud_sample: Tensor | None = None) -> PointBatch:
        """Pack `(B, N)` clouds. By default, each is its own sample."""
        count, size = clouds.index.shape
        rows = clouds.map(lambda values: values.flatten(0, 1))
        if cloud_sample is None:
            cloud_sample = torch.arange(count, device=clouds.index.device)
        return PointBatch(rows.positions, rows.channels, (size,) * count, rows.index, cloud_sample)

    @staticmethod
    def pack(clouds: Sequence[Cloud[np.ndarray]], device: torch.device) -> PointBatch:
        """Pack NumPy clouds of any sizes on `device`. Each is its own sample."""
        rows = Cloud.combine(clouds, np.concatenate).map(lambda v: torch.from_numpy(v).to(device))
        sizes, samples = (
            tuple(len(c.index) for c in clouds),
            torch.arange(len(clouds), device=device),
        )
        return PointBatch(rows.positions, rows.channels, sizes, rows.index, samples)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def offsets(self) -> Tensor:
        """`(B,)`: the row at which each cloud ends, as in Pointcept."""
        return self._counts.cumsum(0)

    @cached_property
    def batch(self) -> Tensor:
        """`(P,)`: each row's cloud, as in torch-geometric."""
        return torch.repeat_interleave(self._counts, output_size=len(self.positions))

    @property
    def sample_index(self) -> Tensor:
        """`(P,)`: each row's sample."""
        return self.cloud_sample[self.batch]

    @property
    def points(self) -> Tensor:
        """`(P, 3 + C)`: a copy of the positions, followed by the channels `feature_names`."""
        missing = ", ".join(name for name in self.feature_names if name not in self.channels)
        require(not missing, f"The model takes {missing} after x, y and z, which this input lacks.")
        columns = (self.channels[name].to(self.positions.dtype) for name in self.feature_names)
        return torch.column_stack([self.positions, *columns])

    def to_list(self) -> list[Tensor]:
        """Return one `(N, 3 + C)` tensor a cloud."""
        return list(self.points.split(self.sizes))

    def to_dense(self, values: Tensor | None = None) -> Tensor:
        """Return `(P, ...)` `values`, by default `points`, as `(B, N, ...)`. For equal sizes."""
        if len(sizes := set(self.sizes)) > 1:
            require(False, f"Cannot stack clouds with different point counts: {sorted(sizes)}.")
        return (self.points if values is None else values).unflatten(0, (len(self), self.sizes[0]))

    def select(self, clouds: Tensor, sizes: Sequence[int]) -> PointBatch:
        """Return the clouds at the indices `clouds`, each cut or repeated to its size."""
        rows = self.positions.new_empty(sum(sizes), 0)
        result = PointBatch(rows, {}, tuple(sizes), rows, self.cloud_sample[clouds])
        owners, starts = clouds[result.batch], result.offsets - result._counts
        within = torch.arange(len(rows), device=rows.device) - starts[result.batch]
        index = (self.offsets - self._counts)[owners] + within % self._counts[owners]
        return replace(self.take_rows(index), sizes=result.sizes, cloud_sample=result.cloud_sample)

    def sort_points(self) -> PointBatch:
        """Return the batch with each cloud's points in their sample's order."""
        return self.take_rows((self.batch * 2**32 + self.point_index).argsort(stable=True))

    def repeat_first(self, sizes: Sequence[int]) -> PointBatch:
        """Return copies of the first cloud with these sizes."""
        return self.select(self.cloud_sample.new_zeros(len(sizes)), sizes)

    def take_rows(self, rows: Tensor) -> PointBatch:
        """Return the batch with these `(P,)` rows in place of its own."""
        channels = {name: values.index_select(0, rows) for name, values in self.channels.items()}
        positions, index = (x.index_select(0, rows) for x in (self.positions, self.point_index))
        return replace(self, positions=positions, channels=channels, point_index=index)

    @cached_property
    def _counts(self) -> Tensor:
        return torch.tensor(self.sizes).to(self.positions.device, non_blocking=True)
