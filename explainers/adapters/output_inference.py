"""Inferring what a model's output is. Where the evidence leaves that open, the user is asked."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from explainers.adapters.evidence import Evidence
from explainers.adapters.outputs import Arrangement, Key, Output, OutputSpec, Purpose
from explainers.constants import OUTPUT_KINDS
from pointlens.utils.errors import require

_SCORE_KEYS = ("logits", "seg_logits", "cls_logits", "log_probs", "probs", "scores")
_RANGE_PRESERVING_OPERATIONS = (
    *("View", "Squeeze", "Unsqueeze", "Reshape", "Permute", "Transpose", "Clone", "ToCopy"),
    *("UnsafeView", "ReshapeAlias", "Expand", "Repeat", "T", "Unbind", "Split"),
    *("Slice", "Select", "Index", "Cat", "Stack", "Clamp", "Max", "Amax", "Mean"),
    *("Add", "Mul", "Div"),
)
MAX_UNNAMED_CLASSES = 40
"""A wider output counts as class scores only if some evidence says so."""


def _format_choices(*options: object) -> str:
    return "Pass " + " or ".join(f'`output="{option}"`' for option in options) + "."


def parse_output_option(option: str | int | None) -> tuple[str | None, str | None]:
    """Return the key and the kind in `KIND`, `KEY` or `KEY:KIND`."""
    if option is None:
        return None, None
    key, colon, kind = str(option).rpartition(":")
    if not colon:
        return (None, kind) if kind in OUTPUT_KINDS else (kind, None)
    require(kind in OUTPUT_KINDS, f"No output {kind!r}. Choose from: {', '.join(OUTPUT_KINDS)}.")
    return key, kind


@dataclass(frozen=True, kw_only=True)
class ProbedOutput:
    """A model's output for a few copies of one cloud."""

    tensors: Mapping[Key, Tensor]
    last_operations: Mapping[Key, str | None]
    """The operation that produced each tensor, where autograd recorded it."""
    cloud_count: int
    point_count: int
    is_point_axis_verified: bool
    """Whether an axis of length `point_count` is known to change with the point count."""
    channels_first: bool
    declared: str | int | None
    """The user's `output` option."""
    class_count: int | None
    evidence: set[Evidence]

    def infer_spec(self, purpose: Purpose) -> OutputSpec:
        key, kind = self._choose_key(purpose), parse_output_option(self.declared)[1]
        arrangement = self._infer_arrangement(self.tensors[key]) or "cloud"
        spec = OutputSpec(key, arrangement, kind or "")
        if purpose == "embedding":
            return spec
        require(
            kind != "embedding",
            "An embedding has no classes. Explain what it is close to, with "
            "`target=Similarity(...)`.",
        )
        values = Output(self.tensors, self.cloud_count, lambda _: spec).get_values(purpose)
        inferred = kind or self._infer_kind(values, self.last_operations.get(key), purpose)
        is_assumed = not kind and inferred == "logits" and "softmax" not in self.evidence
        return OutputSpec(key, arrangement, inferred, is_assumed)

    def _infer_arrangement(self, tensor: Tensor) -> Arrangement | None:
        shape, points = tuple(tensor.shape), self.point_count
        if len(shape) in (1, 2) and shape[0] == self.cloud_count * points:
            return "packed"
        if shape[:1] != (self.cloud_count,):
            return None
        if shape[1:] == (points,) and self.is_point_axis_verified:
            return "BNC"
        if len(shape) == 3 and points in shape[1:]:
            is_square = shape[1] == shape[2]
            return "BCN" if (self.channels_first if is_square else shape[2] == points) else "BNC"
        return "cloud" if sum(size > 1 for size in shape[1:]) <= 1 else None

    def _choose_key(self, purpose: Purpose) -> Key:
        tensors, requested = self.tensors, parse_output_option(self.declared)[0]
        shapes = ", ".join(
            f"{'' if key is None else f'{key}: '}{tuple(tensor.shape)}"
            for key, tensor in tensors.items()
        )
        context = (
            f"For {self.cloud_count} clouds of {self.point_count} points, the model returns "
            f"{shapes}."
        )
        if requested is not None:
            tensors = {key: tensor for key, tensor in tensors.items() if str(key) == requested}
            kinds = ", ".join(OUTPUT_KINDS)
            require(tensors, f"output is {requested!r}: not a key, nor one of {kinds}. {context}")
        arranged = {key: self._infer_arrangement(tensor) for key, tensor in tensors.items()}
        per_cloud = [key for key, how in arranged.items() if how == "cloud"]
        per_point = [key for key, how in arranged.items() if how not in ("cloud", None)]
        require(
            purpose != "cloud" or per_cloud or not per_point,
            f"{context} Those are values for each point. For a segmenter, choose a region with "
            "`target=Region(...)`; for an encoder, use `target=Similarity(...)`.",
        )
        keys = {"cloud": per_cloud, "points": per_point}.get(purpose, per_cloud or per_point)
        expected = "each point, as a Region needs" if purpose == "points" else "each cloud"
        require(keys, f"{context} None of that is a row of scores for {expected}.")
        if len(keys) > 1 and purpose != "embedding":
            keys = self._find_score_keys({key: tensors[key] for key in keys})
        require(len(keys) == 1, f"{context} Name the entry to read. {_format_choices(*keys)}")
        return keys[0]

    def _find_score_keys(self, tensors: dict[Key, Tensor]) -> list[Key]:
        first, *others = tensors
        named: list[Key] = [key for key in tensors if key in _SCORE_KEYS]
        fitting = [key for key, tensor in tensors.items() if self.class_count in tensor.shape[1:]]
        # Features are wider than scores, and of several heads the main one comes first.
        leads = first == 0 and all(tensors[first].numel() <= tensors[k].numel() for k in others)
        return named[:1] or (fitting if len(fitting) == 1 else [first] if leads else list(tensors))

    def _infer_kind(self, values: Tensor, operation: str | None, purpose: Purpose) -> str:
        width = values.shape[-1]
        if not values.isfinite().any():
            return "logits"  # the first real call reports the NaN
        is_bounded = bool(values.min() >= 0 and values.max() <= 1)
        if operation == "Sigmoid" and is_bounded:
            return "sigmoids"
        may_be_probability = is_bounded and operation in (None, "Softmax")
        if width == 1:
            require(
                (self.class_count == 2 or "multilabel" in self.evidence) and not may_be_probability,
                f"The model returns one number, which could be a logit or a measurement. "
                f"{_format_choices('logit', 'sigmoids', 'value')}",
            )
            return "logit"
        if values.min() >= 0 and (values.sum(-1) - 1).abs().max() < 1e-2:
            return "probabilities"
        if values.max() <= 0 and values.logsumexp(-1).abs().max() < 1e-2:
            return "log_probabilities"
        require(
            not may_be_probability,
            "The model's outputs lie between 0 and 1 and do not add up to 1, so they may be "
            f"independent probabilities. {_format_choices('sigmoids', 'logits')}",
        )
        return self._infer_logit_kind(values, purpose)

    def _infer_logit_kind(self, values: Tensor, purpose: Purpose) -> str:
        width, losses = values.shape[-1], self.evidence - {"classes"}
        require(
            not losses >= {"softmax", "multilabel"},
            "The model has both a softmax and a sigmoid loss. "
            + _format_choices("logits", "multilabel"),
        )
        if losses & {"softmax", "multilabel"}:
            return "logits" if "softmax" in losses else "multilabel"
        looks_like_embedding = (
            (values.norm(dim=-1) - 1).abs().max() < 1e-4
            or (width >= 64 and width % 32 == 0)
            or (width >= 32 and values.min() >= 0)
            or (width > MAX_UNNAMED_CLASSES and purpose == "cloud" and not self.evidence)
        )
        require(
            width == self.class_count or not (looks_like_embedding or "regression" in losses),
            f"The model's {width} outputs look like an embedding or a regression. For the former, "
            f"use `target=Similarity(...)`. {_format_choices('logits', 'multilabel', 'value')}",
        )
        return "logits"


def find_last_operation(tensor: Tensor) -> str | None:
    """Return the operation that set a tensor's range, such as `Sigmoid`, if autograd knows it."""
    node, name = tensor.grad_fn, None
    while node and (name := node.name().partition("Backward")[0]) in _RANGE_PRESERVING_OPERATIONS:
        node = next((earlier for earlier, _ in node.next_functions if earlier is not None), None)
    return name
