import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["POINTLENS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="session")
def no_wandb_variables():
    """A developer's own WANDB_MODE=online must not send test runs anywhere."""
    os.environ.pop("WANDB_MODE", None)


@pytest.fixture(scope="session")
def shared():
    """Real data and reference models, which are not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared")
    return folder


@pytest.fixture
def no_kernels(monkeypatch):
    """Send CPU tensors down the path that other devices take."""
    monkeypatch.setattr("pointlens.utils.compute.KERNEL_DEVICES", set())


@pytest.fixture(params=["kernels", "generic", "cuda"])
def device(request):
    import torch

    if request.param == "generic":
        request.getfixturevalue("no_kernels")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture(scope="session")
def shapes():
    """Two generated shapes of each class, with 256 points."""
    from datamodules import GeneratedShapes

    return GeneratedShapes(test_size=2, num_points=256).split("test")


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """A run of the shipped quickstart config, made smaller."""
    from tests.commands import SMALL, run_train

    root = tmp_path_factory.mktemp("runs")
    run_train("fit", *SMALL, "--trainer.default_root_dir", root, "--run", "a")
    return root / "a"


@pytest.fixture(scope="session")
def checkpoint(trained_run):
    return trained_run / "checkpoints" / "last.ckpt"


@pytest.fixture(scope="session")
def model(checkpoint):
    from lightning_modules import load_classifier

    return load_classifier(checkpoint)
