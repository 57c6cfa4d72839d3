"""A shape's record: everything needed to rebuild it, in one checksummed archive.

Each field of `ExplainedShape`, `Sample` and `Heatmap` is stored under its own name: an array as a
`.npy` member, any other value in `header.json`.
"""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from explainers.inputs.sample import Sample
from explainers.results import Curves, ExplainedShape, Heatmap
from explainers.scenes.records import SceneObject
from point_geometry.cloud import Cloud
from point_geometry.sampling import SampledShape
from point_geometry.shape import Shape
from pointlens.utils.atomic import write_atomically
from pointlens.utils.errors import require
from saliency_reports.storage.formats import FORMAT_VERSION, check_version
from saliency_reports.storage.heatmap_files import get_heatmap_stem
from saliency_reports.storage.migrations import migrate_record
from saliency_reports.storage.scans import get_scan_path, read_scan

_HEADER = "header.json"
_STACKED_FIELDS = ("saliency", "order", "blurred_order")
_LARGE_FIELDS = ("pyramid", "on_vertices")
_SPECIAL_FIELDS = {
    Sample: {"cloud", "target", "source", "region"},
    ExplainedShape: {"subject", "heatmaps"},
    Heatmap: {"curves", *_STACKED_FIELDS},
}
"""Fields with their own encoding. `Sample.target` is not stored."""


@dataclass(frozen=True)
class Record:
    """An intact record on disk."""

    path: Path
    name: str
    scene: SceneObject | None
    fingerprint: str
    label: int | None
    misclassified: bool
    nan_rows: int
    format_version: int
    files: dict[str, int | None]
    """The size of each file that was written before the record, by its relative path."""

    @property
    def input_name(self) -> str:
        return get_input_name(self)

    def has_intact_files(self) -> bool:
        sizes = {self.path.parent.parent / name: size for name, size in self.files.items()}
        return all(p.is_file() and size in (None, p.stat().st_size) for p, size in sizes.items())

    def load(self, geometry: bool = True) -> ExplainedShape:
        """Return the shape. Without `geometry` it lacks its pyramid and source, which are large."""
        with np.load(self.path) as arrays:
            header = migrate_record(json.loads(arrays[_HEADER]))

            def read_fields(kind: type, values: dict[str, Any], suffix: str = "") -> dict[str, Any]:
                names = [n for n in _list_fields(kind) if geometry or n not in _LARGE_FIELDS]
                return {n: values[n] for n in names if n in values} | {
                    n: arrays[n + suffix] for n in names if n + suffix in arrays
                }

            stacked = {name: arrays[name] for name in _STACKED_FIELDS if name in arrays}
            heatmaps = [
                Heatmap(
                    curves={key: _to_curves(lists) for key, lists in entry["curves"].items()},
                    **{name: rows[index] for name, rows in stacked.items()},
                    **read_fields(Heatmap, entry, f"_{index}"),
                )
                for index, entry in enumerate(header["heatmaps"])
            ]
            sample = Sample(
                cloud=_read_cloud(arrays, "points"),
                region=_read_cloud(arrays, "region") if "region" in arrays else None,
                source=_read_source(self.path, arrays, header) if geometry else None,
                **read_fields(Sample, header),
            )
            values: dict[str, Any] = {"pyramid": None} | read_fields(ExplainedShape, header)
            return ExplainedShape(sample, heatmaps=heatmaps, **values)


def _list_fields(kind: type) -> list[str]:
    return [field.name for field in fields(kind) if field.name not in _SPECIAL_FIELDS[kind]]


def _to_curves(lists: dict[str, list[float]]) -> Curves:
    return Curves(**{name: np.array(values) for name, values in lists.items()})


def _read_cloud(arrays: Mapping[str, np.ndarray], name: str) -> Cloud[np.ndarray]:
    channels = {key.partition(".")[2]: arrays[key] for key in arrays if key.startswith(f"{name}.")}
    return Cloud.from_arrays(arrays[name], channels)


def _read_source(
    path: Path, arrays: Mapping[str, np.ndarray], header: dict[str, Any]
) -> SampledShape | None:
    if "source_points" not in arrays:
        return None
    up, covered = header["source_up"], arrays.get("covered")
    if "vertices" in arrays:
        vertices = _read_cloud(arrays, "vertices")
        shape = Shape(vertices.positions, arrays.get("faces"), up, vertices.channels)
    else:
        shape = read_scan(get_scan_path(path.parent.parent, header["scene"]["scan"]), up)
    if "covered_indices" in arrays:
        covered = np.zeros(len(shape.vertices), bool)
        covered[arrays["covered_indices"]] = True
    return SampledShape(
        shape, _read_cloud(arrays, "sampled_points"), arrays["source_points"], covered
    )


def get_input_name(shape: ExplainedShape | Record) -> str:
    """Return the name of the scan that `shape` is an object of, or else its own."""
    return shape.scene["scan"] if shape.scene else shape.name


def require_storable(shape: ExplainedShape) -> None:
    require(
        len({get_heatmap_stem(shape, h) for h in shape.heatmaps}) == len(shape.heatmaps),
        f"Two heatmaps of {shape.name!r} have the same method name. Give each its own name.",
    )
    require(
        all(heatmap.blurred_order is not None for heatmap in shape.heatmaps),
        f"{shape.name!r} was scored under format version 1. Explain it again to store it.",
    )


def serialize_shape(shape: ExplainedShape) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Split `shape` into JSON values and named arrays."""
    sample, source = shape.subject, shape.subject.source
    arrays: dict[str, Any] = {
        name: np.array([getattr(h, name) for h in shape.heatmaps]) for name in _STACKED_FIELDS
    }

    def split_fields(instance: Any, suffix: str = "") -> dict[str, Any]:
        values = {name: getattr(instance, name) for name in _list_fields(type(instance))}
        for name in [name for name in values if isinstance(values[name], np.ndarray)]:
            arrays[name + suffix] = values.pop(name)
        return {name: v.item() if isinstance(v, np.generic) else v for name, v in values.items()}

    header = split_fields(sample) | split_fields(shape)
    header["heatmaps"] = [split_fields(h, f"_{index}") for index, h in enumerate(shape.heatmaps)]
    for entry, heatmap in zip(header["heatmaps"], shape.heatmaps, strict=True):
        entry["curves"] = {
            protocol: {f.name: getattr(curves, f.name).tolist() for f in fields(Curves)}
            for protocol, curves in heatmap.curves.items()
        }
    header |= {"misclassified": bool(shape.misclassified), "source_up": None, "nan_rows": 0}
    clouds = {"points": sample.cloud, "region": sample.region}
    if source is not None:
        original = source.shape
        header |= {"source_up": original.up, "nan_rows": original.missing}
        clouds["sampled_points"], arrays["source_points"] = source.cloud, source.source_points
        if shape.scene is None:
            clouds["vertices"] = Cloud(original.vertices, np.empty(0), original.channels)
            arrays.update(faces=original.faces, covered=source.covered)
        elif source.covered is not None:  # a record's size must not grow with its scan's
            arrays["covered_indices"] = np.flatnonzero(source.covered)
    for name, cloud in clouds.items():
        if cloud is not None:
            arrays[name] = cloud.positions
            arrays |= {f"{name}.{channel}": values for channel, values in cloud.channels.items()}
    return header, {name: array for name, array in arrays.items() if array is not None}


def write_record(
    path: Path, shape: ExplainedShape, fingerprint: str, files: dict[str, int]
) -> None:
    header, arrays = serialize_shape(shape)
    header |= {"format_version": FORMAT_VERSION, "fingerprint": fingerprint, "files": files}
    with write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal results give identical files.
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def open_record(path: Path) -> Record | None:
    """Return the record at `path`, or None if it is missing or damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(_HEADER))
            if archive.testzip() is not None:
                return None
    except PermissionError:
        raise
    # zipfile's exception type depends on which bytes are damaged.
    except zipfile.BadZipFile, OSError, EOFError, KeyError, RuntimeError, ValueError:
        return None
    check_version(header["format_version"], path)
    header = migrate_record(header)
    return Record(path, **{f.name: header[f.name] for f in fields(Record) if f.name != "path"})
