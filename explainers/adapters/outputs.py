"""A model's output, and how to read class scores or an embedding from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

Purpose = Literal["cloud", "points", "embedding"]
"""Class scores for each cloud or for each point, or one vector for each cloud."""
Arrangement = Literal["cloud", "BNC", "BCN", "packed"]
Key = str | int | None


@dataclass(frozen=True)
class OutputSpec:
    """Where the scores are in a model's output, and what they are."""

    key: Key = None
    """Their key in a dict or an object, or their index in a tuple."""
    arrangement: Arrangement = "cloud"
    kind: str = "logits"
    is_assumed: bool = False
    """Whether nothing shows that these logits belong to a softmax, and not to sigmoids."""

    def describe(self) -> str:
        """Return how the values become probabilities."""
        function = "sigmoid" if self.kind in ("logit", "sigmoids", "multilabel") else "softmax"
        return function + " (assumed)" * self.is_assumed


@dataclass(frozen=True)
class Output:
    """The result of one model call."""

    raw: Any
    cloud_count: int
    get_spec: Callable[[Purpose], OutputSpec] = lambda purpose: OutputSpec()

    def get_values(self, purpose: Purpose) -> Tensor:
        """Return `(B, C)` values, or packed `(P, C)` values where each point has a row."""
        spec = self.get_spec(purpose)
        tensor = get_tensors(self.raw)[spec.key].float()
        if spec.arrangement in ("BNC", "BCN"):
            tensor = (tensor.mT if spec.arrangement == "BCN" else tensor).flatten(0, 1)
        return tensor.reshape(self.cloud_count if spec.arrangement == "cloud" else len(tensor), -1)

    def get_logits(self, purpose: Purpose) -> Tensor:
        """Return logits with the classes last. A single logit becomes two classes."""
        values, kind = self.get_values(purpose), self.get_spec(purpose).kind
        if kind == "sigmoids":
            values = values.clamp(1e-38, 1 - 6e-8).logit()
        elif kind in ("probabilities", "log_probabilities"):
            logs = values.clamp(min=1e-38).log() if kind == "probabilities" else values
            # The softmax subtracted a constant from the logits. Their mean estimates it.
            values = logs - logs.mean(-1, keepdim=True)
        return torch.cat([-values, values], -1) / 2 if values.shape[-1] == 1 else values

    def get_log_probabilities(self, purpose: Purpose) -> Tensor:
        logits, kind = self.get_logits(purpose), self.get_spec(purpose).kind
        if kind in ("sigmoids", "multilabel") and self.get_values(purpose).shape[-1] > 1:
            return torch.nn.functional.logsigmoid(logits)
        return logits.log_softmax(-1)

    def get_embedding(self, sizes: tuple[int, ...]) -> Tensor:
        """Return `(B, C)`. Features for each point are max-pooled over clouds of these `sizes`."""
        values = self.get_values("embedding")
        if self.get_spec("embedding").arrangement == "cloud":
            return values
        return torch.stack([rows.amax(0) for rows in values.split(sizes)])


def get_tensors(raw: Any) -> dict[Key, Tensor]:
    """Return the floating-point tensors of an output by their key or index."""
    entries: Mapping[Any, Any]
    if isinstance(raw, Tensor):
        entries = {None: raw}
    elif isinstance(raw, Mapping):
        entries = raw
    elif hasattr(raw, "_asdict"):
        entries = raw._asdict()
    elif isinstance(raw, tuple | list):
        entries = dict(enumerate(raw))
    else:
        entries = {"logits": raw.logits} if hasattr(raw, "logits") else getattr(raw, "__dict__", {})
    return {k: v for k, v in entries.items() if isinstance(v, Tensor) and v.is_floating_point()}
