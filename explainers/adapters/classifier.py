"""A model, with its card and the options for calling it."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from explainers.adapters.base import Adapter, BuiltinAdapter, Forward
from explainers.adapters.collation import Collate
from explainers.adapters.evidence import find_output_evidence
from explainers.adapters.functions import CallableModel
from explainers.adapters.isolation import isolate_model
from explainers.adapters.output_inference import parse_output_option
from explainers.adapters.probing import Probe
from explainers.adapters.scheduling import (
    Evaluate,
    evaluate_within_memory,
    get_point_budget,
    plan_calls,
)
from explainers.adapters.user import UserAdapter
from explainers.constants import LAYOUTS, Layout
from explainers.targets import PREDICTION, Target
from point_geometry.batch import PointBatch
from point_geometry.card import DEFAULT_POINT_COUNT, ModelCard
from point_geometry.cloud import Cloud
from point_geometry.network import PointNetwork
from pointlens.utils.errors import require
from pointlens.utils.threads import is_worker_thread, limit_torch_threads, parallel_map

Parse = Callable[[Any], Any]
_PARALLEL_WRAPPERS = nn.DataParallel, nn.parallel.DistributedDataParallel


class Classifier:
    """A model, and how to call it. `explain()` builds one; build your own to set its options.

    Args:
        model: A module or a function: a classifier, a segmenter, an encoder or a regressor.
        layout: Its input: `BN3`, `B3N`, `geometric` (a torch-geometric `Batch`), `pos_batch` (that
            batch's fields), `list` (one `(N, 3 + C)` tensor a cloud) or `pointcept` (a dict). By
            default, the one of the first four that it accepts.
        batch_size: The most clouds in one call. By default, set by the device's free memory.
        card: What it was trained on, if the model does not record that.
        output: What it returns, where that cannot be inferred: `KIND`, the `KEY` of an entry in
            its tuple or dict, `KEY:KIND`, a function that extracts the scores, or
            `(function, KIND)`. The kinds are `logits`, `log_probabilities`, `probabilities`, one
            `logit`, independent `sigmoids` or their `multilabel` logits, `embedding` and `value`.
        arguments: Further keyword arguments of `forward`. A tensor may have a row for each input,
            or for each point.
        collate: In place of `layout`, a function from a `PointBatch` to a tuple of the model's
            arguments. It runs after points are removed, so voxelising belongs there.
        half_precision: Search under autocast, if that changes the model's output by at most 3%.
            Reported scores are always computed in the model's own precision.
    """

    def __init__(
        self,
        model: nn.Module | Callable[..., Any],
        layout: Layout | None = None,
        batch_size: int | None = None,
        card: ModelCard | None = None,
        output: str | int | Parse | tuple[Parse, str] | None = None,
        arguments: Mapping[str, Any] | None = None,
        *,
        collate: Collate | None = None,
        half_precision: bool = False,
    ) -> None:
        model = model.module() if isinstance(model, torch.export.ExportedProgram) else model
        require(
            callable(model) and not isinstance(model, type),
            f"The model must be an nn.Module or a function, not {model!r:.80}.",
        )
        require(layout in (None, *LAYOUTS), f"layout is {layout!r}; expected one of {LAYOUTS}.")
        require(not (layout and collate), "Pass `layout=...` or `collate=...`, not both.")
        require(
            batch_size is None or batch_size >= 1, f"batch_size is {batch_size}; expected >= 1."
        )
        self.layout, self.collate, self.batch_size = layout, collate, batch_size
        self.output, self.arguments = output, dict(arguments or {})
        self.half_precision = half_precision
        self.returns_values = parse_output_option(self._split_output()[1])[1] == "value"
        self._sessions: set[int] = set()
        self._bind(model if isinstance(model, nn.Module) else CallableModel(model), card)

    def _bind(self, module: nn.Module, card: ModelCard | None) -> None:
        while isinstance(module, _PARALLEL_WRAPPERS) or hasattr(module, "_orig_mod"):  # compiled
            module = getattr(module, "_orig_mod", None) or module.get_submodule("module")
        recorded = getattr(module, "card", None)
        card = recorded.update(card) if isinstance(recorded, ModelCard) else card
        self.adapter = self._create_adapter(module, card)
        self.model, self.device = self.adapter.model, self.adapter.device
        self.parallel = self.adapter.thread_safe and self.device.type == "cpu"

    def _create_adapter(self, module: nn.Module, card: ModelCard | None) -> Adapter:
        if isinstance(getattr(module, "network", None), PointNetwork) and hasattr(module, "card"):
            module = module.get_submodule("network")  # one of our LightningModules
        if isinstance(module, PointNetwork) and module.card:
            card = ModelCard(num_points=DEFAULT_POINT_COUNT, frame="unit").update(card)
        if isinstance(module, PointNetwork) and self.output is None and self.collate is None:
            return BuiltinAdapter(module, card)
        probe = Probe(self.layout, self.collate, *self._split_output())
        adapter = UserAdapter(module, card, probe, self.arguments)
        adapter.evidence, adapter.half_precision = find_output_evidence(module), self.half_precision
        return adapter

    def _split_output(self) -> tuple[Parse | None, str | int | None]:
        if isinstance(self.output, tuple):
            return self.output
        return (self.output, None) if callable(self.output) else (None, self.output)

    @property
    def card(self) -> ModelCard | None:
        return self.adapter.card

    def replace(self, model: nn.Module | None = None, card: ModelCard | None = None) -> Self:
        """Return a copy with the same options, and another model or card."""
        result = object.__new__(type(self))
        vars(result).update(vars(self), _sessions=set())
        result._bind(self.model if model is None else model, card or self.card)
        result.adapter.evidence |= self.adapter.evidence
        return result

    @contextmanager
    def session(self, seed: int = 0) -> Iterator[None]:
        """Enter the context within which the model may be called. Contexts may be nested."""
        if is_worker_thread() or (thread := threading.get_ident()) in self._sessions:
            yield
            return
        threads = limit_torch_threads() if self.parallel else nullcontext()
        with isolate_model(self.model, self.device) as reset_buffers, threads:
            self.adapter.seed, self.adapter.reset_buffers = seed, reset_buffers
            self._sessions.add(thread)
            try:
                yield
            finally:
                self._sessions.remove(thread)
                self.adapter.reset_buffers = None

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Map `function` over `items`, on all cores where the model is thread-safe."""
        return parallel_map(function, items) if self.parallel else [function(i) for i in items]

    def map_calls(
        self, evaluate: Evaluate, sizes: Sequence[int], example: PointBatch, gradients: bool = False
    ) -> Tensor:
        """Group clouds of these `sizes` into model calls, and return a row for each, in order."""
        traits, budget = self.adapter.get_traits(example), get_point_budget(self.adapter, gradients)
        calls = plan_calls(sizes, traits, budget, self.batch_size)
        rows = torch.cat(self.map(partial(evaluate_within_memory, self.adapter, evaluate), calls))
        order = torch.tensor(list(chain(*calls))).argsort()
        return rows[order.to(rows.device, non_blocking=True)]

    def compute_scores(
        self, batch: PointBatch, target: Target, forward: Forward | None = None
    ) -> Tensor:
        """Call the model once, and return the result of `target.compute_scores`."""
        padded = self.adapter.pad(batch)
        return target.compute_scores((forward or self.adapter)(padded), padded)[: len(batch)]

    def score_batch(self, batch: PointBatch, target: Target) -> Tensor:
        """Return `compute_scores` for a batch of any size, without gradients."""

        @torch.no_grad()
        def evaluate(rows: Tensor, call: list[int]) -> Tensor:
            return self.compute_scores(batch.select(rows, [batch.sizes[i] for i in call]), target)

        return self.map_calls(evaluate, batch.sizes, batch)

    def predict(
        self, clouds: Sequence[Cloud[np.ndarray]] | PointBatch, target: Target = PREDICTION
    ) -> Tensor:
        """Return `(B, classes)` probabilities, or `(B, 1)` scores of a target with no classes."""
        batch = clouds if isinstance(clouds, PointBatch) else PointBatch.pack(clouds, self.device)
        with self.session():
            scores = target.to_score(self.score_batch(batch, target))
        require(scores.isfinite().all(), "The model returns NaN or infinity for this input.")
        return scores

    def get_score_names(self, target: Target | None, count: int) -> tuple[str, ...]:
        """Return a name for each of the `count` columns of `predict`."""
        kind, names = (target or PREDICTION).kind, self.adapter.class_names
        if kind not in ("class", "region"):
            return (kind,)
        names = names or tuple(f"class {index}" for index in range(count))
        require(len(names) == count, f"The model has {count} classes, but {len(names)} are named.")
        return names
