"""Finding out, once, how a user's model must be called."""

import sys
import traceback
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from explainers.adapters.base import ModelTraits
from explainers.adapters.checked_indices import CheckedIndices
from explainers.adapters.collation import Collate, get_collate
from explainers.adapters.isolation import SharedRandomRows
from explainers.adapters.output_inference import ProbedOutput, find_last_operation
from explainers.adapters.outputs import get_tensors
from explainers.adapters.user import Convention, Interface, UserAdapter
from explainers.constants import PROBED_LAYOUTS, Layout
from point_geometry.batch import PointBatch
from point_geometry.cloud import FEATURES, get_channel_kind
from pointlens.utils import compute
from pointlens.utils.errors import PointLensError, require

CLOUD_COUNTS = (4, 1, 2)
"""Copies of the cloud in a probe. The later counts serve models with a fixed batch size."""
MAX_PROBE_POINTS = 2**14
CHANNELS_BY_WIDTH = {1: "intensity", 3: "normal or colour", 6: "normal and colour"}
_LAYOUT_ERROR_WORDS = ("shape", "size", "channels", "expected", "Batch", "dict", "arguments but")


@dataclass(frozen=True)
class Probe:
    """What the user has declared about a model. Calling it finds out the rest."""

    layout: Layout | None
    collate: Collate | None
    parse: Callable[[Any], Any] | None
    output: str | int | None

    def __call__(self, adapter: UserAdapter, batch: PointBatch) -> Interface:
        batch = replace(batch, positions=batch.positions.detach())
        with torch.no_grad():
            convention, copies, raw = self._find_convention(adapter, batch)
            return self._find_interface(adapter, convention, copies, raw)

    def _find_convention(
        self, adapter: UserAdapter, batch: PointBatch
    ) -> tuple[Convention, PointBatch, Any]:
        """Return the one convention that the model accepts, with the probe's input and output."""
        named, size = adapter.card.channels if adapter.card else (), batch.sizes[0]
        options = [named] if named or FEATURES not in batch.channels else [(FEATURES,), ()]
        errors: list[tuple[str, Exception]] = []
        for count in CLOUD_COUNTS:
            for point_count in dict.fromkeys([min(size, MAX_PROBE_POINTS), size]):
                copies = batch.repeat_first([point_count] * count)
                for names in options:
                    results = dict(self._try_conventions(adapter, copies, names))
                    accepted = [c for c, raw in results.items() if not isinstance(raw, Exception)]
                    require(
                        len(accepted) < 2,
                        f"The model accepts both {' and '.join(c.name for c in accepted)} input. "
                        "Say which it was trained on: "
                        + " or ".join(f'`layout="{c.name}"`' for c in accepted),
                    )
                    if accepted:
                        return accepted[0], copies, results[accepted[0]]
                    if (count, point_count) == (CLOUD_COUNTS[0], size):
                        errors += [(c.name, error) for c, error in results.items()]
        self._require_matching_width(adapter, replace(copies, feature_names=options[0]))
        raise PointLensError(_format_probe_error(errors, size))

    def _try_conventions(
        self, adapter: UserAdapter, batch: PointBatch, names: tuple[str, ...]
    ) -> Iterator[tuple[Convention, Any]]:
        # A model for torch-geometric has imported it.
        layouts = PROBED_LAYOUTS[: None if "torch_geometric" in sys.modules else 2]
        layouts += ("pointcept",)
        collates: dict[str, Collate] = {
            layout: get_collate(layout, adapter.model, adapter.card)
            for layout in ([self.layout] if self.layout else layouts)
        }
        accepted = False
        for name, collate in ({"collate": self.collate} if self.collate else collates).items():
            if name in ("pos_batch", "pointcept") and accepted:
                break  # an optional second argument would take the batch vector for something else
            parse = self.parse or (_join_list if name == "list" else lambda raw: raw)
            convention = Convention(name, collate, parse, names)
            result = try_forward(adapter, convention, batch)
            message = str(result).lower() if isinstance(result, Exception) else ""
            if any(word in message for word in ("cuda", "nvidia", "accelerator")):
                convention = replace(convention, redirects_cuda=True)
                result = try_forward(adapter, convention, batch)
            accepted |= not isinstance(result, Exception)
            yield convention, result

    def _require_matching_width(self, adapter: UserAdapter, batch: PointBatch) -> None:
        """Raise if the model accepts another number of columns than `batch` has."""
        provided = batch.points.shape[1] - 3
        for width in sorted({0, 1, 2, 3, 4, 6, 7, 9} - {provided}):
            zeros = batch.positions.new_zeros(len(batch.positions), width)
            filled = replace(batch, channels={**batch.channels, FEATURES: zeros})
            results = self._try_conventions(adapter, filled, (FEATURES,) * bool(width))
            typical = f", such as {CHANNELS_BY_WIDTH[width]}" if width in CHANNELS_BY_WIDTH else ""
            require(
                all(isinstance(result, Exception) for _, result in results),
                f"The model takes {width} values a point after x, y and z{typical}, but received "
                f"{provided} ({', '.join(batch.feature_names) or 'no channels'}). Name its "
                "channels with `ModelCard(channels=...)`.",
            )

    def _find_interface(
        self, adapter: UserAdapter, convention: Convention, copies: PointBatch, raw: Any
    ) -> Interface:
        size, count = copies.sizes[0], len(copies)

        def run(sizes: Sequence[int], gradients: bool = False) -> dict[Any, Tensor]:
            batch = copies.repeat_first(sizes)
            batch.positions.requires_grad_(gradients)
            with torch.set_grad_enabled(gradients):
                result = try_forward(adapter, convention, batch)
            return {} if isinstance(result, Exception) else get_tensors(result)

        with SharedRandomRows() as draws:
            alone = run([size])
        ranks = [{k: t.dim() for k, t in ts.items()} for ts in (alone, get_tensors(raw))]
        min_cloud_count = 1 if ranks[0] == ranks[1] else 2
        traced = run([size] * min_cloud_count, gradients=True)
        convention = replace(convention, shared_draws=frozenset(draws.single_row_ordinals))
        together = run([size] * count) if convention.shared_draws else get_tensors(raw)
        can_batch = count == CLOUD_COUNTS[0] and _is_batch_independent(together, alone, count)
        can_batch = can_batch and _ignores_other_clouds(adapter, convention, copies)
        is_packed = can_batch and alone and convention.name not in ("BN3", "B3N")
        mixed = run([size, size - 1]) if is_packed else {}
        fields = tuple(name for name in copies.channels if get_channel_kind(name) != "label")
        traits = ModelTraits(
            channels=fields if convention.name == "geometric" else convention.feature_names,
            can_batch=can_batch,
            mixes_sizes=bool(mixed) and _starts_with(mixed, alone, 1e-4),
            min_cloud_count=min_cloud_count,
            has_gradients=any(tensor.requires_grad for tensor in traced.values()),
        )
        # One point fewer tells 1024 points from 1024 features.
        tensors = get_tensors(raw)
        fewer = (
            run([size - 1] * count) if any(size in t.shape[1:] for t in tensors.values()) else {}
        )
        output = ProbedOutput(
            tensors=fewer or tensors,
            last_operations={key: find_last_operation(tensor) for key, tensor in traced.items()},
            cloud_count=count,
            point_count=size - bool(fewer),
            is_point_axis_verified=bool(fewer),
            channels_first=convention.name == "B3N",
            declared=self.output,
            class_count=len(adapter.class_names or ()) or None,
            evidence=adapter.evidence,
        )
        interface = Interface(convention, traits, cache(output.infer_spec))
        if convention.name not in PROBED_LAYOUTS:
            return interface
        search = partial(_find_min_point_count, adapter, convention)
        return replace(interface, find_min_point_count=search)


def try_forward(adapter: UserAdapter, convention: Convention, batch: PointBatch) -> Any:
    """Return the model's output for `batch`, or the exception that it raises."""
    try:
        with nullcontext() if adapter.device.type in compute.KERNEL_DEVICES else CheckedIndices():
            raw = convention.call(adapter, batch)
        require(get_tensors(raw), f"The model returns {type(raw).__name__}, with no tensor.")
    except MemoryError, torch.OutOfMemoryError:
        raise
    except Exception as error:  # a model may refuse an input in any way
        return error
    return raw


@torch.no_grad()
def _find_min_point_count(adapter: UserAdapter, convention: Convention, batch: PointBatch) -> int:
    def accepts(size: int) -> bool:
        subset = adapter.pad(batch.repeat_first([size]))
        return not isinstance(try_forward(adapter, convention, subset), Exception)

    # Odd sizes, so that a model that needs a multiple of some number refuses them all.
    sizes = range(5, batch.sizes[0], 2)
    first = 0 if accepts(sizes.start) else bisect_left(sizes, True, key=accepts)
    return sizes[first] if first < len(sizes) else batch.sizes[0]


def _join_list(raw: Any) -> Any:
    """Join a list of one tensor a cloud into one tensor."""
    is_list = isinstance(raw, list) and all(isinstance(item, Tensor) for item in raw)
    return torch.vstack(raw) if is_list else raw


def _is_batch_independent(
    together: dict[Any, Tensor], alone: dict[Any, Tensor], count: int
) -> bool:
    """Return whether all copies of a cloud get the output that it gets alone."""
    if not _starts_with(together, alone, 1e-2):
        require(
            all(tensor.unique().tolist() not in ([0], [1]) for tensor in alone.values()),
            "The model's softmax runs over the batch, not the classes. Pass it dim=1.",
        )
        return False
    rows = [t.reshape(count, -1) for t in together.values() if t.dim() and len(t) % count == 0]
    return all(torch.allclose(t, t[:1], 1e-4, 1e-5, equal_nan=True) for t in rows)


def _ignores_other_clouds(adapter: UserAdapter, convention: Convention, copies: PointBatch) -> bool:
    """Return whether half a cloud scores the same beside whole clouds as beside other halves."""
    size, count = copies.sizes[0], len(copies)
    rows = torch.arange(size, device=adapter.device)
    half = copies.positions[:size].sum(1).argsort()[rows // 2]
    first, second = (
        try_forward(
            adapter, convention, copies.take_rows(torch.cat([half, *[other] * (count - 1)]))
        )
        for other in (half, rows)
    )
    if isinstance(first, Exception) or isinstance(second, Exception):
        return True
    own = {key: t[: len(t) // count] for key, t in get_tensors(first).items() if t.dim()}
    return _starts_with(get_tensors(second), own, 1e-4)


def _starts_with(outputs: dict[Any, Tensor], first: dict[Any, Tensor], tolerance: float) -> bool:
    pairs = ((t.flatten(), outputs[key].flatten()) for key, t in first.items() if t.dim())
    return all(torch.allclose(a, b[: len(a)], tolerance, tolerance / 10, True) for a, b in pairs)


def _format_probe_error(errors: Sequence[tuple[str, Exception]], point_count: int) -> str:
    """Lead with the call that got furthest through the model, whose layout is most likely right."""

    def get_progress(entry: tuple[str, Exception]) -> tuple[bool, list[int]]:
        frames = traceback.extract_tb(entry[1].__traceback__)
        is_mismatch = any(word in str(entry[1]) for word in _LAYOUT_ERROR_WORDS)
        return not is_mismatch, [frame.lineno or 0 for frame in frames if frame.name == "forward"]

    (layout, error), *others = sorted(errors, key=get_progress, reverse=True)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    hint = (
        "If it needs another point count, set `ModelCard(num_points=...)`. For another input "
        "format, set `Classifier(model, layout=...)` or `Classifier(model, collate=...)`."
    )
    if isinstance(error, ImportError):
        hint = "Install the package that it needs."
    elif isinstance(error, TypeError) and "required" in str(error):
        hint = "Pass further arguments with `Classifier(model, arguments=...)`."
    elif layout == "pointcept" and "grid" in f"{error} {frame.line}":
        hint = "Set its voxel size with `ModelCard(grid_size=...)`."
    rest = "".join(f"\n  As {name}: {type(e).__name__}: {e!s:.300}" for name, e in others)
    return (
        f"The model raised {type(error).__name__}: {error!s:.300}\nThat was in {frame.filename}, "
        f"line {frame.lineno}, on {point_count} points as {layout}. {hint}{rest}"
    )
