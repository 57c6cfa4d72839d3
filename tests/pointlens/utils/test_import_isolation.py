"""PointLens inside a project that has modules of the same names."""

import subprocess
import sys

import pytest
import torch

from saliency_reports import load_summary
from tests.commands import REPOSITORY

MODULES = "train", "callbacks", "smoothing", "explain", "lightning_modules"
NET = """
import callbacks, smoothing, train
from datamodules.base import WIDTH
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, WIDTH)

    def forward(self, points):
        from datamodules.base import OWNER
        assert OWNER == callbacks.OWNER == smoothing.OWNER == train.OWNER == "user"
        return self.layer(points).amax(1)
"""
SCRIPT = """
import callbacks
from pointlens import Classifier, ExplainCallback, ModelCard, explain, load_classifier, save
from net import Net
import lightning_modules

result = explain(Classifier(Net(), card=ModelCard(frame="unit")), {chair!r}, "random")
save(result, "out")
ours = load_classifier("pretrained:pointnet")
assert explain(ours, {chair!r}, "fbi", protocols=()).targets == ["chair"]
assert ExplainCallback().state_key and lightning_modules.OWNER == "user"
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "datamodules").mkdir()
    for name in (*MODULES, "datamodules/base"):
        (tmp_path / f"{name}.py").write_text("OWNER, WIDTH = 'user', 10")
    (tmp_path / "net.py").write_text(NET)
    return tmp_path


def run(project, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return load_summary(project / "out" / "summary.json")["shapes"]


def test_command_import_isolation(project):
    torch.save({"layer.weight": torch.eye(10, 3), "layer.bias": torch.zeros(10)}, project / "a.pt")
    (project / "data.yaml").write_text(
        "{class_path: datamodules.GeneratedShapes, init_args: {test_size: 1}}"
    )
    script = "-P", "-c", "from pointlens.console import main; main()"  # as the installed script is
    options = "--ckpt a.pt --model net.py:Net --data data.yaml --limit 1 --methods random --out out"
    assert run(project, *script, "explain", *options.split()) == 1


def test_public_api(project):
    (project / "datamodules" / "__init__.py").touch()
    (project / "look.py").write_text(SCRIPT.format(chair=str(REPOSITORY / "examples/chair.obj")))
    assert run(project, "look.py") == 1
