"""Checkpoints as other people save them."""

from argparse import Namespace
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import torch
from pytorch_lightning.utilities import AttributeDict

from benchmarks.reference_networks import REFERENCE_NETWORKS
from lightning_modules import load_classifier
from lightning_modules.checkpoints.loading import read_checkpoint
from pointlens.utils.errors import PointLensError

STATE = REFERENCE_NETWORKS["dgcnn"](3).state_dict()


def add_prefix(prefix):
    return {prefix + key: value for key, value in STATE.items()}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        torch.save(content, tmp_path / "model.pt")
        return tmp_path / "model.pt"

    return save


@pytest.mark.parametrize(
    "content",
    [
        {"state_dict": add_prefix("model.") | {"criterion.weight": torch.ones(3)}},
        add_prefix("_orig_mod."),
        {"net": add_prefix("module.model._orig_mod."), "model": {"name": "dgcnn"}},
        {"model": {"state_dict": STATE | {"bn1.weight": STATE["conv1.1.weight"]}}},
        {key.replace("conv5.", "conv5._orig_mod."): value for key, value in STATE.items()},
    ],
)
def test_wrapped_state_dict(content, saved):
    assert torch.equal(load_classifier(saved(content)).head.output.bias, STATE["linear3.bias"])


def test_safe_globals(saved):
    arrays = [
        np.eye(2, 3).T,
        np.array(["cup", "mug"]),
        np.zeros(0, bool),
        np.arange(3, dtype=">i2"),
    ]
    values = {
        "args": Namespace(out=Path("runs"), data=PureWindowsPath("C:/data")),
        "scalars": [np.float32(0.5), np.bool_(True), np.str_("cup"), np.str_("")],
        "hyper_parameters": AttributeDict(k=8),
    }
    content = read_checkpoint(saved(values | {"arrays": arrays}))
    for got, expected in zip(content.pop("arrays"), arrays, strict=True):
        np.testing.assert_array_equal(got, expected)
    assert content == values


@pytest.mark.parametrize(
    "value", [Namespace(layer=torch.nn.ReLU()), np.array([{}], object), np.zeros(1, "O,f4")]
)
def test_nested_objects_rejected(value, saved):
    with pytest.raises(PointLensError, match=r"\(.*(ReLU|ObjectDType).*\), which could run code"):
        read_checkpoint(saved({"beside": value}))


@pytest.mark.parametrize(
    ("state", "named"),
    [
        (STATE | {"attention.query.weight": torch.ones(1)}, "attention.query"),
        (STATE | {"conv1.3.weight": torch.ones(1)}, "conv1.3"),
        (add_prefix("model.") | {"head.weight": torch.ones(1)}, "head"),
    ],
)
def test_unexpected_layers(state, named, saved):
    with pytest.raises(PointLensError, match=f"lacks: {named}\\. "):
        load_classifier(saved(state))


@pytest.mark.parametrize(
    ("beside", "provided", "k"),
    [
        ({}, {}, 20),
        ({}, {"k": 40}, 40),
        ({"args": Namespace(k=np.int64(8))}, {}, 8),
        ({"hyper_parameters": {"k": 8}}, {"k": 40}, 40),
        ({"hyper_parameters": {"args": Namespace(k=8)}}, {}, 8),
        ({"config": {"model": {"init_args": {"num_neighbors": 8}}}}, {}, 8),
    ],
)
def test_neighbour_count(beside, provided, k, saved):
    network = load_classifier(saved({"state_dict": STATE} | beside), **provided)
    assert {layer.k for layer in network.edges} == {k}


def test_builtin_settings():
    assert load_classifier("pretrained:dgcnn", k=7).edges[0].k == 7
    with pytest.raises(PointLensError, match="k is 'many'"):
        load_classifier("pretrained:dgcnn", k="many")
    with pytest.raises(PointLensError, match="Cannot set k: a pointnet"):
        load_classifier("pretrained:pointnet", k=7)


@pytest.mark.parametrize("name", ["pointnet", "pointconv"])
def test_published_weights_with_normals(name, saved):
    torch.manual_seed(0)
    reference, points = REFERENCE_NETWORKS[name](7, extra=3).eval(), torch.rand(1, 512, 6)
    path = saved({"model_state_dict": reference.state_dict()})
    network = load_classifier(path)
    assert network.card.channels == ("normal",)
    torch.testing.assert_close(network(points), reference(points), atol=1e-4, rtol=1e-3)
    assert load_classifier(path, channels=["colour"]).card.channels == ("colour",)


def test_dgcnn_extra_columns(saved):
    with pytest.raises(PointLensError, match=r"takes 6 columns.*`model="):
        load_classifier(saved(STATE | {"conv1.0.weight": torch.zeros(64, 12, 1, 1)}))
