"""Human fixation maps, and other tools' saliency for the same meshes."""

from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from point_geometry import Shape, read_shape
from point_geometry.rendering.rasterisation import find_visible_vertices
from pointlens.utils.errors import PointLensError, require

HEADINGS = (0, 120, 240)
"""Degrees from +z around the up axis: the default views of a mesh."""


@dataclass(frozen=True)
class View:
    name: str
    fixation: np.ndarray
    visibility: np.ndarray
    """All ones unless visibility is requested."""


@dataclass(frozen=True)
class GazeMesh:
    name: str
    shape: Shape
    views: list[View]


def read_gaze(directory: Path, visibility: bool) -> list[GazeMesh]:
    """Read y-up NPZ meshes, `x,y,z,fixation` CSV files, or the data of Lavoué et al. 2018."""
    if paths := sorted(directory.glob("3DModels-Simplif/*.obj")):
        meshes = [_read_lavoue_mesh(directory, path, visibility) for path in paths]
    elif archives := sorted(directory.glob("*.npz")):
        meshes = [_read_npz(path, visibility) for path in archives]
    else:
        meshes = [_read_csv(path) for path in sorted(directory.glob("*.csv"))]
        require(not (meshes and visibility), f"The files in {directory} hold no visibility data.")
    meshes = [mesh for mesh in meshes if mesh.views]
    require(
        meshes,
        f"{directory} holds no gaze data: NPZ files with vertices, faces and fixation, CSV files "
        "with columns x,y,z,fixation, or the directories 3DModels-Simplif and FixationMaps.",
    )
    return meshes


def read_saliency(directory: Path, mesh: GazeMesh) -> np.ndarray:
    """Read one value per vertex from `<mesh>.txt`, `.csv` or `.npy` in `directory`."""
    for suffix in (".txt", ".csv", ".npy"):
        if (path := directory / (mesh.name + suffix)).is_file():
            return _read_values(path, mesh.shape)
    raise PointLensError(f"{directory} has no {mesh.name}.txt, .csv or .npy.")


def _read_csv(path: Path) -> GazeMesh:
    shape = replace(read_shape(path), up="y")
    return _build_single_view(path.stem, shape, _read_values(path, shape, "fixation"))


def _build_single_view(name: str, shape: Shape, fixation: np.ndarray) -> GazeMesh:
    return GazeMesh(name, shape, [View(name, fixation, np.ones_like(fixation))])


def _read_npz(path: Path, visibility: bool) -> GazeMesh:
    try:
        with np.load(path) as stored:
            vertices, fixation = (stored[key].astype(float) for key in ("vertices", "fixation"))
            faces = stored["faces"]
    except (KeyError, ValueError, EOFError, BadZipFile) as error:
        raise PointLensError(f"{path} must hold vertices, faces and fixation: {error}") from error
    require(
        vertices.shape[1:] == faces.shape[1:] == (3,)
        and np.isfinite(vertices).all()
        and faces.dtype.kind in "iu"
        and faces.size
        and 0 <= faces.min() <= faces.max() < len(vertices),
        f"{path} must hold (V, 3) finite vertices, and (F, 3) zero-based face indices.",
    )
    shape = Shape(vertices, faces.astype(np.int64), "y")
    _validate_vertex_values(fixation, path, shape)
    if not visibility:
        return _build_single_view(path.stem, shape, fixation)
    directions = {h: (np.sin(np.radians(h)), 0, np.cos(np.radians(h))) for h in HEADINGS}
    views = [
        View(f"{path.stem}_{heading}", fixation, find_visible_vertices(vertices, faces, direction))
        for heading, direction in directions.items()
    ]
    return GazeMesh(path.stem, shape, views)


def _read_lavoue_mesh(directory: Path, path: Path, visibility: bool) -> GazeMesh:
    shape, views = read_shape(path), []
    for fixations in sorted((directory / "FixationMaps").glob("*norm.txt")):
        name = fixations.name.removesuffix("norm.txt")
        if name.rpartition("_")[0] == path.stem:
            mask_path = directory / "CentricityAndVisibilityMaps" / f"{name}_visibility.txt"
            visible = _read_values(mask_path, shape) if visibility else np.ones(len(shape.vertices))
            views.append(View(name, _read_values(fixations, shape), visible))
    return GazeMesh(path.stem, shape, views)


def _read_values(path: Path, shape: Shape, column: str | None = None) -> np.ndarray:
    try:
        if path.suffix == ".npy":
            values = np.load(path).squeeze().astype(float)
        elif column:
            values = np.genfromtxt(path, delimiter=",", names=True, encoding="utf-8-sig")[column]
        else:
            values = np.loadtxt(path, encoding="utf-8-sig")
    except ValueError as error:
        raise PointLensError(f"Cannot read vertex values from {path}: {error}") from error
    _validate_vertex_values(values, path, shape)
    return values


def _validate_vertex_values(values: np.ndarray, path: Path, shape: Shape) -> None:
    require(
        values.shape == (len(shape.vertices),) and np.isfinite(values).all(),
        f"{path} must hold one finite number for each of {len(shape.vertices)} vertices.",
    )
