import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import reference_networks
from point_geometry import find_knn, sample_farthest_points
from pointlens.utils.errors import PointLensError


def assert_nearest(points, k, actual):
    distances = torch.cdist(points.double(), points.double())
    assert all(len(set(row)) == k for row in actual.flatten(0, 1).tolist())
    expected = distances.topk(k, largest=False).values
    torch.testing.assert_close(
        distances.gather(2, actual).sort().values, expected, atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("channels", [3, 16])
def test_find_knn(device, channels):
    points = torch.randn(2, 700, channels, generator=torch.Generator().manual_seed(0)).to(device)
    assert_nearest(points, 20, find_knn(points, points, 20))


@pytest.mark.parametrize("k", [1, 20])
def test_find_knn_tree(k, monkeypatch):
    monkeypatch.setattr("point_geometry.search.neighbours.MIN_TREE_POINTS", 100)
    monkeypatch.setattr("point_geometry.search.neighbours.find_knn_3d", None)
    points = torch.randn(2, 100, 3, generator=torch.Generator().manual_seed(0))
    assert_nearest(points, k, find_knn(points, points, k))


@given(st.integers(1, 200), st.floats(0, 1), st.sampled_from([1, 2, 5, 1000]), st.integers(0, 99))
def test_find_knn_any_k(count, fraction, grid, seed):
    points = (
        torch.randint(grid, (1, count, 3), generator=torch.Generator().manual_seed(seed)) / grid
    )
    k = max(round(fraction * count), 1)
    assert_nearest(points, k, find_knn(points, points, k))


@pytest.mark.parametrize("channels", [3, 8])
@pytest.mark.parametrize("k", [1, 20, 33])
@pytest.mark.parametrize("grid", [1, 2, 6])
def test_find_knn_ties(grid, k, channels):
    generator = torch.Generator().manual_seed(0)
    points = torch.randint(grid, (1, 1000, channels), generator=generator).float()
    assert_nearest(points, k, find_knn(points, points, k))


@pytest.mark.parametrize("value", [float("nan"), -float("nan"), float("inf")])
@pytest.mark.parametrize("channels", [3, 8])
@pytest.mark.parametrize(("count", "k", "every"), [(70, 70, 1), (700, 20, 1), (700, 20, 3)])
def test_non_finite_points(value, channels, count, k, every, device):
    points = torch.rand(1, count, channels, generator=torch.Generator().manual_seed(0)).to(device)
    points[:, ::every] = value
    for actual in find_knn(points, points, k), sample_farthest_points(points[..., :3], 10):
        assert actual.min() >= 0 and actual.max() < count


def test_find_knn_autocast(device):
    points = (5 + torch.randn(1, 300, 8, generator=torch.Generator().manual_seed(0))).to(device)
    with torch.autocast(device, torch.bfloat16):
        actual = find_knn(points, points, 5)
    assert torch.equal(actual.sort().values, find_knn(points, points, 5).sort().values)


def test_too_many_neighbours():
    with pytest.raises(PointLensError, match="9 neighbours in 8"):
        find_knn(torch.zeros(1, 8, 3), torch.zeros(1, 8, 3), 9)


def test_farthest_matches_reference(device):
    points = torch.randn(3, 333, 3, generator=torch.Generator().manual_seed(0))
    assert torch.equal(
        sample_farthest_points(points.to(device), 50).cpu(),
        reference_networks.sample_farthest(points, 50),
    )


@pytest.mark.parametrize(("query_count", "point_count"), [(70, 200), (200, 70), (2100, 2100)])
def test_find_knn_product_windows(query_count, point_count):
    """Separate queries use no symmetry, and 2100 points need several windows."""
    points = torch.randn(1, 2100, 8, generator=torch.Generator().manual_seed(0))
    queries, points = points[:, -query_count:], points[:, :point_count]
    distances = torch.cdist(queries.double(), points.double())
    actual = distances.gather(2, find_knn(queries, points, 20)).sort().values
    torch.testing.assert_close(actual, distances.topk(20, largest=False).values, atol=2e-3, rtol=0)
