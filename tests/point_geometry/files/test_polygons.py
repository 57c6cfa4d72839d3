import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from trimesh.geometry import triangulate_quads

from point_geometry.files.triangles import compute_face_normals
from tests.point_geometry.files.writers import encode_ply, format_rows

KINDS = ["off", "obj", "ascii", "binary_little_endian"]
TILT = Rotation.from_rotvec([2.0, 0.3, -0.5]).as_matrix()
CONCAVE = {  # outlines that go anticlockwise, and their areas
    "L": ([(3, 0), (3, 1), (1, 1), (1, 3), (0, 3), (0, 0)], 5),
    "dart": ([(0, 0), (2, 1), (4, 0), (2, 3)], 4),
    "corner on an edge": ([(3, 0), (3, 1), (1, 1), (1, 3), (0, 3), (0, 1), (0, 0)], 5),
}


def read_mesh(read, kind, points, polygons):
    if kind == "off":
        text = f"OFF\n{len(points)} {len(polygons)} 0\n" + format_rows(points)
        return read("p.off", (text + format_rows([len(p), *p] for p in polygons)).encode())
    if kind == "obj":
        text = format_rows(points, "v ") + format_rows((p + 1 for p in polygons), "f ")
        return read("p.obj", text.encode())
    return read("p.ply", encode_ply(kind, points, polygons))


@pytest.mark.parametrize("sizes", [(5, 4, 3, 4, 6), (4, 3, 5), (4, 4, 4), (5, 5), (3, 2, 3)])
@pytest.mark.parametrize("kind", KINDS)
def test_convex_triangulation(read, kind, sizes):
    angles = np.linspace(0, 6, sum(sizes))
    points = np.c_[np.cos(angles), np.sin(angles), 0 * angles] @ TILT
    polygons = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    fans = [[p[0], p[i], p[i + 1]] for p in polygons for i in range(1, len(p) - 1)]
    expected = fans if kind == "obj" else triangulate_quads(polygons)
    np.testing.assert_array_equal(read_mesh(read, kind, points, polygons).faces, expected)


@pytest.mark.parametrize("name", CONCAVE)
@pytest.mark.parametrize("kind", KINDS)
def test_concave_triangulation(read, kind, name):
    outline, area = CONCAVE[name]
    points = np.pad(outline, ((0, 0), (0, 1))) @ TILT
    corners = np.arange(len(points))
    for side in 1, -1:
        shape = read_mesh(read, kind, points, [np.roll(corners[::side], i) for i in corners])
        areas = side * compute_face_normals(shape.vertices, shape.faces) @ TILT[2] / 2
        assert areas.min() > -1e-5
        assert areas.sum() == pytest.approx(area * len(corners), rel=1e-5)
