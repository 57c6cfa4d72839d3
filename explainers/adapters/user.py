"""Calling a user's model through a `collate` function and an output parser."""

import copy
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from explainers.adapters.arguments import collate_arguments
from explainers.adapters.base import Adapter, Forward, ModelTraits
from explainers.adapters.collation import Collate, Keywords
from explainers.adapters.isolation import SharedRandomRows, reseed
from explainers.adapters.outputs import Output, OutputSpec, Purpose, get_tensors
from point_geometry.batch import PointBatch
from point_geometry.card import ModelCard
from pointlens.utils.devices import CudaRedirectMode

MAX_HALF_PRECISION_ERROR = 0.03


@dataclass(frozen=True)
class Convention:
    """How a model is called: one function for its input, and one for its output."""

    name: str
    """The layout, for messages."""
    collate: Collate
    parse: Callable[[Any], Any] = lambda raw: raw
    feature_names: tuple[str, ...] = ()
    redirects_cuda: bool = False
    """Whether the model hard-codes `cuda`."""
    shared_draws: frozenset[int] = frozenset()
    """The ordinals of the random operations that draw one row a cloud."""

    def call(self, adapter: UserAdapter, batch: PointBatch) -> Any:
        """Return the model's parsed output. Every call starts from the same state."""
        reseed(adapter.seed, adapter.device)
        if adapter.reset_buffers:
            adapter.reset_buffers()
        positions = batch.positions.to(adapter.dtype)
        batch = replace(batch, positions=positions, feature_names=self.feature_names)
        keywords = collate_arguments(adapter.arguments, batch)
        with ExitStack() as stack:
            if self.redirects_cuda:
                stack.enter_context(CudaRedirectMode(adapter.device))
            if self.shared_draws and len(batch) > 1:
                stack.enter_context(SharedRandomRows(self.shared_draws))
            inputs = self.collate(batch)
            if isinstance(inputs, Keywords):
                keywords, inputs = inputs.values | keywords, ()
            inputs = inputs if isinstance(inputs, tuple) else (inputs,)
            return self.parse(adapter.model(*inputs, **keywords))


@dataclass(frozen=True)
class Interface:
    """All that is known about calling a model. It is declared, or found once by probing."""

    convention: Convention
    traits: ModelTraits
    get_spec: Callable[[Purpose], OutputSpec] = lambda purpose: OutputSpec()
    find_min_point_count: Callable[[PointBatch], int] = lambda batch: 0
    """By default, the model gets exactly the kept points, however few."""


class UserAdapter(Adapter):
    """Calls any module. `resolve` supplies its `Interface` when the first batch arrives."""

    bytes_per_point = 2**17
    half_precision = False
    _is_half_precision_checked = False

    def __init__(
        self,
        model: nn.Module,
        card: ModelCard | None,
        resolve: Callable[[UserAdapter, PointBatch], Interface],
        arguments: dict[str, Any],
    ) -> None:
        if any(tensor.is_inference() for tensor in (*model.parameters(), *model.buffers())):
            with torch.inference_mode(False):  # inference tensors cannot take part in a gradient
                model = copy.deepcopy(model)
        super().__init__(model, card)
        # A plain DGCNN's edges take 20 MB for 1024 points, and larger tensors cost half more.
        self.cpu_point_budget = 2**10 * max(torch.get_num_threads() // 2, 1)
        self.arguments, self._resolve = arguments, resolve
        self._interface: Interface | None = None
        self._min_point_counts: dict[int, int] = {}

    def __call__(self, batch: PointBatch) -> Output:
        interface = self.get_interface(batch)
        return Output(interface.convention.call(self, batch), len(batch), interface.get_spec)

    def get_interface(self, batch: PointBatch) -> Interface:
        self._interface = self._interface or self._resolve(self, batch)
        return self._interface

    def get_traits(self, batch: PointBatch) -> ModelTraits:
        return self.get_interface(batch).traits

    def get_spec(self, batch: PointBatch, purpose: Purpose) -> OutputSpec:
        return self.get_interface(batch).get_spec(purpose)

    def get_subset_forward(self, whole: PointBatch, rough: bool) -> Forward:
        if rough and self.half_precision and not self._is_half_precision_checked:
            self._check_half_precision(self.pad(whole.repeat_first(whole.sizes[:1])))
        return self._forward_half if rough and self.half_precision else self

    def _forward_half(self, batch: PointBatch) -> Output:
        with torch.autocast(self.device.type):
            return self(batch)

    @torch.no_grad()
    def _check_half_precision(self, batch: PointBatch) -> None:
        exact, half = (
            torch.cat([tensor.float().flatten() for tensor in get_tensors(output.raw).values()])
            for output in (self(batch), self._forward_half(batch))
        )
        error = float((half - exact).norm() / (exact - exact.mean()).norm())
        self.half_precision, self._is_half_precision_checked = (
            error <= MAX_HALF_PRECISION_ERROR,
            True,
        )
        if not self.half_precision:
            warnings.warn(
                f"Half precision changes this model's output by {error:.0%}, so float32 is used.",
                stacklevel=2,
            )

    def find_min_point_count(self, batch: PointBatch) -> int:
        if (size := batch.sizes[0]) not in self._min_point_counts:
            self._min_point_counts[size] = self.get_interface(batch).find_min_point_count(batch)
        return self._min_point_counts[size]
