import numpy as np
import pytest
import scipy.spatial
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from point_geometry import Shape, normalise, sample_shape
from pointlens.utils.errors import PointLensError

HALF_GRID_STEP = 1.3e-4


def make_cloud(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 3)) * [1, 2, 3]


def sample(shape, count=256, seed=0):
    return sample_shape(shape, count, up=None, model_up=None, seed=seed)


def make_ball(subdivisions):
    mesh = trimesh.creation.icosphere(subdivisions)
    return Shape(np.array(mesh.vertices), np.array(mesh.faces))


def test_mesh_uniform_by_area():
    corners = np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]])
    vertices = np.concatenate([corners * size + [0, 0, size] for size in (1, 0, 2, 3, np.nan)])
    points = sample(Shape(vertices, np.arange(15).reshape(5, 3)), 20_000).source_points
    sizes, counts = np.unique(points[:, 2], return_counts=True)
    assert sizes.tolist() == [1, 2, 3]
    np.testing.assert_allclose(counts / 20_000, np.array([1, 4, 9]) / 14, atol=0.01)
    reach = points[:, :2].sum(axis=1) / points[:, 2]
    assert reach.max() <= 1
    assert np.mean(reach < 0.5) == pytest.approx(0.25, abs=0.01)


def test_subsample_large_cloud():
    shape = Shape(np.c_[np.arange(5000.0), make_cloud(5000)[:, :2]])
    rows = sample(shape).source_points[:, 0]
    assert len(set(rows)) == 256
    assert rows.mean() == pytest.approx(2500, abs=300)
    assert np.array_equal(rows, sample(shape).source_points[:, 0])
    assert not np.array_equal(rows, sample(shape, seed=1).source_points[:, 0])


def test_pad_small_cloud():
    points = make_cloud(100)
    sampled = sample(Shape(points))
    np.testing.assert_array_equal(sampled.source_points[:100], points)
    assert set(np.unique(sampled.source_points, axis=0, return_counts=True)[1]) == {2, 3}
    values = np.zeros(256)
    values[[7, 200]] = 1, 0.5
    expected = np.where((points == sampled.source_points[200]).all(axis=1), 0.5, 0)
    expected[7] = 1
    np.testing.assert_array_equal(sampled.to_vertices(values), expected)


def test_exact_count_identity():
    points = make_cloud(256)
    points[9] = points[3]
    sampled = sample(Shape(np.insert(points, [0, 50], np.nan, axis=0)))
    np.testing.assert_array_equal(sampled.source_points, points)
    assert sampled.points.dtype == np.float32
    np.testing.assert_allclose(sampled.points, normalise(points), rtol=0, atol=HALF_GRID_STEP)
    values = np.arange(256.0)
    np.testing.assert_array_equal(sampled.to_vertices(values), np.insert(values, [0, 50], np.nan))


def test_missing_rows_ignored():
    points = make_cloud(1000)
    holed = Shape(np.insert(points, [0, 10, 10], [[np.nan, 0, 0], [0, np.inf, 0], [np.nan] * 3], 0))
    assert holed.missing == 3
    np.testing.assert_array_equal(sample(holed).points, sample(Shape(points)).points)
    on_vertices = sample(holed).to_vertices(np.ones(256))
    np.testing.assert_array_equal(np.isfinite(on_vertices), holed.valid)


@pytest.mark.parametrize(
    ("up", "model_up", "order"),
    [("z", "y", [0, 2, 1]), ("x", "z", [2, 1, 0]), ("z", None, [0, 1, 2]), (None, "y", [0, 1, 2])],
)
def test_swap_up_axis(up, model_up, order):
    shape = Shape(make_cloud(256), up="z")
    sampled = sample_shape(shape, 256, up=up, model_up=model_up)
    np.testing.assert_array_equal(sampled.points, sample(shape).points[:, order])
    np.testing.assert_array_equal(sampled.source_points, shape.vertices)


@pytest.mark.parametrize("faces", [None, make_ball(2).faces], ids=["cloud", "mesh"])
def test_unit_and_origin_invariance(faces):
    shifted_differently = 0
    for seed in range(60):
        vertices = make_cloud(2000 if faces is None else 162, seed)
        metres, millimetres, shifted = (
            sample(Shape(moved, faces), 1024, seed).points
            for moved in (vertices, vertices * 1000, vertices + 5e6)
        )
        assert millimetres.tobytes() == metres.tobytes()
        np.testing.assert_allclose(shifted, metres, rtol=0, atol=2 * HALF_GRID_STEP)
        shifted_differently += shifted.tobytes() != metres.tobytes()
    assert shifted_differently <= 1


def test_interpolation_accuracy():
    shape = Shape(make_ball(4).vertices + 5e6)
    sampled = sample(shape)
    values = (sampled.source_points[:, 0] - 5e6).astype(np.float32)
    on_vertices = sampled.to_vertices(values)
    rows = scipy.spatial.KDTree(shape.vertices).query(sampled.source_points)[1]
    np.testing.assert_array_equal(on_vertices[rows], values)
    assert np.abs(on_vertices - (shape.vertices[:, 0] - 5e6)).mean() < 0.06


def test_interpolation_continuity():
    corners = make_cloud(32)
    path = np.linspace(corners[0], corners[1], 200_000)
    sampled = sample(Shape(corners), 32)
    on_path = type(sampled)(Shape(path), sampled.cloud, corners).to_vertices(np.arange(32.0) % 2)
    assert np.ptp(on_path) == 1
    assert np.abs(np.diff(on_path)).max() < 0.01


def test_interpolation_cached(monkeypatch):
    sampled = sample(Shape(make_cloud(1000)))
    first = sampled.to_vertices(np.arange(256.0))
    monkeypatch.delattr(scipy.spatial, "KDTree")
    np.testing.assert_array_equal(sampled.to_vertices(2 * np.arange(256.0)), 2 * first)


def test_coarse_mesh():
    fine = make_ball(4)
    assert not sample(fine, 1024).coarse
    assert not sample(Shape(make_cloud(20)), 1024).coarse
    assert sample(make_ball(1), 1024).coarse
    floor = np.array([[-3.0, -3, -1], [3, -3, -1], [0, 3, -1]])
    faces = np.r_[fine.faces, len(fine.vertices) + np.arange(3)[None]]
    assert sample(Shape(np.r_[fine.vertices, floor], faces), 1024).coarse


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        (np.zeros((0, 3)), "empty"),
        (np.zeros((3, 100)), r"\(N, 3\)"),
        (make_cloud(5), "only 5 valid points"),
        (np.full((9000, 3), 0.1), "all points are the same"),
        (np.outer(np.arange(9000), [0.1, 0.7, 0.3]) + 5e6, "one line"),
        (np.r_[make_cloud(99) + 5e6, np.zeros((1, 3))], "stray point"),
    ],
)
def test_invalid_arrays(points, cause):
    with pytest.raises(PointLensError, match=cause):
        sample(Shape(points))


@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**32),
    size=st.sampled_from([0, 3, 16, 64, 300]),
    extent=st.tuples(*[st.sampled_from([0, 1e-200, 1e-9, 1, 1, 1, 1e20, 1e300])] * 3),
    origin=st.sampled_from([0, 5e6]),
    levels=st.sampled_from([2, 1000]),
    missing_fraction=st.sampled_from([0, 0.3]),
    is_mesh=st.booleans(),
)
def test_degenerate_shapes_property(seed, size, extent, origin, levels, missing_fraction, is_mesh):
    rng = np.random.default_rng(seed)
    vertices = rng.integers(levels, size=(size, 3)) * np.array(extent, dtype=float) + origin
    vertices[rng.random(size) < missing_fraction] = np.nan
    shape = Shape(vertices, rng.integers(size, size=(size, 3)) if is_mesh and size else None)
    try:
        sampled = sample(shape, 64, seed)
    except PointLensError:
        return
    assert np.linalg.norm(sampled.points, axis=1).max() == pytest.approx(1, abs=1e-3)
    values = sampled.to_vertices(rng.random(64))
    np.testing.assert_array_equal((values >= 0) & (values <= 1), shape.valid)
