"""What is explained: one or several numbers a cloud, read from the model's output."""

from __future__ import annotations  # signatures stay readable without the slow imports

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from point_geometry.cloud import REGION
from pointlens.utils.errors import require

if TYPE_CHECKING:
    from torch import Tensor

    from explainers.adapters.outputs import Output
    from point_geometry.batch import PointBatch

Kind = Literal["class", "region", "similarity", "value", "detection"]
PREDICTED = -1


class Target(ABC):
    """Methods and metrics see a model only through its target, whatever kind of model it is."""

    kind: ClassVar[Kind]
    is_probability: ClassVar[bool] = False
    """Probabilities are computed as logarithms, which keep their gradient near 0."""
    is_multi_score: ClassVar[bool] = False
    """Whether a `Task` returns all K scores of a cloud, and not only the one at `index`."""
    is_scene: ClassVar[bool] = False
    """Whether its sample is a scan, for which a `Runner` returns an entry for each object."""
    index: int = 0
    """The score that is explained, or `PREDICTED` for the highest."""
    versus: int | None = None
    """The score that is subtracted from it, which makes the maps signed."""

    @abstractmethod
    def compute_scores(self, output: Output, batch: PointBatch) -> Tensor:
        """Return `(B, K)`: the log-probability of every class, or the target's own numbers."""

    def compute_logits(self, output: Output, batch: PointBatch) -> Tensor:
        """Return `(B, K)` scores before any softmax, for the methods that read a layer."""
        return self.compute_scores(output, batch)

    @property
    def batch_key(self) -> Hashable:
        """Equal for targets that differ only in `index` and `versus`, and so can share a task."""
        return type(self)

    def with_index(self, index: int) -> Self:
        """Return the same target for another class."""
        result = copy.copy(self)
        object.__setattr__(result, "index", index)
        return result

    def to_score(self, values: Tensor) -> Tensor:
        """Convert the result of `compute_scores` to the scale that curves and captions show."""
        return values.exp() if self.is_probability else values


@dataclass(frozen=True)
class ClassTarget(Target):
    """The probability of one class."""

    kind, is_probability = "class", True
    index: int = PREDICTED

    def compute_scores(self, output: Output, batch: PointBatch) -> Tensor:
        return output.get_log_probabilities("cloud")

    def compute_logits(self, output: Output, batch: PointBatch) -> Tensor:
        return output.get_logits("cloud")


PREDICTION = ClassTarget()


@dataclass(frozen=True)
class Versus(Target):
    """Why one class rather than another. The score is the log of their probabilities' ratio.

    The map is signed: a value above 0 supports the first class, and one below 0 the second.

    Args:
        index: A class name or number. With None, the most probable class apart from the second.
        versus: The class that it is compared with.
    """

    kind = "class"
    index: Any = field()
    versus: Any = field()

    def compute_scores(self, output: Output, batch: PointBatch) -> Tensor:
        return output.get_log_probabilities("cloud")


@dataclass(frozen=True, eq=False)
class Region(Target):
    """Why a segmenter gives some points their class. The map is on their surroundings.

    The score is the class's mean probability over the region, whose own points are never removed.

    Args:
        mask: `(N,)` booleans over the input's points. Without a mask or a centre, the region is
            the points that the model gives the class `label`.
        label: A class name or number. By default, the most probable over the region.
        centre: In the input's coordinates. With `radius`, it replaces the mask.
        radius: Of the ball around `centre`.
        interior: Let the map cover the region's own points too, which are then removed as well.
    """

    kind, is_probability = "region", True
    mask: Any = None
    label: int | str | None = None
    centre: Sequence[float] | None = None
    radius: float | None = None
    index: int = PREDICTED
    interior: bool = False

    def compute_scores(self, output: Output, batch: PointBatch) -> Tensor:
        probabilities = output.get_log_probabilities("points").double().exp()
        return _average_over_region(probabilities, batch).clamp(min=1e-300).log().float()

    def compute_logits(self, output: Output, batch: PointBatch) -> Tensor:
        return _average_over_region(output.get_logits("points"), batch)


def _average_over_region(values: Tensor, batch: PointBatch) -> Tensor:
    inside = batch.channels[REGION].to(values)
    totals, counts = (
        rows.new_zeros(len(batch), rows.shape[1]).index_add(0, batch.batch, rows)
        for rows in (values * inside, inside)
    )
    return totals / counts


@dataclass(frozen=True, eq=False)
class Similarity(Target):
    """Why an embedding is close to another. The score is their cosine.

    Args:
        reference: A vector, such as a text embedding, or a cloud or shape file to embed.
    """

    kind = "similarity"
    reference: Any

    @property
    def batch_key(self) -> Hashable:
        return id(self.reference)

    def compute_scores(self, output: Output, batch: PointBatch) -> Tensor:
        import torch

        embedding = output.get_embedding(batch.sizes)
        vector = torch.as_tensor(self.reference).to(embedding)
        require(
            vector.shape == embedding.shape[1:],
            f"The reference has {len(vector)} values, and the embedding {embedding.shape[1]}.",
        )
        return torch.cosine_similarity(embedding, vector[None]).unsqueeze(1)


class Embedding(Target):
    """All values of the model's embedding."""

    kind = "value"

    def compute_scores(self, output: Output, batch: PointBatch) -> Tensor:
        return output.get_embedding(batch.sizes)


@dataclass(frozen=True, eq=False)
class Value(Target):
    """Any number that a model returns, as in regression.

    Args:
        read: From the model's output for B clouds to `(B,)` numbers, or a column of that output.
    """

    kind = "value"
    read: Callable[[Any], Tensor] | int = 0

    @property
    def batch_key(self) -> Hashable:
        return self.read

    def compute_scores(self, output: Output, batch: PointBatch) -> Tensor:
        if not callable(self.read):
            columns = output.get_embedding(batch.sizes)
            last = columns.shape[1] - 1
            require(0 <= self.read <= last, f"No output {self.read}; expected 0 to {last}.")
            return columns[:, self.read, None]
        values = self.read(output.raw)
        require(
            hasattr(values, "numel") and values.numel() == len(batch),
            f"Value's function must return a tensor of one number for each of {len(batch)} "
            f"clouds, not {tuple(getattr(values, 'shape', ())) or type(values).__name__}.",
        )
        return values.float().reshape(-1, 1)
