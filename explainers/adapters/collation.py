"""One `collate` function for each input layout: from a `PointBatch` to a model's arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from explainers.constants import Layout
from point_geometry.batch import PointBatch
from point_geometry.card import ModelCard
from point_geometry.cloud import FEATURES, is_internal_channel
from pointlens.utils.signatures import get_parameters

Collate = Callable[[PointBatch], Any]
"""Returns a tuple of positional arguments. Any other value, such as a dict, is one argument."""
POSITION_NAMES = ("pos", "xyz", "points", "coord", "coords")
_FEATURE_NAMES = ("x", "feat", "feats", "features")


@dataclass(frozen=True)
class Keywords:
    """What a `collate` returns to pass its arguments by name."""

    values: dict[str, Any]


def get_collate(layout: Layout, model: nn.Module, card: ModelCard | None) -> Collate:
    """Return the `collate` function of `layout` for this model."""
    functions: dict[Layout, Collate] = {
        "BN3": PointBatch.to_dense,
        "B3N": lambda batch: batch.to_dense().mT.contiguous(),
        "geometric": collate_geometric,
        "pos_batch": partial(collate_pos_batch, getattr(model, "function", model.forward)),
        "list": PointBatch.to_list,
        "pointcept": partial(collate_pointcept, card.grid_size if card else None),
    }
    return functions[layout]


def collate_geometric(batch: PointBatch) -> Any:
    """Return a torch-geometric `Batch` in which every channel keeps its name."""
    from torch_geometric.data import Batch, Data

    fields = {
        name: values.to(batch.positions.dtype) if values.is_floating_point() else values
        for name, values in batch.channels.items()
        if not is_internal_channel(name)
    }
    if batch.feature_names and FEATURES not in fields:
        fields[FEATURES] = batch.points[:, 3:]
    fields["pos"] = batch.positions
    clouds = zip(*(values.split(batch.sizes) for values in fields.values()), strict=True)
    return Batch.from_data_list([Data(**dict(zip(fields, c, strict=True))) for c in clouds])


def collate_pos_batch(forward: Callable[..., Any], batch: PointBatch) -> Any:
    """Return the fields of that `Batch` that `forward` names, or else the points and `batch`."""
    data = collate_geometric(batch)
    fields = dict.fromkeys(POSITION_NAMES, data.pos) | dict.fromkeys(_FEATURE_NAMES, data.x)
    fields |= {"batch": data.batch, "ptr": data.ptr}
    named = {p.name: fields[p.name] for p in get_parameters(forward) if p.name in fields}
    if named.keys() & {"batch", "ptr"} and named.keys() & set(POSITION_NAMES):
        return Keywords(named)
    return batch.points, data.batch


def collate_pointcept(grid_size: float | None, batch: PointBatch) -> dict[str, Any]:
    """Return Pointcept's input dict. Without channels, `feat` holds the coordinates."""
    points = batch.points
    data = {
        "coord": batch.positions.clone(),
        "feat": (points[:, 3:] if batch.feature_names else points).contiguous(),
        "offset": batch.offsets.clone(),
    }
    if "grid_coord" in batch.channels:  # from the user's loader
        return data | {"grid_coord": batch.channels["grid_coord"].clone()}
    if grid_size is None:
        return data
    cells = (batch.positions.detach() / grid_size).floor().int().split(batch.sizes)
    return data | {"grid_coord": torch.cat([c - c.amin(0) for c in cells]), "grid_size": grid_size}
