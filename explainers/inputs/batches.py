"""Finding the clouds and their labels in a batch of any loader."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from explainers.adapters.evidence import Evidence
from pointlens.utils.errors import require

POINT_KEYS = ("points", "pos", "xyz", "point_cloud", "pointcloud", "cloud", "pc", "coords", "x")
LABEL_KEYS = ("label", "labels", "y", "target", "targets", "class", "category", "cls")
MAX_MULTI_HOT_WIDTH = 256
_POSITION_KEYS = ("coord", "coords", "pos", "xyz")

Item = tuple[str | None, Any]
"""An item of a batch, with its key if it was in a dict."""


def read_batch(batch: Any, evidence: set[Evidence] | None = None) -> list[tuple[Any, int | None]]:
    """Return each `(N, 3 + C)` tensor or `Data` with its class. Labels add to `evidence`."""
    if is_point_dict(batch):
        batch = _split_point_dict(batch)
    items = list(_flatten_batch(batch))
    index = _find_clouds_index(items)
    key, value = items[index]
    clouds = _split_clouds(value)
    if is_geometric_data(clouds[0]) and getattr(clouds[0], "y", None) is not None:
        return [(cloud, parse_labels(cloud.y, 1, evidence)[0]) for cloud in clouds]
    # With several training loaders, those that follow the clouds are their own.
    others = items[index + 1 :] + items[:index]
    labels = _find_named_labels(others) if key else _find_unnamed_labels(others)
    return list(zip(clouds, parse_labels(labels, len(clouds), evidence), strict=True))


def is_geometric_data(value: Any) -> bool:
    """Whether this is torch-geometric data with positions, without importing that package."""
    return hasattr(value, "to_dict") and isinstance(getattr(value, "pos", None), Tensor)


def is_point_dict(value: Any) -> bool:
    """Return whether this is a dict of per-point fields, as in Pointcept, and not named inputs."""
    return isinstance(value, Mapping) and any(
        getattr(value.get(key), "ndim", 0) == 2 for key in _POSITION_KEYS
    )


def _split_point_dict(fields: Mapping[str, Any]) -> list[Any]:
    """Return one `Data` for each cloud that `offset` delimits, with `feat` as its `x`."""
    from torch_geometric.data import Data

    key = next(key for key in _POSITION_KEYS if key in fields)
    names, count = {key: "pos", "feat": "x"}, len(fields[key])
    tensors = {names.get(name, name): _to_tensor(values) for name, values in fields.items()}
    rows = {k: v for k, v in tensors.items() if isinstance(v, Tensor) and v.shape[:1] == (count,)}
    ends = tensors["offset"].tolist() if "offset" in tensors else [count]
    labels = parse_labels(_find_named_labels(list(tensors.items())), len(ends))
    return [
        Data(**{name: values[start:end] for name, values in rows.items()} | {"y": label})
        for start, end, label in zip([0, *ends], ends, labels, strict=False)
    ]


def _flatten_batch(value: Any, key: str | None = None, inner: bool = False) -> Iterator[Item]:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _flatten_batch(item, str(name).lower(), True)
    elif isinstance(value, list | tuple) and any(map(_has_structure, value)):
        # Only an inner list can be clouds of several sizes; an outer one is (points, labels).
        if all(map(is_geometric_data, value)) or (
            inner and all(_is_points(item, 2) for item in value)
        ):
            yield key, value
        else:
            for item in value:
                yield from _flatten_batch(item, None, True)
    else:
        yield key, _to_tensor(value)


def _has_structure(value: Any) -> bool:
    return not isinstance(value, str | int | float)


def _to_tensor(value: Any) -> Any:
    """Numbers as a tensor, and anything else as it is."""
    if isinstance(value, list | tuple | np.ndarray) and np.asarray(value).dtype.kind in "biuf":
        return torch.from_numpy(np.array(value))
    return value


def _is_points(value: Any, axes: int) -> bool:
    return (
        isinstance(value, Tensor)
        and value.is_floating_point()
        and value.dim() == axes
        and min(value.shape[-2:]) >= 3
    )


def _is_clouds(value: Any) -> bool:
    listed = isinstance(value, list | tuple) and any(map(_has_structure, value))
    return listed or is_geometric_data(value) or _is_points(value, 3)


def _find_clouds_index(items: list[Item]) -> int:
    indices = [index for index, (_, value) in enumerate(items) if _is_clouds(value)]
    described = ", ".join(map(_describe_item, items))[:200]
    require(
        indices, f"It found no (B, N, 3 + C) or (B, 3 + C, N) floats, or `pos`, in: {described}."
    )
    named = [index for key in POINT_KEYS for index in indices if items[index][0] == key]
    require(
        named or len(indices) == 1 or items[indices[0]][0] is None,
        f"It cannot tell which of these holds the points: {described}.",
    )
    return (named or indices)[0]


def _describe_item(item: Item) -> str:
    key, value = item
    size = tuple(value.shape) if isinstance(value, Tensor) else ""
    return f"{f'{key}=' if key else ''}{type(value).__name__}{size}"


def _split_clouds(clouds: Any) -> list[Any]:
    if is_geometric_data(clouds):
        return clouds.to_data_list() if hasattr(clouds, "to_data_list") else [clouds]
    if is_geometric_data(clouds[0]):
        return [cloud for item in clouds for cloud in _split_clouds(item)]
    # A cloud has more points than channels, so the shorter axis holds the channels.
    return [cloud.mT if cloud.shape[0] < cloud.shape[1] else cloud for cloud in clouds]


def _find_named_labels(items: list[Item]) -> Any:
    return next((value for name in LABEL_KEYS for key, value in items if key == name), None)


def _find_unnamed_labels(items: list[Item]) -> Any:
    """Only the first candidate counts: a later one is more likely to be an index."""
    tensors = (v for key, v in items if not key and isinstance(v, Tensor) and not _is_clouds(v))
    return next(tensors, _find_named_labels(items))


def parse_labels(
    labels: Any, count: int, evidence: set[Evidence] | None = None
) -> list[int | None]:
    """From class numbers or one-hot rows. Other targets, such as a part a point, give None."""
    labels = _to_tensor([labels] if isinstance(labels, int) else labels)
    if not isinstance(labels, Tensor) or not labels.numel() or labels.numel() % count:
        return [None] * count
    rows = labels.detach().cpu().double().reshape(count, -1)
    evidence = set() if evidence is None else evidence
    # A row for each point, such as a binary segmentation, has more entries than this.
    if 1 < rows.shape[1] < MAX_MULTI_HOT_WIDTH and ((rows == 0) | (rows == 1)).all():
        evidence.add("multilabel" if (rows.sum(1) > 1).any() else "classes")
    elif rows.shape[1] == 1 and not labels.is_floating_point():
        evidence.add("classes")
    if rows.shape[1] > 1:
        one_hot = ((rows != 0).sum(1) == 1) & (rows.sum(1) == 1)
        rows = torch.where(one_hot, rows.argmax(1), -1).double()
    return [int(v) if v >= 0 and v.is_integer() else None for v in rows.flatten().tolist()]
