import copy
import runpy

import numpy as np
import pytest
import torch

from benchmarks.reference_networks import REFERENCE_NETWORKS
from lightning_modules import load_classifier
from lightning_modules.checkpoints import published
from lightning_modules.checkpoints.loading import NETWORKS
from lightning_modules.networks.dgcnn import EdgeConv
from lightning_modules.networks.layers import Dense
from lightning_modules.networks.pointconv import PointConvStage
from lightning_modules.ops.pooling import pool_max_mean

GROUPS = {"centres": (48, 16), "neighbours": (8, 12)}


def randomise_batch_norm(network):
    for module in network.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            with torch.no_grad():
                module.weight.uniform_(0.5, 1.5).mul_(
                    torch.rand_like(module.weight).sub(0.2).sign()
                )
                module.bias.uniform_(0.1, 0.3)
                module.running_var.uniform_(0.1, 0.5)
    return network


def build_network_pair(name, channels=()):
    torch.manual_seed(0)
    reference = randomise_batch_norm(REFERENCE_NETWORKS[name](5, 3 * len(channels)))
    groups = GROUPS if name == "pointconv" else {}
    network = NETWORKS[name](5, dropout=0, channels=channels, **groups)
    if name == "pointconv":
        reference.sa1.groups, reference.sa2.groups = zip(*GROUPS.values(), strict=True)
    network.load_state_dict(
        published.convert_state_dict(reference.state_dict(), published.IMPLEMENTATIONS[name])
    )
    return network, reference


def run_backward(network, x):
    x = x.clone().requires_grad_()
    y = network(x)
    (y * torch.arange(y.numel(), device=y.device).view_as(y).sin()).sum().backward()
    return y.detach(), x.grad


def assert_near(actual, expected, tolerance):
    actual, expected = actual.double().cpu(), expected.double().cpu()
    assert (actual - expected).norm() <= tolerance * (expected.norm() + 1e-2)


@pytest.mark.parametrize("name", NETWORKS)
def test_eval_matches_reference(name, device, shapes):
    network, reference = build_network_pair(name)
    points = torch.tensor(shapes.points[:2, :100])
    actual, expected = (
        run_backward(network.eval().to(device), points.to(device)),
        run_backward(reference.eval(), points),
    )
    assert_near(actual[0], expected[0], 1e-4)
    assert_near(actual[1], expected[1], 1e-2)


@pytest.mark.parametrize("name", NETWORKS)
def test_training_matches_reference(name, shapes):
    """In float64, where no near-tie flips; the kernels are held to this path below."""
    network, reference = (module.double() for module in build_network_pair(name))
    points = torch.tensor(shapes.points[::4, :100]).double()
    for actual, expected in zip(
        run_backward(network, points), run_backward(reference, points), strict=True
    ):
        assert_near(actual, expected, 1e-7)
    state = reference.state_dict()
    for key, expected in published.convert_state_dict(
        state, published.IMPLEMENTATIONS[name]
    ).items():
        if not key.endswith("running_mean"):
            assert_near(network.state_dict()[key], expected, 1e-7)
    gradients = state | {key: weight.grad for key, weight in reference.named_parameters()}
    gradients = published.convert_state_dict(gradients, published.IMPLEMENTATIONS[name])
    for key, weight in network.named_parameters():
        assert_near(weight.grad, gradients[key], 1e-6)


@pytest.mark.parametrize("name", NETWORKS)
def test_normals_match_reference(name, shapes):
    network, reference = (module.double() for module in build_network_pair(name, ("normal",)))
    positions = torch.tensor(shapes.points[::5, :60]).double()
    points = torch.cat([positions, torch.randn_like(positions)], 2)
    for actual, expected in zip(
        run_backward(network, points), run_backward(reference, points), strict=True
    ):
        assert_near(actual, expected, 1e-7)
    assert network.eval().extract_features(points).positions.shape[2] == 3
    with pytest.raises(ValueError, match=r"takes 6 columns per point \(x, y, z, normal\)"):
        network(positions)


class LayerCall(torch.nn.Module):
    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, x):
        return self.call(self.layer, x)


LAYERS = {
    "dense": lambda: LayerCall(Dense(6, 24), Dense.forward),
    "pooled": lambda: LayerCall(Dense(6, 24), Dense.pool_max),
    "max and mean": lambda: LayerCall(Dense(6, 24, 0.2), lambda layer, x: pool_max_mean(layer(x))),
    "edges": lambda: EdgeConv(6, 24, 7),
    "pointconv": lambda: LayerCall(
        PointConvStage(3, (8, 8), 0.5, (20, 9)), lambda layer, x: layer(*x.chunk(2, 2))[1]
    ),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_float32_matches_float64(layer, device):
    torch.manual_seed(0)
    fast, x = randomise_batch_norm(LAYERS[layer]()), torch.randn(3, 300, 6)
    exact = copy.deepcopy(fast).double()
    actual = [
        *run_backward(fast.to(device), x.to(device)),
        *fast.buffers(),
        *(w.grad for w in fast.parameters()),
    ]
    expected = [
        *run_backward(exact, x.double()),
        *exact.buffers(),
        *(w.grad for w in exact.parameters()),
    ]
    for pair in zip(actual, expected, strict=True):
        assert_near(*pair, 1e-2 if layer == "pointconv" else 1e-4)


@pytest.mark.parametrize("layer", LAYERS)
def test_bfloat16_error_bound(layer, device):
    torch.manual_seed(0)
    mixed, x = LAYERS[layer]().to(device), torch.randn(3, 300, 6).to(device)
    plain = copy.deepcopy(mixed)
    actual = run_backward(torch.autocast(device, torch.bfloat16)(mixed), x)
    expected = run_backward(plain, x)
    assert_near(actual[0], expected[0], 0.05)
    assert_near(actual[1], expected[1], 0.5)  # a near-tie sends a gradient to another point


def test_pooled_running_statistics():
    torch.manual_seed(0)
    pooled, x = randomise_batch_norm(Dense(6, 24)), torch.randn(3, 50, 6) + 1
    plain = copy.deepcopy(pooled)
    pooled.pool_max(x)
    plain.norm((x @ plain.weight.T).flatten(0, 1))
    torch.testing.assert_close(pooled.state_dict(), plain.state_dict())


def test_edge_running_statistics():
    torch.manual_seed(0)
    layer, x = randomise_batch_norm(EdgeConv(3, 8, 10)), torch.randn(1, 10, 3) + 1
    plain = copy.deepcopy(layer.norm)
    layer(x)
    edges = torch.cat([x - x.transpose(0, 1), x.transpose(0, 1).expand(-1, 10, -1)], 2)
    plain(edges.flatten(0, 1) @ layer.weight.T)
    torch.testing.assert_close(layer.norm.state_dict(), plain.state_dict())


@pytest.mark.parametrize("name", NETWORKS)
def test_extract_features_logits(name, shapes):
    network, points = build_network_pair(name)[0].eval(), torch.tensor(shapes.points[:2])
    positions, values, classify = network.extract_features(points)
    assert positions.shape[:2] == values.shape[:2]
    assert_near(classify(values), network(points), 1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_matches_published_implementation(name, shared, tmp_path):
    reference = shared / "reference"
    state = runpy.run_path(str(reference / "seeded_weights.py"))["seeded_state_dict"](
        reference / f"{name}.json"
    )
    torch.save(state, tmp_path / "weights.pth")
    expected = np.load(reference / f"{name}.npz")
    points = torch.tensor(expected["points"], requires_grad=True)
    log_probs = load_classifier(tmp_path / "weights.pth")(points).log_softmax(1)
    log_probs[:, 0].sum().backward()
    np.testing.assert_allclose(log_probs.detach(), expected["log_probs"], atol=1e-4)
    assert_near(points.grad, torch.tensor(expected["gradient"]), 1e-2)
