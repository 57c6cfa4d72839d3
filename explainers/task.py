"""What a method is given: a model, its samples and their targets."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor

from explainers.adapters.base import Forward, ModelTraits
from explainers.adapters.classifier import Classifier
from explainers.inputs.sample import Sample
from explainers.random_streams import RandomStreams, hash_points
from explainers.targets import Target
from point_geometry.arrays import stack_clouds
from point_geometry.batch import PointBatch
from point_geometry.cloud import NORMAL, Cloud
from point_geometry.frames import Axis
from point_geometry.sampling import SampledShape
from pointlens.utils.errors import PointLensError, require
from pointlens.utils.progress import Progress
from smoothing.mask import apply_mask
from smoothing.normals import transport_normals
from smoothing.pyramid import build_pyramid

Rows = Tensor | slice
"""Which of a task's samples the rows of an argument belong to."""
ALL = slice(None)


@dataclass(eq=False)
class Task:
    """A model, B clouds of N points, and their targets. It counts the clouds that it scores.

    Every score has the shape `(B, M)`, or `(B, M, K)` for a target with K scores a cloud.
    """

    classifier: Classifier
    clouds: Cloud[Tensor]
    """`(B, N)` on the model's device: the points that are explained."""
    targets: Sequence[Target]
    pyramid: Callable[[], Tensor]
    """Returns the `(B, 11, N, 3)` smoothing levels, and builds them on first use."""
    seed: str
    _: KW_ONLY
    up_axes: Sequence[Axis | None] = ()
    sources: Sequence[SampledShape | None] = ()
    """The mesh or scan that each cloud was sampled from, if any."""
    region: Cloud[Tensor] | None = None
    """`(B, R)` further points that the model always receives."""
    progress: Progress | None = None
    shared: dict[Any, Any] = field(default_factory=dict)
    """A cache that copies of this task with another seed have in common."""

    def __post_init__(self) -> None:
        self.points = self.clouds.positions
        """`(B, N, 3)`."""
        self.up_axes = self.up_axes or [None] * len(self.targets)
        self.sources = self.sources or [None] * len(self.targets)
        self.whole = self._append_region(self.clouds, ALL)
        """`(B, N + R)`: all that the model receives."""
        self.batch = PointBatch.from_dense(self.whole)
        self.evaluations = self.clouds.index.new_zeros(len(self.targets))
        """`(B,)`: how many clouds of each sample have been scored."""
        self._columns = self.evaluations.new_tensor(
            [[t.index, t.versus or 0] for t in self.targets]
        )
        self._lock = threading.Lock()

    @staticmethod
    def from_samples(
        classifier: Classifier, samples: Sequence[Sample], targets: Sequence[Target], seed: str
    ) -> Task:
        """Return the task for samples of one size, whose targets have resolved class indices."""
        clouds = stack_clouds([sample.cloud for sample in samples], classifier.device)
        regions = [sample.region for sample in samples if sample.region is not None]
        return Task(
            classifier,
            clouds,
            targets,
            cache(partial(build_pyramid, clouds.positions)),
            seed,
            up_axes=[sample.up for sample in samples],
            sources=[sample.source for sample in samples],
            region=stack_clouds(regions, classifier.device) if regions else None,
        )

    def select(self, targets: Mapping[int, Target]) -> Task:
        """Return the task for the samples at these rows, with these targets."""
        rows = self.evaluations.new_tensor(list(targets))
        return replace(
            self,
            clouds=self.clouds[rows],
            targets=list(targets.values()),
            pyramid=lambda: self.pyramid()[rows],
            up_axes=[self.up_axes[row] for row in targets],
            sources=[self.sources[row] for row in targets],
            region=self.region and self.region[rows],
            shared={},
        )

    @cached_property
    def canonical_order(self) -> Tensor:
        """`(B, N)` indices that sort each cloud, so that the input's point order cannot matter."""
        return hash_points(self.points).argsort(dim=1, stable=True)

    @property
    def traits(self) -> ModelTraits:
        return self.classifier.adapter.get_traits(self.batch)

    @cached_property
    def _streams(self) -> RandomStreams:
        return RandomStreams(self.points, self.seed)

    def draw(self, sampler: Callable[..., Tensor], *size: int) -> Tensor:
        """Return `(B, *size)` random numbers, which depend only on the seed and each sample.

        Args:
            sampler: `torch.rand` or `torch.randn`, for the distribution.
            size: The shape of one sample's numbers.
        """
        require(sampler in (torch.rand, torch.randn), "sampler must be torch.rand or torch.randn.")
        streams = self._streams
        return (streams.draw_uniform if sampler is torch.rand else streams.draw_normal)(*size)

    def score_subsets(self, masks: Tensor, samples: Rows = ALL, rough: bool = False) -> Tensor:
        """Score subsets of any sizes. Subsets of all samples share model calls.

        Args:
            masks: `(B, M, N)` booleans, true for the points that are kept.
            samples: Which of the task's samples the B rows are.
            rough: Let the model approximate. That suits a search, but no reported score.
        """
        fixed = self.whole.index.shape[1] - masks.shape[2]
        flat = torch.nn.functional.pad(masks.flatten(0, 1), (0, fixed), value=True)
        sizes = flat.sum(1).tolist()

        def get_points(rows: Tensor, count: int) -> Tensor:
            return flat[rows].nonzero_static(size=count)

        return self._score_subsets(get_points, sizes, masks.shape[1], samples, rough)

    def kept_score(self, kept: Tensor, shapes: Rows = ALL, rough: bool = False) -> Tensor:
        """Score subsets of one size, from the `(B, M, K)` indices `kept`. See `score_subsets`."""
        fixed = torch.arange(self.points.shape[1], self.whole.index.shape[1], device=kept.device)
        flat = torch.cat([kept, fixed.expand(*kept.shape[:2], -1)], 2).flatten(0, 1)

        def get_points(rows: Tensor, count: int) -> Tensor:
            clouds = torch.arange(count, device=rows.device) // flat.shape[1]
            return torch.stack([clouds, flat[rows].flatten()], 1)

        sizes = [flat.shape[1]] * len(flat)
        return self._score_subsets(get_points, sizes, kept.shape[1], shapes, rough)

    def masked_score(self, masks: Tensor, shapes: Rows = ALL) -> Tensor:
        """Score the clouds under `(B, M, N)` smoothing masks. Differentiable."""
        return self.score(apply_mask(self.pyramid()[shapes], masks), shapes)

    def score_endpoint(self, smoothed: bool) -> Tensor:
        """Return `(B, 1)` scores of the unchanged or the fully smoothed clouds, computed once."""
        if ("endpoint", smoothed) not in self.shared:
            ones = torch.ones_like(self.points[:, None, :, 0])
            scores = self.masked_score(ones) if smoothed else self.score_subsets(ones.bool())
            self.shared["endpoint", smoothed] = scores
        return self.shared["endpoint", smoothed]

    def score(self, positions: Tensor, shapes: Rows = ALL, kept: Tensor | None = None) -> Tensor:
        """Score M copies of each cloud with moved points. Differentiable.

        Args:
            positions: `(B, M, K, 3)` new positions.
            shapes: Which of the task's samples the B rows are.
            kept: `(B, M, K)` indices of the points in each copy. By default, all of them.
        """
        return self.targets[0].to_score(self.log_probability(positions, shapes, kept))

    def log_probability(
        self, positions: Tensor, shapes: Rows = ALL, kept: Tensor | None = None
    ) -> Tensor:
        """Return the logarithm of `score`, or the score itself if it is no probability."""
        owners = self._count(shapes, positions.shape[1])
        copies = self._append_region(self._move(positions, shapes, kept), owners)
        (size,) = self._pad_sizes([copies.index.shape[1]])
        gradients = positions.requires_grad and torch.is_grad_enabled()
        position_copy = self.whole.find_position_copy()

        @torch.set_grad_enabled(gradients)
        def evaluate(rows: Tensor, call: list[int]) -> Tensor:
            leaf = copies.positions.detach()[rows].requires_grad_(gradients)
            batch = PointBatch.from_dense(copies[rows].move_to(leaf, position_copy), owners[rows])
            values = self.evaluate(_resize(batch, [size] * len(call)))
            return self._append_gradient(values, leaf) if gradients else values

        rows = self.classifier.map_calls(evaluate, [size] * len(owners), self.batch, gradients)
        values = _KnownGradient.apply(copies.positions, rows) if gradients else rows
        return values.unflatten(0, positions.shape[:2])

    def evaluate(self, batch: PointBatch, forward: Forward | None = None) -> Tensor:
        """Call the model once, and return each cloud's score, as a logarithm if a probability."""
        scores = self.classifier.compute_scores(batch, self.targets[0], forward)
        return self.select_scores(scores, batch)

    def select_scores(self, scores: Tensor, batch: PointBatch) -> Tensor:
        """Return `(B,)`: of the `(B, K)` scores, the one that each cloud's target names."""
        if self.targets[0].is_multi_score:
            return scores
        first, second = scores.gather(1, self._columns[batch.cloud_sample]).unbind(1)
        return first if self.targets[0].versus is None else first - second

    def _score_subsets(
        self,
        get_points: Callable[[Tensor, int], Tensor],
        sizes: list[int],
        subset_count: int,
        samples: Rows,
        rough: bool,
    ) -> Tensor:
        """`get_points` returns `(count, 2)`: the cloud and the index of each point of a call."""
        owners, padded = self._count(samples, subset_count), self._pad_sizes(sizes)
        with self._lock:
            if ("forward", rough) not in self.shared:
                adapter = self.classifier.adapter
                self.shared["forward", rough] = adapter.get_subset_forward(self.batch, rough)

        @torch.no_grad()
        def evaluate(rows: Tensor, call: list[int]) -> Tensor:
            counts, cloud_sample = tuple(sizes[i] for i in call), owners[rows]
            clouds, points = get_points(rows, sum(counts)).unbind(1)
            first_rows = cloud_sample * self.whole.index.shape[1]
            batch = self.batch.take_rows(first_rows.index_select(0, clouds) + points)
            batch = replace(batch, sizes=counts, cloud_sample=cloud_sample)
            batch = _resize(batch, [padded[i] for i in call])
            return self.evaluate(batch, self.shared["forward", rough])

        values = self.classifier.map_calls(evaluate, padded, self.batch)
        return self.targets[0].to_score(values).unflatten(0, (-1, subset_count))

    def _count(self, samples: Rows, copy_count: int) -> Tensor:
        """Count `copy_count` evaluations for each of `samples`, and return each copy's sample."""
        rows = torch.arange(len(self.points), device=self.points.device)[samples]
        with self._lock:
            self.evaluations[rows] += copy_count
        if self.progress:
            self.progress.add(passes=len(rows) * copy_count)
        return rows.repeat_interleave(copy_count)

    def _pad_sizes(self, sizes: list[int]) -> list[int]:
        """Return `sizes`, with the full size in place of any that the model refuses."""
        full = self.whole.index.shape[1]
        if min(sizes) == full:
            return sizes
        smallest = self.classifier.adapter.find_min_point_count(self.batch)
        return [size if size >= smallest else full for size in sizes]

    def _move(self, positions: Tensor, samples: Rows, kept: Tensor | None) -> Cloud[Tensor]:
        """Return `(B * M, K)` copies with these positions. Normals follow a smoothed surface."""
        clouds, count = self.clouds[samples], self.points.shape[1]
        if kept is None:
            require(positions.shape[2] == count, f"Expected {count} points a copy, or `kept=...`.")
            copies = clouds.map(lambda v: v[:, None].expand(-1, positions.shape[1], *v.shape[1:]))
        else:
            copies = clouds[torch.arange(len(kept), device=kept.device)[:, None, None], kept]
        channels = dict(copies.channels)
        if kept is None and NORMAL in channels:
            normals = clouds.channels[NORMAL]
            channels[NORMAL] = transport_normals(clouds.positions, normals, positions)
        return Cloud(positions, copies.index, channels).map(lambda values: values.flatten(0, 1))

    def _append_region(self, clouds: Cloud[Tensor], samples: Rows) -> Cloud[Tensor]:
        if self.region is None:
            return clouds
        return Cloud.combine([clouds, self.region[samples]], partial(torch.cat, dim=1))

    def _append_gradient(self, values: Tensor, leaf: Tensor) -> Tensor:
        """Return each value with its gradient, so that only one call's graph is ever held."""
        gradient = None
        if self.traits.has_gradients and values.requires_grad:
            (gradient,) = torch.autograd.grad(values.sum(), leaf, allow_unused=True)
        if gradient is None:
            raise PointLensError("This model gives no gradient for its input. Use rank or shap.")
        require(
            gradient.isfinite().float().mean() > 0.5,
            "The model's gradient is NaN, as from the root of a point's distance to itself. "
            "Add a small number under that root, or use the method rank.",
        )
        return torch.column_stack([values.detach(), gradient.nan_to_num(0, 0, 0).flatten(1)])


def _resize(batch: PointBatch, sizes: list[int]) -> PointBatch:
    if tuple(sizes) == batch.sizes:
        return batch
    return batch.select(torch.arange(len(batch), device=batch.positions.device), sizes)


class _KnownGradient(torch.autograd.Function):
    """Connects values to the graph when their gradients have been computed already."""

    @staticmethod
    def forward(ctx: Any, positions: Tensor, rows: Tensor) -> Tensor:
        ctx.gradients = rows[:, 1:].reshape(positions.shape)
        return rows[:, 0].clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.view(-1, 1, 1) * ctx.gradients, None
