"""Collects a few samples from the batches that Lightning passes to the hooks.

It never iterates over a loader, so the data order and the random state are unaffected.
"""

import hashlib
import io
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from explainers.adapters.evidence import Evidence
from explainers.inputs.batches import is_geometric_data, read_batch
from point_geometry.selection import order_by_class
from pointlens.utils.atomic import write_atomically
from pointlens.utils.distributed import gather_objects, is_rank_zero
from saliency_reports.names import hash_text

log = logging.getLogger(__name__)
Split = Literal["train", "val", "test"]
Items = dict[str, tuple[Any, int | None]]
"""The cloud and label of each sample, as `read_batch` returns them, by name."""

MAX_BATCHES = 200
"""Read from each loader, during its first pass."""


def select_balanced[Value](
    items: Mapping[str, tuple[Value, int | None]], count: int, seed: int
) -> dict[str, tuple[Value, int | None]]:
    """Return `count` class-balanced `items`. Selecting incrementally gives the same result."""
    names = sorted(
        items, key=lambda n: (hash_text(f"{seed} {items[n][1]}"), hash_text(f"{seed} {n}"))
    )
    order = order_by_class([items[name][1] for name in names])
    return {names[index]: items[names[index]] for index in order[:count]}


@dataclass
class Selection:
    """The samples of one split, and what their labels imply about the model's output."""

    items: Items = field(default_factory=dict)
    frozen: bool = False
    evidence: set[Evidence] = field(default_factory=set)
    error: str | None = None


class BatchSampleCollector:
    """Up to `count` class-balanced samples of each split, frozen after the first pass over it."""

    def __init__(self, count: int, seed: int) -> None:
        self.count, self.seed = count, seed
        self.selections: dict[Split, Selection] = {}

    def collect(
        self, split: Split, batch: Any, index: int, length: float, prefix: str, limit: int | None
    ) -> None:
        """Select from the first `limit` rows of batch `index`, of a loader of `length` batches."""
        selection = self.selections.setdefault(split, Selection())
        # The stride covers the whole loader, because many are sorted by class.
        stride = math.ceil(length / MAX_BATCHES) if 0 < length < math.inf else 1
        if selection.frozen or batch is None or index % stride or index >= stride * MAX_BATCHES:
            return
        try:
            rows = enumerate(_read_items(batch, selection.evidence)[:limit])
            new = {f"{prefix}_batch{index:04}_{row:02}": item for row, item in rows}
            selected = select_balanced(new | selection.items, self.count, self.seed)
            selection.items = {
                name: selection.items.get(name) or (_copy_to_cpu(cloud), label)
                for name, (cloud, label) in selected.items()
            }
        except Exception as error:  # a batch may be anything, and training must continue
            selection.error = selection.error or str(error)

    def freeze(self, split: Split) -> None:
        if split in self.selections:
            self.selections[split].frozen = True

    def gather(self, split: Split) -> Selection:
        """Merge, freeze and return all ranks' samples of `split`. Every rank must call this."""
        selections = gather_objects(self.selections.get(split, Selection()))
        error = next(filter(None, (selection.error for selection in selections)), None)
        if error and is_rank_zero():
            log.error(
                "ExplainCallback cannot read a %s batch, and skips all like it. %s "
                "Pass the shapes yourself: ExplainCallback(points=..., labels=...).",
                split,
                error,
            )
        merged = {name: item for selection in selections for name, item in selection.items.items()}
        evidence = {kind for selection in selections for kind in selection.evidence}
        items = select_balanced(merged, self.count, self.seed)
        self.selections = {split: Selection(items, frozen=True, evidence=evidence)}
        return self.selections[split]

    def save(self, directory: Path) -> str | None:
        """Write the samples to `directory`, and return the hash that `load` takes."""
        state = {}
        for split, selection in self.selections.items():
            items = {name: (_to_tensors(c), label) for name, (c, label) in selection.items.items()}
            if items:
                state[split] = items, selection.frozen, sorted(selection.evidence)
        if not state:
            return None
        torch.save(state, content := io.BytesIO())
        key = hashlib.sha256(content.getbuffer()).hexdigest()[:16]
        if is_rank_zero() and not (path := self._get_path(directory, key)).exists():
            with write_atomically(path) as file:
                file.write(content.getbuffer())
        return key

    def load(self, directory: Path, key: str | None) -> None:
        """Restore what `save` wrote. Without that file, samples are collected again."""
        if key and (path := self._get_path(directory, key)).is_file():
            for split, (items, frozen, evidence) in torch.load(path, weights_only=True).items():
                items = {name: (_from_tensors(c), label) for name, (c, label) in items.items()}
                self.selections[split] = Selection(items, frozen, set(evidence))

    def _get_path(self, directory: Path, key: str) -> Path:
        return directory / ".samples" / f"{hash_text(f'{key} {self.count} {self.seed}')}.pt"


def _read_items(batch: Any, evidence: set[Evidence]) -> list[tuple[Any, int | None]]:
    """Like `read_batch`, but pair each scan of a detection batch with its `(D, 8)` boxes."""
    items = read_batch(batch, evidence)
    boxes = batch.get("boxes") if isinstance(batch, Mapping) else None
    if isinstance(boxes, list) and all(getattr(b, "shape", ())[1:] == (8,) for b in boxes):
        return [((cloud, b), label) for (cloud, label), b in zip(items, boxes, strict=True)]
    return items


@torch.inference_mode(False)
def _copy_to_cpu(cloud: Any) -> Any:
    """A view would keep its whole batch in memory, and change with it."""
    if isinstance(cloud, tuple):
        return tuple(map(_copy_to_cpu, cloud))
    return cloud.clone().detach().cpu()


def _to_tensors(cloud: Any) -> Any:
    if not is_geometric_data(cloud):
        return cloud
    return {name: value for name, value in cloud.to_dict().items() if isinstance(value, Tensor)}


def _from_tensors(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    from torch_geometric.data import Data  # slow to import, and rarely needed

    return Data(**stored)
