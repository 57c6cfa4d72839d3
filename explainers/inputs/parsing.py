"""Parsing whatever a caller passes as inputs into named clouds and files."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from explainers.adapters.evidence import Evidence
from explainers.inputs.batches import is_point_dict, read_batch
from explainers.inputs.sample import Sample
from point_geometry import Cloud, find_shape_files
from point_geometry.cloud import FEATURES, NORMAL, SCENE_POSITION
from point_geometry.files.channels import convert_channel, from_columns, get_channel_width
from pointlens.utils.errors import require

MAX_COLUMNS = 64
_FIELD_ALIASES = {
    "colour": ("color", "rgb"),
    NORMAL: ("normals", "norm"),
    "intensity": ("strength",),
}
Content = Cloud[np.ndarray] | Path | Sample


def parse_inputs(
    inputs: Any, channels: Sequence[str], evidence: set[Evidence]
) -> list[tuple[str, Content, int | None]]:
    """Return each input's name, content and label. `channels` name the columns after x, y and z."""
    if isinstance(inputs, Mapping) and not is_point_dict(inputs):
        groups = {
            name: parse_inputs(content, channels, evidence) for name, content in inputs.items()
        }
        require(groups, "There are no shapes to explain.")
        return [
            (f"{name}/{inner}" if len(items) > 1 else str(name), content, label)
            for name, items in groups.items()
            for inner, content, label in items
        ]
    listed: Any = [inputs] if isinstance(inputs, str | os.PathLike | Sample) else inputs
    first = listed[0] if isinstance(listed, Sequence) and listed else None
    if isinstance(first, Sample):
        return [(sample.name, sample, None) for sample in listed]
    if isinstance(first, str | os.PathLike):
        paths = find_shape_files(listed)
        return [(name, path, None) for name, path in zip(get_file_names(paths), paths, strict=True)]
    if isinstance(inputs, DataLoader) or is_point_dict(inputs) or is_point_dict(first):
        batches = [inputs] if is_point_dict(inputs) else inputs
        pairs = [pair for batch in batches for pair in read_batch(batch, evidence)]
    else:
        pairs = [(cloud, None) for cloud in _iterate_clouds(inputs)]
    require(pairs, "There are no shapes to explain.")
    digits = len(str(len(pairs) - 1))
    return [
        (f"shape_{row:0{digits}}", parse_cloud(cloud, channels), label)
        for row, (cloud, label) in enumerate(pairs)
    ]


def parse_cloud(cloud: Any, channels: Sequence[str], exact: bool = False) -> Cloud[np.ndarray]:
    """Convert one `(N, 3 + C)` array or torch-geometric `Data`.

    Colours are scaled to [0, 1] and normals to length 1, unless the columns must stay `exact`.
    """
    if hasattr(cloud, "pos"):
        return _parse_data(cloud, channels)
    (columns,) = _to_batch(cloud)
    positions, rest = columns[:, :3], columns[:, 3:]
    widths, stored = list(map(get_channel_width, channels)), get_stored_channels(channels)
    if not channels:
        named = {FEATURES: rest.astype(np.float32)} if rest.size else {}
    elif exact and sum(widths) == rest.shape[1]:
        blocks = np.split(rest.astype(np.float32), np.cumsum(widths)[:-1], axis=1)
        named = dict(zip(channels, blocks, strict=True))
    else:
        require(
            rest.size or not stored,
            f"The model needs {', '.join(stored)}, but the points have only x, y and z.",
        )
        named = from_columns(rest, stored)
    return Cloud.from_arrays(positions, named)


def get_file_names(paths: Sequence[Path]) -> list[str]:
    """Return each file's stem or, where files share one, its path from their common directory."""
    uses = Counter(path.stem for path in paths)
    full = [Path(os.path.normpath(path.absolute())) for path in paths]
    common = os.path.commonpath([path.parent for path in full])
    return [p.stem if uses[p.stem] == 1 else p.relative_to(common).as_posix() for p in full]


def get_stored_channels(channels: Sequence[str]) -> list[str]:
    """Return those that the input must hold. The others are computed from it."""
    return [name for name in channels if name != SCENE_POSITION]


def _iterate_clouds(inputs: Any) -> Iterator[Any]:
    """Split an array, a torch-geometric `Batch`, or a list of those into single clouds."""
    if hasattr(inputs, "to_data_list"):
        inputs = inputs.to_data_list()
    first: Any = inputs[0] if isinstance(inputs, Sequence) and inputs else ()
    for item in inputs if np.ndim(getattr(first, "pos", first)) > 1 else [inputs]:
        yield from [item] if hasattr(item, "pos") else _to_batch(item)


def _to_numpy(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy().copy()
    return np.array(values)


def _to_batch(values: Any) -> np.ndarray:
    array = _to_numpy(values)
    require(
        array.ndim in (2, 3) and array.size and 3 <= array.shape[-1] <= MAX_COLUMNS,
        f"Points must have the shape (N, 3 + C) or (B, N, 3 + C), not {array.shape}.",
    )
    return array.reshape(-1, *array.shape[-2:])


def _parse_data(data: Any, channels: Sequence[str]) -> Cloud[np.ndarray]:
    """Every field with a row for each point keeps its name, for the model to find."""
    require(data.pos is not None, "This Data has no pos.")
    (positions,) = _to_batch(data.pos)
    fields = {
        name: _to_numpy(values)
        for name, values in data.to_dict().items()
        if name not in ("pos", "y", "batch", "face")
        and not name.startswith("edge_")
        and isinstance(values, Tensor)
        and values.shape[:1] == (len(positions),)
    }
    keys = {
        name: next((key for key in (name, *_FIELD_ALIASES.get(name, ())) if key in fields), "")
        for name in get_stored_channels(channels)
    }
    if missing := ", ".join(name for name, key in keys.items() if not key):
        require(FEATURES in fields, f"The model needs {missing}, which this input lacks.")
        named = from_columns(fields.pop(FEATURES).reshape(len(positions), -1), list(keys))
    else:
        rows = {name: fields[key].reshape(len(positions), -1) for name, key in keys.items()}
        named = {name: convert_channel(name, values) for name, values in rows.items()}
    fields |= {k: v.astype(np.float32) for k, v in fields.items() if v.dtype.kind == "f"}
    return Cloud.from_arrays(positions[:, :3], fields | named)
