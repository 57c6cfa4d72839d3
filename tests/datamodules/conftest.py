import json

import h5py
import numpy as np
import pytest
import torch

from datamodules import load_datamodule


@pytest.fixture
def write_hdf5():
    """Write random 32-point clouds with these labels, and return the clouds."""

    def write(path, labels, **extra):
        path.parent.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(list(path.name.encode()))
        clouds = rng.normal(2, 3, (len(labels), 32, 3)).astype(np.float32)
        with h5py.File(path, "w") as file:
            file.update(data=clouds, label=labels, **extra)
        return clouds

    return write


@pytest.fixture
def write_box():
    """Write an OFF box, by default four times as long in z as in x and y."""

    def write(path, size=(1, 1, 4)):
        import trimesh

        path.parent.mkdir(parents=True, exist_ok=True)
        trimesh.creation.box(size).export(path)

    return write


@pytest.fixture
def rebuild(tmp_path):
    """Rebuild a datamodule from its settings, passed through a checkpoint and JSON."""

    def rebuild(datamodule, **options):
        torch.save(datamodule.get_settings(), tmp_path / "settings.pt")
        settings = torch.load(tmp_path / "settings.pt", weights_only=True)
        assert json.loads(json.dumps(settings)) == settings
        return load_datamodule(settings, **options)

    return rebuild
