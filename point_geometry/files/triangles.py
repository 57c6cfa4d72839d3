"""Polygon triangulation, mesh concatenation and vertex normals."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from point_geometry.cloud import NORMAL
from point_geometry.files.channels import convert_channel
from point_geometry.files.contents import Contents
from point_geometry.validation import require_valid_indices
from pointlens.utils.errors import require

_CANCELLATION_TOLERANCE = 1e-4  # of the area around a vertex
_AREA_TOLERANCE = 1e-3  # of a polygon's area; rounded corners on a straight edge stay below it


def join_meshes(meshes: Sequence[Contents]) -> Contents:
    """Concatenate `meshes`, keeping the fields that all of them have."""
    require(meshes, "The shape is empty: it has no points.")
    faces, offset = [], 0
    for mesh in meshes:
        if mesh.faces is not None and len(mesh.faces):
            require_valid_indices(mesh.faces, len(mesh.vertices))
            faces.append(mesh.faces.astype(np.int64) + offset)
        offset += len(mesh.vertices)
    vertices = np.concatenate([mesh.vertices for mesh in meshes])
    names = [name for name in meshes[0].names if all(name in mesh.names for mesh in meshes)]
    loaded = meshes[0].fields.keys() & names
    fields = {name: np.concatenate([mesh.fields[name] for mesh in meshes]) for name in loaded}
    return Contents(vertices, np.concatenate(faces) if faces else None, names, fields)


def triangulate(vertices: np.ndarray, polygons: Sequence[Sequence[int]] | np.ndarray) -> np.ndarray:
    """Return `(F, 3)` triangles, in trimesh's order for convex polygons."""
    if isinstance(polygons, np.ndarray):
        if polygons.shape[1] == 3:
            return polygons
        corners, sizes = polygons.ravel(), np.full(len(polygons), polygons.shape[1])
    else:
        corners = np.fromiter(chain.from_iterable(polygons), np.int64)
        sizes = np.fromiter(map(len, polygons), np.int64)
    faces = triangulate_in_order(vertices, corners, sizes)
    # Sampling depends on the order: triangles, each half of the quads, then larger polygons.
    size = np.repeat(sizes, np.maximum(sizes - 2, 0))
    group = np.where(size > 4, 6, size)
    second_halves = np.flatnonzero(size == 4)[1::2]
    group[second_halves] = 5
    faces[second_halves] = np.roll(faces[second_halves], -1, axis=1)
    return faces[np.argsort(group, kind="stable")]


def triangulate_in_order(
    vertices: np.ndarray, corners: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Return `size - 2` triangles per polygon, from the concatenated vertex indices `corners`."""
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    require_valid_indices(corners, len(vertices))
    counts = np.maximum(sizes - 2, 0)
    first_corner, first_face = np.cumsum(sizes) - sizes, np.cumsum(counts) - counts
    polygon_index = np.repeat(np.arange(len(sizes)), counts)
    apex = first_corner[polygon_index]
    edge_start = apex + np.arange(len(polygon_index)) - first_face[polygon_index]
    faces = np.stack(
        [corners[apex], corners[edge_start + 1], corners[edge_start + 2]], axis=1, dtype=np.int64
    )

    # A fan leaves its polygon exactly where one of its triangles faces backwards.
    crosses = compute_face_normals(vertices, faces)
    normals = sum_by_row(polygon_index, crosses, len(sizes))
    alignment = np.einsum("ij,ij->i", crosses, normals[polygon_index])
    for i in np.unique(
        polygon_index[alignment < -_AREA_TOLERANCE * np.square(normals).sum(axis=1)[polygon_index]]
    ):
        outline = corners[first_corner[i] :][: sizes[i]]
        faces[first_face[i] :][: counts[i]] = outline[_clip_ears(vertices[outline], normals[i])]
    return faces


def compute_face_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return `(F, 3)` normals whose length is twice the face's area."""
    origin = vertices[faces[:, 0]].astype(np.float64, copy=False)
    return np.cross(vertices[faces[:, 1]] - origin, vertices[faces[:, 2]] - origin)


def sum_by_row(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Scatter-add `(N, C)` `values` at the indices `rows` into a `(count, C)` array."""
    return np.stack([np.bincount(rows, column, count) for column in values.T], axis=1)


def _clip_ears(outline: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Triangulate a concave polygon into `len(outline) - 2` faces oriented along `normal`."""
    from mapbox_earcut import triangulate_float64

    flat = np.delete(outline - outline[0], np.abs(normal).argmax(), axis=1).astype(np.float64)
    ears = triangulate_float64(flat, np.array([len(flat)], np.uint32)).reshape(-1, 3)
    if compute_face_normals(outline, ears).sum(axis=0) @ normal < 0:
        ears = ears[:, ::-1]
    # Earcut skips corners on a straight edge. Their triangles are kept, with no area.
    return np.pad(ears, ((0, len(flat) - 2 - len(ears)), (0, 0)))


def fill_normals(vertices: np.ndarray, faces: np.ndarray, stored: np.ndarray | None) -> np.ndarray:
    """Return `(V, 3)` unit normals: `stored` where valid, else area-weighted face normals."""
    if stored is None:
        return _compute_vertex_normals(vertices, faces)
    normals = convert_channel(NORMAL, stored)
    missing = ~(np.linalg.norm(normals, axis=1) > 0)
    if missing.any():
        normals[missing] = _compute_vertex_normals(vertices, faces)[missing]
    return normals


def _compute_vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    crosses = np.nan_to_num(compute_face_normals(vertices, faces), posinf=0, neginf=0)
    areas = np.linalg.norm(crosses, axis=1)
    weighted = np.c_[crosses, areas]
    sums = np.sum([sum_by_row(corner, weighted, len(vertices)) for corner in faces.T], axis=0)
    normals, total_areas = sums[:, :3], sums[:, 3]
    # Double-sided faces, common in CAD models, cancel out. Use the largest face's normal there.
    cancelled = np.linalg.norm(normals, axis=1) <= _CANCELLATION_TOLERANCE * total_areas
    adjacent = np.flatnonzero(cancelled[faces].any(axis=1))
    adjacent = adjacent[np.argsort(-areas[adjacent], kind="stable")]
    rows, first = np.unique(faces[adjacent], return_index=True)
    normals[rows[cancelled[rows]]] = crosses[adjacent[first[cancelled[rows]] // 3]]
    normals[total_areas == 0] = (
        0,
        0,
        1,
    )  # no surface is sampled there, so the direction is arbitrary
    return convert_channel(NORMAL, normals)
