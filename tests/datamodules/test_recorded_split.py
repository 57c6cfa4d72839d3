"""A folder that changes between training and testing."""

import shutil

import numpy as np
import pytest
import torch

from datamodules import ShapeFolder, load_datamodule
from lightning_modules.classifier import restore_checkpoint_split
from pointlens.utils.errors import PointLensError
from tests.commands import run_train

OPTIONS = {"up": "z", "num_points": 16, "val_fraction": 0.2}
# What version 0.1.0 held out of the files 0 to 9 of each class.
OLD_TEST = {"a7", "a9", "b1", "b6"}
OLD_VAL = {"a5", "a6", "b0", "b5"}


def write_clouds(root, numbers):
    for label, name in enumerate("ab"):
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            cloud = np.random.default_rng([label, number]).normal(size=(16, 3))
            np.save(root / name / f"{name}{number}.npy", cloud)
    return root


def get_names(data, split):
    return set(data.split(split).names)


def test_split_independent_of_other_files(tmp_path):
    before = ShapeFolder(write_clouds(tmp_path, range(40)), **OPTIONS)
    after = ShapeFolder(write_clouds(tmp_path, range(100, 130)), **OPTIONS)
    for split, fraction in ("test", 0.2), ("val", 0.16), ("train", 0.64):
        assert get_names(before, split) < get_names(after, split)
        assert len(after.split(split)) / 140 == pytest.approx(fraction, abs=0.07)


@pytest.mark.parametrize("change", ["remove", "rename", "move", "fraction"])
def test_no_training_leak(tmp_path, change):
    before = ShapeFolder(write_clouds(tmp_path, range(10)), **OPTIONS)
    trained, settings = get_names(before, "train"), before.get_settings()
    for name in get_names(before, "test") if change == "remove" else trained:
        path = tmp_path / name[0] / f"{name}.npy"
        if change == "remove":
            path.unlink()
        elif change == "rename":
            path.rename(path.with_suffix(".again.npy"))
        elif change == "move" and name < f"{name[0]}5":
            (path.parent / "test").mkdir(exist_ok=True)
            path.rename(path.parent / "test" / path.name)
    options = OPTIONS | {"test_fraction": 0.6 if change == "fraction" else 0.2}
    after = ShapeFolder(tmp_path, **options)

    def find_leaks(splits):
        return trained & {
            name.split(".")[0] for split in splits for name in get_names(after, split)
        }

    assert find_leaks(["test"])
    after.restore_split(settings)
    if change == "remove":
        with pytest.raises(PointLensError, match="No shapes are left"):
            after.split("test")
    else:
        assert not find_leaks(["test", "val"])


def test_restore_split_options(tmp_path):
    before = ShapeFolder(write_clouds(tmp_path, range(10)), **OPTIONS)
    for change, expected in ({"seed": 1}, get_names(before, "val")), ({"val_fraction": 0}, set()):
        after = ShapeFolder(tmp_path, **OPTIONS | change)
        after.restore_split(before.get_settings())
        assert get_names(after, "val") == expected


def test_commands_restore_split(tmp_path, monkeypatch):
    root, run = write_clouds(tmp_path / "shapes", range(10)), tmp_path / "a"
    common = "--explain.shapes=0", "--wandb.mode=disabled", "--trainer.default_root_dir", tmp_path
    model = "--model=PointNetClassifier", "--model.width=16", "--trainer.max_epochs=1"
    data = "--data=ShapeFolder", "--data.root", root, "--data.up=z", "--data.num_points=16"
    run_train("fit", *model, *data, *common, "--run=a")
    before = ShapeFolder(root, up="z", num_points=16)
    load, loaded = ShapeFolder.load, []
    monkeypatch.setattr(ShapeFolder, "load", lambda *args: loaded.append(load(*args)) or loaded[-1])
    last = run / "checkpoints" / "last.ckpt"
    larger = "--config", run / "config.yaml", "--data.test_fraction=0.9", "--ckpt_path", last
    run_train("test", *larger, *common)
    assert set(loaded[-1].names).isdisjoint(before.split("train").names)
    run_train("fit", *larger, *common, "--model.recipe.lr=0.1", "--run=tuned")
    tuned = torch.load(tmp_path / "tuned" / "checkpoints" / "last.ckpt")["pointlens"]["data"]
    assert get_names(load_datamodule(tuned), "test").isdisjoint(get_names(before, "train"))


@pytest.fixture
def open_unrecorded(tmp_path):
    """Open the folder as for a checkpoint of version 0.1.0, which records no shapes."""
    root = write_clouds(tmp_path / "shapes", range(10))
    settings = ShapeFolder(root, **OPTIONS).get_settings()
    settings = {key: settings[key] for key in ("class_path", "init_args")}
    content = {"pointlens": {"data": settings}, "callbacks": {"last": {"dirpath": str(tmp_path)}}}
    torch.save(content, tmp_path / "last.ckpt")

    def restore(path=tmp_path / "last.ckpt", **options):
        data = ShapeFolder(root, **OPTIONS | options)
        restore_checkpoint_split(data, content, path)
        return data

    return restore


def test_unrecorded_split(open_unrecorded, tmp_path):
    data = open_unrecorded()
    assert (get_names(data, "test"), get_names(data, "val")) == (OLD_TEST, OLD_VAL)
    settings = data.get_settings()
    write_clouds(tmp_path / "shapes", [10])
    assert get_names(load_datamodule(settings), "test") - {"a10", "b10"} == OLD_TEST


def test_unrecorded_split_changed_directory(open_unrecorded, tmp_path):
    written = (tmp_path / "last.ckpt").stat().st_mtime
    while (tmp_path / "shapes" / "a").stat().st_ctime <= written:  # the clock is coarse
        (tmp_path / "shapes" / "a" / "a10.npy").unlink(missing_ok=True)
        write_clouds(tmp_path / "shapes", [10])
    (tmp_path / "copy").mkdir()
    copy = shutil.copy(tmp_path / "last.ckpt", tmp_path / "copy")
    for data in (
        open_unrecorded(),
        open_unrecorded(copy),
        load_datamodule(open_unrecorded().get_settings()),
    ):
        assert len(data.split("train"))
        with pytest.raises(PointLensError, match="trust_old_split"):
            data.split("test")
    assert len(open_unrecorded(trust_old_split=True).split("test"))
