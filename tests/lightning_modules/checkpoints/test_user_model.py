"""Models load from their code as it is published."""

import inspect
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch

from explainers.adapters.evidence import find_output_evidence
from lightning_modules import load_classifier
from lightning_modules.checkpoints.loading import load_checkpoint
from point_geometry.card import ModelCard
from pointlens.utils.errors import PointLensError

STATE = {"fc.weight": torch.full((2, 3), 7.0), "fc.bias": torch.zeros(2)}
NET = """
import torch
from pytorch_lightning import LightningModule

class Net(torch.nn.Module):
    def __init__(self, k=20, classes=2):
        super().__init__()
        self.k, self.fc = k, torch.nn.Linear(3, classes)

class WithArgs(Net):
    def __init__(self, args):
        super().__init__(args.k, vars(args).get("classes", 2))

class WithConfig(Net):
    def __init__(self, config):
        super().__init__(config["model"].k, config.model["classes"])

class Child(Net):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)

class Needy(Net):
    def __init__(self, k):
        super().__init__(k)

class Wide(Net):
    def __init__(self, args, size):
        super().__init__(args.k // size, args["classes"])

class Lit(LightningModule):
    def __init__(self, **kwargs):
        super().__init__()
        self.save_hyperparameters()
        self.k, self.model = self.hparams.k, Net()

class LitArgs(LightningModule):
    def __init__(self, args):
        super().__init__()
        self.save_hyperparameters(args)
        self.k, self.model = self.hparams.k, Net()

class Typed(Net):
    def __init__(self, anything: Namespace, device: NotImported = None):
        super().__init__(anything.k)

def make(k=20):
    return Net(k)

def nothing():
    return Net
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write a project and a checkpoint, and load `spec` from them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)

    def load(spec, arguments=None, saved=None, state=STATE, files=None):
        for name, text in (files or {"net.py": NET}).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        torch.save({"state_dict": state} | (saved or {}), "a.pt")
        model = load_checkpoint("a.pt", spec, arguments or {}, torch.device("cpu")).network
        assert next(model.parameters()).eq(7).all() and not model.training
        return model

    yield load
    for name in set(sys.modules) - before:
        if name.startswith(("_user_", "models", "helpers")):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("name", "arguments", "saved"),
    [
        ("Net", {}, {"hyper_parameters": {"k": 8, "lr": 0.1}}),
        ("Net", {"k": 8}, {"hyper_parameters": {"k": 4}}),
        ("Net", {}, {"args": Namespace(k=8, out=Path("runs")), "scores": np.ones(3)}),
        ("Child", {}, {"args": Namespace(k=8, lr=0.1)}),
        ("Child", {}, {"hyper_parameters": {"k": 8, "lr": 0.1}}),
        ("Net", {}, {"k": 8, "classes": ["cup", "mug"]}),
        ("WithArgs", {}, {"meta": {"k": 8}}),
        ("make", {}, {"hyper_parameters": {"k": 8}}),
        ("WithArgs", {"args": {"k": 8}}, {}),
        ("WithArgs", {"k": 8}, {}),
        ("Typed", {"k": 8}, {}),
        ("WithArgs", {}, {"args": Namespace(k=8)}),
        ("WithArgs", {}, {"hyper_parameters": {"args": Namespace(k=8)}}),
        ("WithArgs", {"k": 8}, {"hyper_parameters": {"args": Namespace(k=4)}}),
        ("WithArgs", {"args": {"k": 8}}, {"opt": Namespace(k=4)}),
        ("WithConfig", {"model": {"k": 8}}, {"config": {"model": {"k": 4, "classes": 2}}}),
    ],
)
def test_constructor_arguments(load, name, arguments, saved):
    assert load(f"net.py:{name}", arguments, saved).k == 8


@pytest.mark.parametrize(
    "saved",
    [
        {"args": Namespace(loss="BCEWithLogitsLoss")},
        {"multilabel": True},
        {"state_dict": STATE | {"loss.pos_weight": torch.ones(2)}},
    ],
)
def test_multilabel_evidence(load, saved):
    assert find_output_evidence(load("net.py:Net")) == set()
    assert find_output_evidence(load("net.py:Net", saved=saved)) == {"multilabel"}


def test_load_classifier(load):
    load("net.py:Net")
    assert load_classifier("a.pt", model="net.py:WithArgs", k=8).k == 8


@pytest.mark.parametrize(
    ("saved", "fields"),
    [
        (
            {"class_names": ["a", "b"], "num_point": 64},
            {"class_names": ("a", "b"), "num_points": 64},
        ),
        ({"meta": {"CLASSES": np.array(["a", "b"])}}, {"class_names": ("a", "b")}),
        ({"class_to_idx": {"b": 1, "a": 0}}, {"class_names": ("a", "b")}),
        ({"config": {"id2label": {"1": "b", "0": "a"}}}, {"class_names": ("a", "b")}),
        ({"classes": 2, "loss": 0.3, "class_to_idx": {"a": 1, "b": 2}}, None),
    ],
)
def test_recorded_card(load, saved, fields):
    assert getattr(load("net.py:Net", saved=saved), "card", None) == (
        fields and ModelCard(**fields)
    )


@pytest.mark.parametrize("name", ["Lit", "LitArgs", "Net"])
def test_lightning_checkpoint(load, name):
    state = {f"model._orig_mod.{key}": value for key, value in STATE.items()}
    saved = {"hyper_parameters": {"k": 8, "_instantiator": "no.such.function"}}
    assert load(f"net.py:{name}", saved=saved, state=state).k == 8


RELATIVE = "from .base import Net"
PROJECTS = {
    "a failing __init__": {"models/__init__.py": "import not_installed", "models/a.py": RELATIVE},
    "no __init__": {"models/a.py": RELATIVE},
    "absolute": {"models/__init__.py": "1 / 0", "models/a.py": "from models.base import Net"},
    "beyond the package": {
        "models/__init__.py": "from ..helpers import Net",
        "models/a.py": "from . import Net",
        "helpers.py": "from .models.base import Net",
    },
}


@pytest.mark.parametrize("project", PROJECTS)
def test_project_imports(load, project):
    files = PROJECTS[project] | {"models/base.py": NET}
    files = {f"net.pytorch/{name}": text for name, text in files.items()}
    model = load("net.pytorch/models/a.py:Net", files=files)
    assert Path(inspect.getfile(type(model))) == Path("net.pytorch/models/base.py").resolve()


def test_failing_package_init(load):
    load("models.a:Net", files=PROJECTS["a failing __init__"] | {"models/base.py": NET})


def test_project_isolation(load):
    for k in 1, 2:
        files = {"__init__.py": "", "a.py": RELATIVE, "base.py": NET.replace("k=20", f"k={k}")}
        files = {f"{k}/models/{name}": text for name, text in files.items()}
        assert load(f"{k}/models/a.py:Net", files=files).k == k


def test_script_side_effects(load, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["pointlens", "--ckpt", "a.pt"])
    script = """
import argparse
argparse.ArgumentParser().parse_args()
EYE = torch.eye(3).cuda()

def on_cuda():
    net = Net().cuda().to("cuda:1")
    net.grid = EYE + torch.ones(3, device=torch.device("cuda"))
    return net
"""
    assert load("net.py:on_cuda", files={"net.py": NET + script}).grid.device.type == "cpu"
    assert sys.argv[1] == "--ckpt"


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("net.py", {}, "Expected file.py:Name"),
        ("gone.py:Net", {}, "Cannot import gone.py: .*no file"),
        ("net.py:Nett", {}, "no class or function Nett. Its models: .*Net, WithArgs"),
        ("net.py:Net", {"arguments": {"kk": 1}}, "takes no kk.*It takes: k, classes"),
        ("net.py:Needy", {}, "Needy needs k"),
        ("net.py:WithArgs", {}, "WithArgs needs k, which"),
        ("net.py:Wide", {}, r"needs size, k, classes, .*path, size=\.\.\., k=\.\.\., classes="),
        ("net.py:Wide", {"arguments": {"size": 1}}, "Wide needs k, classes, which"),
        ("net.py:Wide", {"arguments": {"size": 0, "k": 1, "classes": 2}}, r"net.py, line \d+"),
        ("net.py:nothing", {}, "not an instance of torch.nn.Module"),
        ("net.py:Net", {"arguments": {"classes": 5}}, "size mismatch for fc.weight.*: k=20"),
        ("net.py:Net", {"state": STATE | {"b.bias": torch.ones(1)}}, "only the file has b\\."),
        ("net.py:Net", {"state": {"fc.bias": torch.ones(2)}}, "only the model has fc"),
        (
            "models/a.py:Net",
            {"files": {"models/__init__.py": "import absent", "models/a.py": "from . import Net"}},
            "cannot import name 'Net'.*No module named 'absent'",
        ),
    ],
)
def test_error_messages(load, spec, options, message):
    with pytest.raises(PointLensError, match=message):
        load(spec, **options)
