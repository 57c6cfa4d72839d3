"""Finding a model's per-point layers, and verifying which point each of their rows belongs to.

A layer follows the input if shuffling the points shuffles its rows in the same way. Any other
layer needs positions that the model itself selects, over which its features vary smoothly.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from explainers.adapters.base import Adapter
from point_geometry.batch import PointBatch
from point_geometry.cloud import REGION
from point_geometry.search.neighbours import find_knn

MIN_ROWS = 9
"""Fewer rows are pooled features, not points."""
MAX_PROBED_CHANNELS = 64
MIN_SHUFFLE_CORRELATION, MIN_NEIGHBOUR_CORRELATION = 0.5, 0.25
MAX_RELATIVE_DISTANCE = 0.03
"""Of selected positions from the input's points, on average, over the input's extent."""
_SELECTIONS = ("__getitem__", "gather", "index_select", "take_along_dim", "stack", "cat")


@dataclass(frozen=True)
class PointLayer:
    """One call of a module: a shared activation is called in several places."""

    name: str
    call: int
    channels_first: bool
    first_row: int = 0
    """1 skips a class token."""
    follows_input: bool = True

    def arrange(self, tensor: Tensor, cloud_count: int) -> Tensor:
        """Return this layer's output, or its gradient, as `(B, M, C)`."""
        tensor = tensor.detach().float()
        rows = tensor.flatten(2).mT if self.channels_first else tensor
        return rows.reshape(cloud_count, -1, rows.shape[-1])[:, self.first_row :]


def probe_layers(adapter: Adapter, batch: PointBatch) -> tuple[list[PointLayer], list[str]]:
    """Return the per-point layers in order, and the later ones whose rows match no points."""
    if (size := batch.sizes[0]) in adapter.layers:
        return adapter.layers[size]
    # The first point stays, because farthest-point sampling often starts from it.
    shuffle = torch.randperm(size - 1, generator=torch.Generator().manual_seed(0)) + 1
    order = nn.functional.pad(shuffle, (1, 0)).to(adapter.device)
    original = batch.repeat_first([size]).sort_points()
    channels = {name: values[order] for name, values in original.channels.items()}
    channels.pop(REGION, None)  # which would restore the order
    shuffled = replace(original, positions=original.positions[order], channels=channels)
    before, _ = _record_layers(adapter, original)
    after, candidates = _record_layers(adapter, shuffled)
    layers: list[PointLayer] = []
    unmatched: list[str] = []
    for key, views in after.items():
        matched = [
            layer
            for layer, rows in views.items()
            if len(rows) == size
            and (earlier := before.get(key, {}).get(layer, rows[:0])).shape == rows.shape
            and _correlate(earlier[order], rows) > MIN_SHUFFLE_CORRELATION
        ] or [
            replace(layer, first_row=first, follows_input=False)
            for layer, rows in views.items()
            for first in (0, 1)
            if match_positions(rows[first:], candidates) is not None
        ]
        layers += matched[:1]
        is_wide = any(rows.shape[1] >= MIN_ROWS for rows in views.values())
        unmatched = [] if matched else unmatched + [key[0]] * is_wide
    adapter.layers[size] = layers, unmatched
    return layers, unmatched


def match_positions(features: Tensor, candidates: dict[int, list[Tensor]]) -> Tensor | None:
    """Return the `(M, 3)` candidate over which `(M, C)` features vary most smoothly, if any."""
    scored = [
        (_correlate(features, features[find_knn(p[None], p[None], 2)[0]].sum(1) - features), p)
        for p in candidates.get(len(features), ())
    ]
    score, positions = max(scored, key=lambda pair: pair[0], default=(0, None))
    return positions if score > max(MIN_NEIGHBOUR_CORRELATION, 2 / len(features) ** 0.5) else None


def select_features(output: Any) -> Tensor | None:
    """Return a module's output or, of a tuple such as `(x, pos, batch)`, its features."""
    items = output if type(output) in (tuple, list) else [output]
    tensors = [item for item in items if isinstance(item, Tensor) and item.is_floating_point()]
    return max(tensors, key=Tensor.numel, default=None)


class PositionRecorder(TorchFunctionMode):
    """Keeps the results of indexing that could be positions of the model's own choice."""

    def __init__(self, enabled: bool = True) -> None:
        super().__init__()
        self.enabled, self._tensors = enabled, list[Tensor]()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if self.enabled and function.__name__ in _SELECTIONS and result.is_floating_point():
            sizes = sorted(result.shape[-2:])
            if result.dim() in (2, 3) and 3 <= sizes[0] <= 12 and sizes[1] >= MIN_ROWS:
                self._tensors.append(result.detach().float().clone())
        return result

    def get_candidates(self, points: Tensor, cloud_count: int) -> dict[int, list[Tensor]]:
        """Return the first cloud's `(M, 3)` tensors that lie on its `points`, by M."""
        limit = MAX_RELATIVE_DISTANCE * (points.amax(0) - points.amin(0)).norm()
        candidates = defaultdict(list)
        for tensor in self._tensors:
            first = tensor[0] if tensor.dim() == 3 else tensor[: len(tensor) // cloud_count]
            positions = (first if len(first) > first.shape[1] else first.T)[:, :3].contiguous()
            if positions.shape[1] == 3 and len(positions) > 1 and positions.isfinite().all():
                nearest = points[find_knn(positions[None], points[None], 1).flatten()]
                if (nearest - positions).norm(dim=1).mean() < limit:
                    candidates[len(positions)].append(positions)
        return candidates


@contextmanager
def register_hooks(model: nn.Module, observe: Callable[[str, int, Any], Any]) -> Iterator[None]:
    """Pass `observe` each submodule's outputs on this thread. A result replaces the output."""
    calls: Counter[str] = Counter()
    thread = threading.get_ident()

    def run_hook(name: str, module: nn.Module, inputs: Any, output: Any) -> Any:
        if threading.get_ident() != thread:
            return None
        calls[name] += 1
        return observe(name, calls[name], output)

    with ExitStack() as stack:
        for name, module in model.named_modules():
            if name and not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(module.register_forward_hook(partial(run_hook, name)))
        yield


@torch.no_grad()
def _record_layers(
    adapter: Adapter, cloud: PointBatch
) -> tuple[dict[tuple[str, int], dict[PointLayer, Tensor]], dict[int, list[Tensor]]]:
    """Return each way to read each module's output as `(M, C)` rows, and candidate positions."""
    batch, recorder = adapter.pad(cloud), PositionRecorder()
    outputs: dict[tuple[str, int], dict[PointLayer, Tensor]] = defaultdict(dict)

    def record(name: str, call: int, output: Any) -> None:
        tensor = select_features(output)
        if tensor is None or tensor.dim() < 2 or len(tensor) % len(batch):
            return
        is_dense = tensor.dim() > 2 and len(tensor) == len(batch)
        orientations = [False] * (tensor.dim() == 2 or (is_dense and tensor.dim() == 3))
        orientations += [True] * (is_dense and sum(size > 1 for size in tensor.shape[2:]) == 1)
        for layer in (PointLayer(name, call, first) for first in orientations):
            rows = layer.arrange(tensor, len(batch))[0]
            rows = rows[:, :: -(-rows.shape[1] // MAX_PROBED_CHANNELS)]
            if len(rows) >= MIN_ROWS and (layer.channels_first or rows.shape[1] > 1):
                outputs[name, call][layer] = rows.clone()

    with register_hooks(adapter.model, record), recorder:
        adapter.forward_modules(batch)
    return outputs, recorder.get_candidates(cloud.positions, len(batch))


def _correlate(first: Tensor, second: Tensor) -> float:
    """Return the correlation over rows, pooled over channels. It is 0 for constant rows."""
    a, b = ((x - x.mean(0)).nan_to_num(0, 0, 0).flatten() for x in (first, second))
    return float(torch.cosine_similarity(a, b, dim=0, eps=1e-20))
