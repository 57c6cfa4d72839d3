import os
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.reference_networks import REFERENCE_NETWORKS
from datamodules import ModelNet40
from lightning_modules import Recipe, load_classifier
from lightning_modules.checkpoints.loading import NETWORKS, WEIGHTS_DIRECTORY
from pointlens.utils.errors import PointLensError

FORMAT_1 = Path(__file__).parent / "format_1"
WRAPPINGS = {
    "pointnet": lambda state: {"model_state_dict": state, "epoch": 3},
    "dgcnn": lambda state: {f"module.{key}": value for key, value in state.items()},
    "pointconv": lambda state: {"model_state_dict": state, "test_accuracy": np.float64(0.9)},
}


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "before_pytorch_1.6"])
@pytest.mark.parametrize("name", WRAPPINGS)
def test_published_weights(name, zipped, tmp_path):
    reference, points = REFERENCE_NETWORKS[name](7).eval(), torch.rand(1, 600, 3)
    state = WRAPPINGS[name](reference.state_dict())
    torch.save(state, tmp_path / "model.t7", _use_new_zipfile_serialization=zipped)
    network = load_classifier(tmp_path / "model.t7")
    assert isinstance(network, NETWORKS[name]) and not network.training
    torch.testing.assert_close(network(points), reference(points), atol=1e-4, rtol=1e-3)


def test_checkpoint_metadata(checkpoint, model):
    about = torch.load(checkpoint, weights_only=True)["pointlens"]
    assert about["data"]["init_args"]["train_size"] == 60
    assert (model.card.class_names[0], model.card.num_points, model.card.up_axis) == (
        "airplane",
        256,
        "y",
    )


def test_format_1():
    assert load_classifier(FORMAT_1 / "model.ckpt").card.channels == ()
    expected = np.load(FORMAT_1 / "outputs.npz")
    logits = load_classifier(FORMAT_1 / "model.ckpt")(torch.tensor(expected["points"]))
    np.testing.assert_allclose(logits.detach(), expected["logits"], atol=1e-4)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_pickled_code_rejected(tmp_path):
    torch.save({"state_dict": Trap(tmp_path / "ran")}, tmp_path / "model.pt")
    with pytest.raises(PointLensError, match="could run code"):
        load_classifier(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


def replace_metadata(checkpoint, **changes):
    content = torch.load(checkpoint)
    return content | {"pointlens": content["pointlens"] | changes}


def create_nine_column_state(_):
    return REFERENCE_NETWORKS["pointnet"]().state_dict() | {
        "feat.conv1.weight": torch.zeros(64, 9, 1)
    }


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
            "Git LFS pointer",
        ),
        (lambda path: path.read_bytes()[:5000], "truncated"),
        (lambda _: b"", "truncated"),
        (lambda path: replace_metadata(path, format_version=99), "Upgrade PointLens"),
        (lambda path: replace_metadata(path, architecture="os.system"), "do not fit"),
        (create_nine_column_state, "takes 9 columns"),
        (lambda _: {"layer.weight": torch.zeros(3)}, "`model="),
    ],
)
def test_invalid_files(make, message, checkpoint, tmp_path):
    content, path = make(checkpoint), tmp_path / "bad.ckpt"
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        torch.save(content, path)
    with pytest.raises(PointLensError, match=message):
        load_classifier(path)


def test_pretrained_files():
    files = sorted(WEIGHTS_DIRECTORY.glob("*.ckpt"))
    assert [file.stem for file in files] == sorted(NETWORKS)
    assert sum(file.stat().st_size for file in files) <= 25e6
    assert all(torch.load(file)["pointlens"]["data"]["init_args"]["root"] is None for file in files)
    with pytest.raises(PointLensError, match="Choose from pretrained:dgcnn"):
        load_classifier("pretrained:resnet")


@pytest.mark.parametrize("name", NETWORKS)
def test_pretrained_accuracy(name, shared):
    shapes = ModelNet40(shared / "data" / "modelnet40_hdf5").split("test").balanced(40)
    with torch.no_grad():
        predicted = load_classifier(f"pretrained:{name}")(torch.tensor(shapes.points)).argmax(1)
    assert (predicted.numpy() == shapes.labels).mean() > 0.7


def test_schedules():
    assert Recipe().compute_lr_factor(45, 200) == pytest.approx(0.49)
    cosine = Recipe(lr=0.1, schedule="cosine", min_lr=0.001)
    assert [cosine.compute_lr_factor(t, 250) for t in (0, 125, 250)] == pytest.approx(
        [1, 0.505, 0.01]
    )
    cycle = [Recipe(schedule="one_cycle").compute_lr_factor(t, 100) for t in (0, 9, 100)]
    assert cycle == pytest.approx([0.1, 1, 0])
