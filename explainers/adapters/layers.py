"""Reading a model's per-point layers, for the methods that draw their features."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from explainers.adapters.base import BuiltinAdapter
from explainers.adapters.layer_probing import (
    PointLayer,
    PositionRecorder,
    match_positions,
    probe_layers,
    register_hooks,
    select_features,
)
from explainers.adapters.outputs import Output
from explainers.methods.common.anchors import Interpolation
from explainers.task import Task
from point_geometry.batch import PointBatch
from pointlens.utils.errors import PointLensError, require


class Activations(NamedTuple):
    """A layer's features for M points of each cloud."""

    positions: Tensor
    """`(B, M, 3)`."""
    values: Tensor
    """`(B, M, C)`."""
    gradients: Tensor | None
    """Of the target's logit, if requested."""


def compute_layer_saliency(
    task: Task, name: str | None, gradients: bool, reduce: Callable[[Activations], Tensor]
) -> Tensor:
    """Return `(B, N)`: `reduce` of the named, or else the last, per-point layer."""
    adapter, size = task.classifier.adapter, task.batch.sizes[0]
    layer = None if isinstance(adapter, BuiltinAdapter) and not name else _find_layer(task, name)
    task.evaluations += 1

    @torch.enable_grad()
    def evaluate(rows: Tensor, call: list[int]) -> Tensor:
        if layer and not layer.follows_input and len(call) > 1:  # each has its own positions
            return torch.cat([evaluate(row, call[:1]) for row in rows.split(1)])
        batch = task.batch.select(rows, [size] * len(call))
        activations = _read_layer(task, layer, adapter.pad(batch), gradients)
        values, points = reduce(activations)[: len(call)], batch.to_dense(batch.positions)
        positions = activations.positions[: len(call)]
        if not torch.equal(positions, points):
            values = Interpolation(positions, points, k=3, softness=0)(values)
        return values[:, : task.points.shape[1]]

    return task.classifier.map_calls(evaluate, task.batch.sizes, task.batch, gradients=True)


def has_point_layer(task: Task) -> bool:
    """Return whether there is a last per-point layer, and the model gives gradients."""
    if isinstance(task.classifier.adapter, BuiltinAdapter):
        return True
    if not task.traits.has_gradients:
        return False
    layers, unmatched = probe_layers(task.classifier.adapter, task.batch)
    return bool(layers) and not unmatched


def _find_layer(task: Task, name: str | None) -> PointLayer:
    layers, unmatched = probe_layers(task.classifier.adapter, task.batch)
    names = ", ".join(dict.fromkeys(layer.name for layer in layers))
    require(
        name or not unmatched,
        f"The rows of layer {''.join(unmatched[-1:])} cannot be matched to the input's points, so "
        "this model's last per-point layer cannot be drawn. Use rank"
        + (f", or name an earlier layer: {names}." if names else "."),
    )
    require(layers, "No module of this model returns a feature for each point. Use rank instead.")
    layers = [layer for layer in layers if name in (None, layer.name)]
    require(layers, f"{name!r} is not a per-point layer. Choose from: {names}.")
    return layers[-1]


def _read_layer(
    task: Task, layer: PointLayer | None, batch: PointBatch, gradients: bool
) -> Activations:
    adapter, points = task.classifier.adapter, batch.to_dense(batch.positions)
    if layer is None:
        assert isinstance(adapter, BuiltinAdapter)
        positions, leaf, classify = adapter.model.extract_features(adapter.collate(batch))
        output = Output(classify(leaf.requires_grad_()), len(batch))
        arrange: Callable[[Tensor], Tensor] = Tensor.detach
    else:
        leaves, recorder = [], PositionRecorder(enabled=not layer.follows_input)

        def detach_output(name: str, call: int, output: Any) -> Any:
            if (name, call) != (layer.name, layer.call):
                return None
            features = select_features(output)
            assert features is not None
            leaves.append(features.detach().requires_grad_())
            copy = leaves[0].clone()  # the next layer may work in place
            if isinstance(output, Tensor):
                return copy
            return type(output)(copy if item is features else item for item in output)

        def arrange(tensor: Tensor) -> Tensor:
            return layer.arrange(tensor, len(batch))

        with register_hooks(adapter.model, detach_output), recorder:
            output = adapter.forward_modules(batch)
        leaf, positions = leaves[0], points
        if not layer.follows_input:
            candidates = recorder.get_candidates(points[0], len(batch))
            if (matched := match_positions(arrange(leaf)[0], candidates)) is None:
                raise PointLensError(
                    f"The rows of layer {layer.name} match no points of this input."
                )
            positions = matched.expand(len(batch), -1, -1)
    if not gradients:
        return Activations(positions, arrange(leaf), None)
    logit = task.select_scores(task.targets[0].compute_logits(output, batch), batch).sum()
    gradient = torch.autograd.grad(logit, leaf, allow_unused=True)[0] if logit.grad_fn else None
    if gradient is None:
        raise PointLensError("The score has no gradient at that layer. Name another layer.")
    return Activations(positions, arrange(leaf), arrange(gradient))
