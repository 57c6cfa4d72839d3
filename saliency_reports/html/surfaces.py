"""The mesh or scan that the viewer draws, reduced to a face budget."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from explainers.results import Heatmap
from point_geometry.interpolation import VertexInterpolation
from point_geometry.rendering.splatting import subsample_rows
from point_geometry.subdivision import subdivide
from point_geometry.surface import compute_triangle_areas
from saliency_reports.figures.renderer import Renderer
from saliency_reports.figures.surfaces import Surface

_MAX_DISTANCE = 4  # in radii of the sampled points; an outlier would shrink the view
_MAX_EDGE = 0.6  # in spacings between sampled points
_DECIMATED_FRACTION = 0.5  # of the face budget; the rest is for subdividing large faces
_MIN_CELL_SIZE, _CELL_GROWTH = 1 / 400, 1.2  # the size is a fraction of the shape's extent
_POINTS_PER_FACE = 0.4  # of the budget; a point takes more bytes than a face
_SPLAT_NEIGHBOURS = 10
_SPLAT_WIDTH = 1.5  # in standard deviations of the neighbours
_SPLAT_THICKNESS = 0.1  # in neighbour radii
_MIN_RADIUS, _MAX_RADIUS, _MAX_RELATIVE_RADIUS = 1e-9, 0.2, 1.3


@dataclass(frozen=True)
class MappedSurface:
    """In the display frame, with the sampled points scaled to the unit sphere."""

    surface: Surface
    nearest: np.ndarray
    """`(V,)`: the nearest sampled point, whose removal also removes the vertex."""
    values: np.ndarray
    """`(V, heatmaps)`."""
    colours: np.ndarray | None
    """`(V, 3)` in [0, 1]: a scene's own colours, for its points that have no value."""


def to_unit_sphere(points: np.ndarray, samples: np.ndarray) -> np.ndarray:
    centre = samples.mean(0)
    return (points - centre) / (np.linalg.norm(samples - centre, axis=1).max() or 1)


def build_mapped_surface(
    renderer: Renderer, heatmaps: Sequence[Heatmap], max_faces: int
) -> MappedSurface:
    """Return the input around the model's points, with `heatmaps` on it."""
    shape, geometry = renderer.shape, renderer.geometry
    crop, samples = geometry.local_crop, to_unit_sphere(geometry.samples, geometry.samples)
    surface = crop.surface
    positions = to_unit_sphere(surface.vertices, geometry.samples)
    covered = (
        np.ones(len(positions), bool) if geometry.covered is None else geometry.covered[crop.rows]
    )
    # Values that are defined on the input's vertices become further columns.
    maps = {i: h.on_vertices for i, h in enumerate(heatmaps) if h.on_vertices is not None}
    rows = np.column_stack([positions, covered, *(values[crop.rows] for values in maps.values())])
    visible = (np.linalg.norm(positions, axis=1) < _MAX_DISTANCE) & (covered | geometry.is_scene)
    faces = surface.faces[visible[surface.faces].all(1)]
    colours = None
    if surface.radii is None and len(faces):
        spacing = np.sqrt(compute_triangle_areas(positions, faces).sum() / len(samples))
        rows, faces = _decimate(rows, faces, _DECIMATED_FRACTION * max_faces)
        rows, faces = subdivide(rows, faces, _MAX_EDGE * spacing, max_faces)
        order, faces = _sort_spatially(rows, faces)
        rows, surface = rows[order], Surface(rows[order, :3], faces)
    else:
        if cutaway := geometry.cutaway:
            visible &= cutaway.compute_mask(surface.vertices, renderer.camera.direction)
        kept = subsample_rows(np.flatnonzero(visible), round(_POINTS_PER_FACE * max_faces))
        faces = np.searchsorted(kept, faces[np.isin(faces, kept).all(1)])
        order, faces = _sort_spatially(rows[kept], faces)
        scale = 1 / (np.linalg.norm(geometry.samples - geometry.samples.mean(0), axis=1).max() or 1)
        radii = None if surface.radii is None else surface.radii[kept[order]] * scale
        rows = rows[kept[order]]
        if geometry.is_scene and renderer.input_colours is not None:
            colours = np.nan_to_num(renderer.input_colours[crop.rows[kept[order]]]).clip(0, 1)
        surface = Surface(rows[:, :3], faces, radii, surface.is_dense or radii is None)
    interpolate = VertexInterpolation(samples, surface.vertices, rows[:, 3] > 0.5)
    carried = dict(zip(maps, rows[:, 4:].T, strict=True))
    values = [
        carried[i] if i in carried else interpolate(shape.sampled_saliency(heatmap))
        for i, heatmap in enumerate(heatmaps)
    ]
    nearest = KDTree(samples).query(surface.vertices)[1]
    nearest[rows[:, 3] <= 0.5] = len(samples)  # outside the context, so never removed
    return MappedSurface(surface, nearest, np.column_stack(values), colours)


def compute_splat_factors(points: np.ndarray) -> np.ndarray:
    """Return the `(V, 6)` Cholesky factor of each point's splat, with its diagonal first."""
    count = min(_SPLAT_NEIGHBOURS, len(points))
    distances, neighbours = KDTree(points).query(points, range(1, count + 1))
    radii = distances[:, -1, None, None].clip(_MIN_RADIUS)
    offsets = (points[neighbours] - points[neighbours].mean(1, keepdims=True)) / radii
    covariances = _SPLAT_WIDTH**2 * offsets.mT @ offsets / count + _SPLAT_THICKNESS**2 * np.eye(3)
    max_radius = min(_MAX_RELATIVE_RADIUS * np.median(radii), _MAX_RADIUS)
    factors = np.linalg.cholesky(covariances) * radii.clip(max=max_radius)
    return factors[:, [0, 1, 2, 1, 2, 2], [0, 1, 2, 0, 0, 1]]


def _decimate(rows: np.ndarray, faces: np.ndarray, max_faces: float) -> tuple[np.ndarray, ...]:
    """Cluster vertices on increasingly coarse grids, until at most `max_faces` remain."""
    cell_size = _MIN_CELL_SIZE
    while len(faces) > max_faces:
        used = np.flatnonzero(np.bincount(faces.ravel()))
        corners = rows[used, :3]
        cells = (corners - corners.min(0)) // (cell_size * np.ptp(corners, axis=0).max())
        keys = np.ravel_multi_index(cells.astype(np.intp).T, [int(1 / cell_size) + 2] * 3)
        cluster = np.zeros(len(rows), np.intp)
        _, cluster[used], counts = np.unique(keys, return_inverse=True, return_counts=True)
        rows = np.stack([np.bincount(cluster[used], values) / counts for values in rows[used].T], 1)
        faces = np.sort(cluster[faces], axis=1)  # both sides are drawn, so winding is irrelevant
        faces = faces[np.diff(faces, axis=1).all(1)]
        face_keys = np.ravel_multi_index(faces.T, [len(rows)] * 3)
        faces = faces[np.unique(face_keys, return_index=True)[1]]
        cell_size *= _CELL_GROWTH
    return rows, faces


def _sort_spatially(rows: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the k-d tree order of `rows`, which makes packed deltas small, and `faces` in it."""
    order = KDTree(rows[:, :3], leafsize=2).indices
    faces = np.sort(np.argsort(order)[faces], axis=1)
    return order, faces[np.lexsort(faces.T[::-1])]
