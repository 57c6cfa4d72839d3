"""The interface through which every model is called, and its form for our own networks."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import torch
from torch import nn

from explainers.adapters.evidence import Evidence
from explainers.adapters.outputs import Output, OutputSpec, Purpose
from point_geometry.batch import PointBatch
from point_geometry.card import ModelCard
from point_geometry.cloud import REGION
from point_geometry.network import PointNetwork, fold_network
from pointlens.utils.compute import use_kernels

Forward = Callable[[PointBatch], Output]


@dataclass(frozen=True)
class ModelTraits:
    """How a model's calls may be filled."""

    channels: tuple[str, ...] = ()
    """The channels that it receives."""
    can_batch: bool = True
    """False if a cloud's score depends on the other clouds of its call."""
    mixes_sizes: bool = False
    """Whether clouds of different sizes can share a call."""
    min_cloud_count: int = 1
    """A call with fewer clouds is filled with copies."""
    has_gradients: bool = True


class Adapter(ABC):
    """Calls one model on a `PointBatch`."""

    thread_safe = False
    cpu_point_budget: int
    """Points in one call on a CPU. Larger calls leave the cache."""
    bytes_per_point: int
    """An estimate of a call's peak memory on a device."""

    def __init__(self, model: nn.Module, card: ModelCard | None) -> None:
        self.model, self.card, self.seed = model, card, 0
        tensors = chain(model.parameters(), model.buffers())
        weight = next((t for t in tensors if t.is_floating_point()), torch.empty(0))
        self.device, self.dtype = weight.device, weight.dtype
        self.layers: dict[int, Any] = {}
        """The result of probing its layers, by point count."""
        self.evidence: set[Evidence] = set()
        self.reset_buffers: Callable[[], None] | None = None
        """Within a session, it undoes what earlier calls did to the model's buffers."""

    @abstractmethod
    def __call__(self, batch: PointBatch) -> Output:
        """Call the model once."""

    @abstractmethod
    def get_traits(self, batch: PointBatch) -> ModelTraits:
        """Return the model's traits. The first call may probe the model with `batch`."""

    @abstractmethod
    def find_min_point_count(self, batch: PointBatch) -> int:
        """Return the size of the smallest subset of the first cloud that the model accepts."""

    def get_spec(self, batch: PointBatch, purpose: Purpose) -> OutputSpec:
        """Return how the model's output is read."""
        return OutputSpec()

    def forward_modules(self, batch: PointBatch) -> Output:
        """Call the model so that the forward hooks of its layers run."""
        return self(batch)

    def get_subset_forward(self, whole: PointBatch, rough: bool) -> Forward:
        """Return a gradient-free call for subsets of `whole`. If `rough`, it may approximate."""
        return self

    def pad(self, batch: PointBatch) -> PointBatch:
        """Return `batch` in input order, with copies of a lone cloud if the model needs several."""
        count = self.get_traits(batch).min_cloud_count
        if REGION in batch.channels:  # its points were moved to the end
            batch = batch.sort_points()
        return batch.repeat_first(batch.sizes[:1] * count) if len(batch) < count else batch

    @property
    def class_names(self) -> tuple[str, ...] | None:
        return self.card.class_names if self.card else None


class BuiltinAdapter(Adapter):
    """Calls a frozen copy of a `PointNetwork`, with batch norm folded in. It needs no probing."""

    thread_safe, bytes_per_point = True, 2**14
    model: PointNetwork

    def __init__(self, network: PointNetwork, card: ModelCard | None) -> None:
        with torch.inference_mode(False):
            super().__init__(copy.deepcopy(network).float().eval().requires_grad_(False), card)
        self.cpu_point_budget = network.cpu_points
        self._folded: dict[bool, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_folded": {}}  # packed weights cannot be copied

    def __call__(self, batch: PointBatch) -> Output:
        return Output(self._get_folded(rough=False)(self.collate(batch)), len(batch))

    def get_traits(self, batch: PointBatch) -> ModelTraits:
        return ModelTraits(self.card.channels if self.card else ())

    def find_min_point_count(self, batch: PointBatch) -> int:
        return self.model.min_points

    def forward_modules(self, batch: PointBatch) -> Output:
        return Output(self.model(self.collate(batch)), len(batch))

    def get_subset_forward(self, whole: PointBatch, rough: bool) -> Forward:
        network, index = self._get_folded(rough), whole.point_index
        if len(whole) == 1 and use_kernels(whole.positions) and index.diff().eq(1).all():
            bound, first = network.bind_cloud(self.collate(whole)[0]), index[0]
            return lambda batch: Output(
                bound(batch.to_dense(batch.point_index - first)), len(batch)
            )
        return lambda batch: Output(network(self.collate(batch)), len(batch))

    def collate(self, batch: PointBatch) -> torch.Tensor:
        return replace(batch, feature_names=self.get_traits(batch).channels).to_dense()

    def _get_folded(self, rough: bool) -> PointNetwork:
        if rough not in self._folded:
            self._folded[rough] = fold_network(self.model, rough)
        return self._folded[rough]
