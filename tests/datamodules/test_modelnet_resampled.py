import numpy as np
import pytest
import yaml

from datamodules import ModelNetResampled
from lightning_modules import load_classifier
from point_geometry import normalise
from point_geometry.card import ModelCard
from pointlens.utils.errors import PointLensError
from tests.commands import run_train

ROWS = np.random.default_rng(0).normal(size=(32, 6)).round(4)
ROWS[:, 3:] /= np.linalg.norm(ROWS[:, 3:], axis=1, keepdims=True)


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "modelnet40_normal_resampled"
    lists = {"train": ["bed_0001", "tv_stand_0001"], "test": ["tv_stand_0002", "bed_0002"]}
    for name in lists["train"] + lists["test"]:
        (root / name[:-5]).mkdir(parents=True, exist_ok=True)
        np.savetxt(root / name[:-5] / f"{name}.txt", ROWS, "%.6f", ",")
    for kind, words in (lists | {"shape_names": ["bed", "tv_stand"]}).items():
        (root / f"modelnet10_{kind}.txt").write_text("\n".join(words) + "\n")
    return root


def test_read_without_normals(root, rebuild):
    data = rebuild(ModelNetResampled(root.parent, 10, num_points=16))
    test = data.split("test")
    assert data.class_names == ("bed", "tv_stand")
    assert (test.names, test.labels.tolist()) == (("tv_stand_0002", "bed_0002"), [1, 0])
    assert np.array_equal(test.points[0], normalise(ROWS[:16, :3]))


def test_read_with_normals(root, rebuild):
    data = rebuild(ModelNetResampled(root, 10, normals=True, num_points=16))
    points, _, _ = next(iter(data.test_dataloader()))
    np.testing.assert_allclose(points[0], np.c_[normalise(ROWS[:16, :3]), ROWS[:16, 3:]], atol=1e-5)
    shapes = data.split("test")
    shapes = shapes.join([shapes, shapes]).subset([3])
    assert shapes.points.shape == (1, 16, 3)
    cloud = shapes.get_sample(0, ModelCard(None, 16, "z", ("normal",)), "y").cloud
    np.testing.assert_allclose(cloud.channels["normal"], ROWS[:16, [3, 5, 4]], atol=1e-5)
    assert "normal" not in shapes.get_sample(0, ModelCard(None, 16), "y").cloud.channels


@pytest.mark.parametrize(
    ("rows", "message"),
    [(ROWS[:, :3], "column"), (ROWS * 9, "unit length"), (ROWS * [1, 1, 1, 1, 1, np.nan], "NaN")],
)
def test_invalid_normals(root, rows, message):
    np.savetxt(root / "bed" / "bed_0002.txt", rows, "%.6f", ",")
    with pytest.raises(PointLensError, match=f"bed_0002.txt: .*{message}"):
        ModelNetResampled(root, 10, normals=True, num_points=16).split("test")


def test_undeclared_normals(root, monkeypatch):
    shapes = ModelNetResampled(root, 10, normals=True, num_points=16).split("test")
    data = ModelNetResampled(root, 10, num_points=16)
    monkeypatch.setattr(data, "load", lambda split: shapes)
    with pytest.raises(PointLensError, match="Set `channels`"):
        data.split("test")


@pytest.fixture
def fit(root, tmp_path):
    data = {"root": str(root), "variant": 10, "num_points": 16, "val_fraction": 0}
    config = {
        "model": {"class_path": "lightning_modules.PointNetClassifier", "init_args": {"width": 16}},
        "data": {"class_path": "datamodules.ModelNetResampled", "init_args": data},
        "trainer": {"max_epochs": 1, "default_root_dir": str(tmp_path), "logger": False},
        "explain": {"shapes": 0},
    }
    (tmp_path / "fit.yaml").write_text(yaml.safe_dump(config))
    return lambda *options: run_train("fit", "--config", tmp_path / "fit.yaml", *options)


def test_checkpoint_channels(fit, tmp_path):
    fit("--run=a", "--data.normals=true")
    last = tmp_path / "a" / "checkpoints" / "last.ckpt"
    assert load_classifier(last).card.channels == ("normal",)
    with pytest.raises(SystemExit, match=r"trained with the channels \['normal'\]"):
        fit("--run=b", "--ckpt_path", last, "--model.recipe.lr=0.5")


def test_resume_without_normals_key(fit, tmp_path):
    fit("--run=a")
    config = yaml.safe_load((tmp_path / "a" / "config.yaml").read_text())
    del config["data"]["init_args"]["normals"]
    (tmp_path / "a" / "config.yaml").write_text(yaml.safe_dump(config))
    fit("--run=a", "--trainer.max_epochs=2")
    assert (tmp_path / "a" / "config-2.yaml").exists()


def test_invalid_input(root):
    with pytest.raises(PointLensError, match="has no modelnet40_shape_names"):
        ModelNetResampled(root)
    with pytest.raises(PointLensError, match="holds 32 points"):
        ModelNetResampled(root, 10).split("test")
    data = ModelNetResampled(root, 10, num_points=16)
    (root / "bed" / "bed_0002.txt").write_text("1,2,3,0,0,1\n1,")
    with pytest.raises(PointLensError, match=r"Cannot read .*bed_0002"):
        data.split("test")
    (root / "bed" / "bed_0002.txt").unlink()
    with pytest.raises(PointLensError, match=r"incomplete: 1 of its 2 test shapes.*bed_0002"):
        data.split("test")


def test_real_partial_download(shared):
    with pytest.raises(PointLensError, match="incomplete: 2466 of its 2468"):
        ModelNetResampled(shared / "data" / "files").split("test")
