import numpy as np
import pytest
import trimesh

from point_geometry.rendering.rasterisation import (
    BACKGROUND_DEPTH,
    Projection,
    compute_view_axes,
    find_visible_vertices,
    rasterise,
)
from point_geometry.subdivision import subdivide
from point_geometry.surface import compute_longest_edges, compute_triangle_areas

BALL = trimesh.creation.icosphere(3)
PLANK = trimesh.creation.box((4, 1, 0.01))
EYE = np.array([1, 2, 2]) / 3


def test_rasterise_sphere():
    vertices = np.vstack([BALL.vertices + 5e6, np.full(3, np.nan)])
    faces = np.vstack([BALL.faces[::2], BALL.faces[1::2, ::-1], [0, 1, -1], [0, 0, 1]])
    projection = Projection.fit(vertices, compute_view_axes(EYE), 64)
    found = rasterise(vertices, faces, projection)
    rows, columns = np.mgrid[:64, :64]
    radius, shown = np.hypot(rows - 31.5, columns - 31.5) / projection.scale, found.face >= 0
    assert shown[radius < 0.98].all() and not shown[radius > 1.02].any()
    assert (found.depth[~shown] == BACKGROUND_DEPTH).all() and (
        found.depth[radius < 0.98] < 0
    ).all()
    expected = np.stack([columns, rows, found.depth], axis=-1)
    assert found.blend(faces, projection(vertices))[shown] == pytest.approx(
        expected[shown], abs=1e-3
    )


def test_view_axes_handedness():
    assert compute_view_axes((0, -2, 0)).T.tolist() == [[1, 0, 0], [0, 0, -1], [0, 1, 0]]
    assert np.linalg.det(compute_view_axes((0, 0, 1))) == pytest.approx(1)


def test_visible_vertices():
    vertices = np.vstack([BALL.vertices, 0.5 * BALL.vertices - 3 * EYE])
    faces = np.vstack([BALL.faces, BALL.faces + len(BALL.vertices)])
    near, far = find_visible_vertices(vertices, faces, EYE).reshape(2, -1)
    facing = BALL.vertices @ EYE
    assert near[facing > 0.1].all() and not near[facing < -0.2].any() and not far.any()


@pytest.mark.parametrize("most_faces", [100, 10_000])
def test_subdivide_watertight(most_faces):
    soup = PLANK.triangles.reshape(-1, 3)
    faces = np.arange(len(soup)).reshape(-1, 3)
    faces = np.vstack([faces, faces[:, ::-1], [0, 0, 1]])
    rows, faces = subdivide(np.column_stack([soup, soup.sum(1)]), faces, 0.3, most_faces)
    vertices = rows[:, :3]
    assert 50 < len(faces) <= most_faces
    assert (compute_longest_edges(vertices, faces).max() <= 0.3) == (most_faces > 100)
    assert compute_triangle_areas(vertices, faces).sum() == pytest.approx(PLANK.area)
    assert rows[:, 3] == pytest.approx(vertices.sum(1))
    assert trimesh.Trimesh(vertices, faces, process=False).is_watertight
