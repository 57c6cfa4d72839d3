import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from datamodules import GeneratedShapes, ModelNet40
from pointlens.utils.errors import PointLensError
from smoothing import FLOWS, build_pyramid, distribution_similarity, min_max_ratio
from smoothing.quadric import RIDGE


def compute_curvature_offset(offsets):
    """The paper's two moves, one after the other, with an eigensolver."""
    normal, across_line, _ = np.linalg.eigh(np.cov(offsets.T)).eigenvectors.T
    return sum(direction * (offsets.mean(0) @ direction) for direction in (across_line, normal))


def compute_quadric_offset(offsets):
    size = np.sqrt(np.square(offsets).sum(1).mean())
    axes = np.linalg.eigh(np.cov(offsets.T)).eigenvectors
    height, u, v = (offsets @ axes / size).T
    terms = np.stack([u * u, v * v, u * v, u, v, np.ones_like(u)], 1) / np.sqrt(len(u))
    fit = np.linalg.solve(terms.T @ terms + RIDGE * np.eye(6), terms.T @ height / np.sqrt(len(u)))
    return np.clip(fit[:2].mean(), -0.5, 0.5) * size * axes[:, 0]


REFERENCE_OFFSETS = {
    "curvature": compute_curvature_offset,
    "taubin": lambda offsets: offsets.mean(0),
    "quadric": compute_quadric_offset,
}


@pytest.mark.parametrize("name", REFERENCE_OFFSETS)
def test_half_step_matches_numpy(name, device, shapes):
    cloud = shapes.points[0, :250]
    moved = FLOWS[name].apply_half_step(torch.tensor(cloud[None], device=device), 12, 0.7)
    cloud = cloud.astype(float)
    rings = KDTree(cloud).query(cloud, 13)[1]
    moves = [
        REFERENCE_OFFSETS[name](cloud[sorted(set(rings[ring].ravel()) - {i})] - cloud[i])
        for i, ring in enumerate(rings)
    ]
    np.testing.assert_allclose(moved[0].cpu(), cloud + 0.7 * np.array(moves), atol=2e-5)


def test_levels_normalised(device, shapes):
    clouds = torch.tensor(shapes.points[:4] * 7 + 3, device=device)
    levels = build_pyramid(clouds).cpu()
    assert levels.shape == (4, 11, 256, 3) and torch.equal(levels[:, 0], clouds.cpu())
    torch.testing.assert_close(levels.mean(2), torch.full((4, 11, 3), 3.0))
    sizes = (levels - 3).square().mean((2, 3))
    torch.testing.assert_close(sizes, sizes[:, :1].expand(-1, 11))
    before, after = (np.mean([min_max_ratio(c) for c in levels[:, i].numpy()]) for i in (0, 10))
    assert after > before + 0.1


def test_tilted_sheet():
    rotation = Rotation.from_euler("xyz", [20, 30, 40], degrees=True).as_matrix()
    sheets = np.random.default_rng(0).uniform(-1, 1, (4, 1024, 3)) * [1, 0.5, 0]
    last = build_pyramid(sheets @ rotation.T)[:, -1].numpy() @ rotation
    assert np.abs(last[..., 2]).max() < 1e-3
    assert np.mean([min_max_ratio(disk) for disk in last]) > 0.85


def test_large_cloud():
    bottle = GeneratedShapes(test_size=1, num_points=10_240).split("test").points[1]
    last = build_pyramid(bottle)[0, -1].numpy()
    assert min_max_ratio(bottle) < 0.6 and min_max_ratio(last) > 0.9
    radii = np.linalg.norm(last, axis=1)
    assert np.quantile(radii, 0.01) > 0.7 * radii.mean()


def test_order_and_duplicate_invariance(shapes):
    cloud = torch.tensor(shapes.points[3])
    order = torch.randperm(256, generator=torch.Generator().manual_seed(0))
    assert torch.equal(build_pyramid(cloud)[:, :, order], build_pyramid(cloud[order]))
    torch.testing.assert_close(build_pyramid(cloud.repeat(2, 1))[:, :, :256], build_pyramid(cloud))


@given(
    st.integers(1, 80),
    st.sampled_from([(1, 1, 1), (1, 1, 0), (1, 0, 0), (0, 0, 0), (1, 1e-9, 1e-9)]),
    st.sampled_from([2, 4, 1000]),
    st.sampled_from([1e-12, 1, 1e12]),
)
def test_degenerate_clouds(count, extent, grid, scale):
    cloud = np.random.default_rng(count).integers(grid, size=(count, 3)) * extent * scale
    if len(np.unique(cloud, axis=0)) < 16:
        with pytest.raises(PointLensError, match="16 distinct points"):
            build_pyramid(cloud)
    else:
        assert build_pyramid(cloud).isfinite().all()


@pytest.mark.parametrize(
    ("points", "message"), [(np.zeros((3, 50)), r"\(N, 3\)"), (np.full((50, 3), np.nan), "NaN")]
)
def test_bad_points(points, message):
    with pytest.raises(PointLensError, match=message):
        build_pyramid(points)


@pytest.mark.parametrize("name", FLOWS)
def test_flows_smooth_sphere(name):
    sphere = np.random.default_rng(0).normal(size=(1024, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    bumpy = sphere * (1 + sphere.prod(1, keepdims=True))
    cloud = torch.tensor(bumpy[None], dtype=torch.float32)
    flow = type(FLOWS[name])(iterations=4, dilation=0.3, neighbours=(20, 20))
    first = next(flow.iterate_levels(cloud))
    before, after = (radii.std() / radii.mean() for radii in (cloud.norm(dim=2), first.norm(dim=2)))
    assert after < 0.95 * before


def test_distribution_similarity(shapes):
    cloud = shapes.points[0]
    assert distribution_similarity(cloud, cloud + 5) > 0.99
    assert distribution_similarity(cloud, cloud * 2) < 0.01


def test_modelnet_roundness(shared):
    test = ModelNet40(shared / "data" / "modelnet40_hdf5").split("test")
    levels = build_pyramid(test.select_per_class(0).points)
    assert np.mean([min_max_ratio(cloud) for cloud in levels[:, -1].numpy()]) >= 0.93
