import copy
from functools import partial

import pytest
import torch

from explainers import Classifier, Rank, explain
from lightning_modules import load_classifier
from lightning_modules.checkpoints.loading import NETWORKS
from lightning_modules.networks.layers import Dense
from lightning_modules.ops import int8, int16
from lightning_modules.ops.density import estimate_density
from lightning_modules.ops.low_rank import fit_low_rank_layer
from point_geometry.network import fold_network
from pointlens.utils import compute
from tests.lightning_modules.test_networks import (
    GROUPS,
    assert_near,
    build_network_pair,
    randomise_batch_norm,
    run_backward,
)

needs_int8 = pytest.mark.skipif(not int8.has_int8(), reason="needs an x86 CPU with AVX2")


def select_halves(cloud):
    """`(6, N / 2)`: the points on either side of each axis."""
    return torch.cat([cloud, -cloud], 1).T.topk(len(cloud) // 2).indices.sort().values


@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_folded_matches_reference(name, shapes, monkeypatch):
    monkeypatch.setattr("lightning_modules.networks.folded.BLOCK_ROWS", 32)
    (network, reference), cloud = build_network_pair(name), torch.tensor(shapes.points[0, :150])
    fast, indices = fold_network(network.eval(), rough=False), select_halves(cloud)
    expected = reference.eval()(cloud[indices])
    assert_near(fast(cloud[indices]), expected, 1e-4)
    assert_near(fast.bind_cloud(cloud)(indices), expected, 1e-4)


@pytest.mark.parametrize("width", [1024, 96])  # kernels that use lanes take only the first
@pytest.mark.parametrize("name", NETWORKS)
def test_folded_outputs_and_gradients(name, width, device, shapes):
    torch.manual_seed(0)
    network = NETWORKS[name](5, width=width, **(GROUPS if name == "pointconv" else {}))
    network = randomise_batch_norm(network).eval().requires_grad_(False).to(device)
    fast, points = (
        fold_network(network, rough=False),
        torch.tensor(shapes.points[:2, :150]).to(device),
    )
    (logits, gradient), expected = run_backward(fast, points), run_backward(network, points)
    assert_near(logits, expected[0], 1e-4)
    assert_near(fast(points), expected[0], 1e-4)
    assert_near(gradient, expected[1], 1e-2)


@needs_int8
@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_rough_error_bound(name, shapes):
    network, cloud = load_classifier(f"pretrained:{name}"), torch.tensor(shapes.points[6])
    rough, indices = fold_network(network, rough=True).bind_cloud(cloud), select_halves(cloud)
    actual, exact = rough(indices), network(cloud[indices])
    assert 1e-4 < (actual - exact).norm() / (exact - exact.mean(0)).norm() < 0.1
    assert_near(rough(indices[:1]), actual[:1], 1e-2)


@needs_int8
@pytest.mark.parametrize("values", [(-3, 3), (0, 1e6), (-1e-9, 0), (0, 0), (2, 2)])
def test_int8_no_overflow(values):
    x, weight = torch.linspace(*values, 640).view(10, 64), torch.ones(2, 64)
    actual, exact = int8.Int8Linear(weight)(x), x @ weight.T
    assert (actual - exact).abs().max() <= 0.01 * exact.abs().max()


@pytest.mark.parametrize("scale", [0, 1e-12, 1, 1e12])
@pytest.mark.parametrize("width", [2, 64, 200])
def test_int16_precision(width, scale):
    torch.manual_seed(0)
    x, weight = scale * torch.randn(70, width), torch.randn(67, width)
    x[0], weight[0] = 0, 0
    x[0, 0], weight[0, 0] = 20 * scale, 20  # the largest level and the largest product
    packed = int16.pack_panels(int16.quantise(weight.numpy()))
    result = torch.from_numpy(int16.multiply(int16.quantise(x.numpy()), packed))
    expected = x @ weight.T
    assert (result[:, :67] - expected).abs().max() <= 1e-4 * expected.abs().max() + 1e-20


@pytest.mark.parametrize("point_count", [203, 2100])  # one window of products, and several
def test_int16_knn(point_count):
    torch.manual_seed(0)
    points = torch.randn(point_count, 64)
    points[100:110] = points[:10]
    indices = torch.from_numpy(int16.find_knn(int16.quantise(points.numpy()), 20))
    distances = torch.cdist(points.double(), points.double())
    expected = distances.topk(20, largest=False).values
    torch.testing.assert_close(
        distances.gather(1, indices).sort().values, expected, rtol=1e-3, atol=1e-6
    )


@needs_int8
def test_scoring_stays_float32(shapes):
    classifier = Classifier(load_classifier("pretrained:pointnet"))
    methods = [Rank(budget=40, rough=rough) for rough in (True, False)]
    rough, exact = (
        explain(classifier, shapes.points[6], method, protocols=["dropping"]).shapes[0]
        for method in methods
    )
    maps = torch.stack([torch.tensor(shape.heatmaps[0].saliency) for shape in (rough, exact)])
    assert maps.corrcoef()[0, 1] > 0.9 and not maps[0].equal(maps[1])
    heatmap = rough.heatmaps[0]
    half = torch.tensor(rough.points[heatmap.blurred_order[len(rough.points) // 2 :]])
    expected = classifier.model(half[None]).softmax(1)[0, rough.target]
    assert heatmap.curves["dropping"].deletion[10] == pytest.approx(float(expected), rel=1e-4)
    copy.deepcopy(classifier)


@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
@pytest.mark.parametrize("vanished", [False, True])
def test_linear_without_private_operators(capability, vanished, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(compute, "_has_onednn", compute._has_onednn.__wrapped__)
    if vanished:
        monkeypatch.setattr(torch.ops, "mkldnn", object())
        monkeypatch.setattr(torch.ops, "onednn", object())
        assert not int8.has_int8.__wrapped__()
    x, weight, bias = torch.randn(3, 40, 8), torch.randn(5, 8), torch.randn(5)
    for product in compute.compute_linear, compute.compute_linear_unchecked:
        assert_near(product(x, weight, bias, True), (x @ weight.T + bias).relu(), 1e-5)


def test_density_matches_float64(device, shapes):
    points, density = (
        torch.tensor(shapes.points[:2, :203]),
        partial(estimate_density, bandwidth=0.1),
    )
    actual, expected = (
        run_backward(density, points.to(device)),
        run_backward(density, points.double()),
    )
    torch.testing.assert_close(actual[0].cpu(), expected[0].float(), rtol=1e-4, atol=0)
    assert_near(actual[1], expected[1], 1e-4)


@pytest.mark.parametrize("count", [1, 1100])  # more points than a row looks back
def test_mean_gradient_long_cloud(count):
    torch.manual_seed(0)
    layer, x = randomise_batch_norm(Dense(64, 192, 0.2)).eval(), torch.randn(2, count, 64).cumsum(1)
    actual = run_backward(fold_network(layer, rough=False).pool_max_mean, x)
    for pair in zip(actual, run_backward(layer.pool_max_mean, x), strict=True):
        assert_near(*pair, 1e-3)


@pytest.mark.parametrize("rank", [8, 256])
@torch.no_grad()
def test_low_rank_requires_accuracy(rank):
    torch.manual_seed(0)
    layer = fold_network(randomise_batch_norm(Dense(256, 320, 0.2)).eval(), rough=False)
    inputs = torch.randn(300, rank) @ torch.randn(rank, 256) + 1
    actual, subsets = fit_low_rank_layer(layer, inputs), inputs.view(3, 100, -1)
    assert (actual is None) == (rank == 256)
    if actual:
        assert_near(actual.pool_max_mean(subsets), layer.pool_max_mean(subsets), 1e-4)


@torch.no_grad()
def test_low_rank_only_when_rough(shapes):
    network, cloud = load_classifier("pretrained:dgcnn"), torch.tensor(shapes.points[6])
    indices, rough = select_halves(cloud), fold_network(network, rough=True)
    assert not rough.bind_cloud(cloud)(indices).equal(rough(cloud[indices]))
    exact = fold_network(network, rough=False)
    assert exact.bind_cloud(cloud)(indices).equal(exact(cloud[indices]))
    assert rough.bind_cloud(cloud * torch.nan)(indices).shape == (6, 40)
