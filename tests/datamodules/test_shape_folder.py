import shutil

import numpy as np
import pytest

from datamodules import ModelNetMeshes, ShapeFolder, sample_cache
from pointlens.utils.errors import PointLensError

SMALL = {"num_points": 64, "val_fraction": 0}


@pytest.fixture
def write_shapes(tmp_path, write_box):
    def fill(*paths):
        for path in paths:
            write_box(tmp_path / "shapes" / path)
        return tmp_path / "shapes"

    return fill


def find_longest_axes(shapes):
    return np.ptp(shapes.points, axis=1).argmax(axis=1).tolist()


@pytest.mark.parametrize("layout", ["{c}/{split}/{c}_{split}.off", "{split}/{c}/{c}_{split}.off"])
def test_split_directory_layouts(write_shapes, rebuild, layout):
    splits = "train", "val", "test"
    root = write_shapes(*(layout.format(c=c, split=s) for c in ("car", "train") for s in splits))
    (root / "README.txt").write_text("Not a shape.")
    data = rebuild(ShapeFolder(root, **SMALL))
    assert (data.class_names, data.up_axis) == (("car", "train"), "z")
    assert data.split("test").names == ("car_test", "train_test")
    assert data.split("test").labels.tolist() == [0, 1]
    assert len(data.split("train")) == 4


def test_split_independent_of_seed(write_shapes):
    root = write_shapes(*(f"{c}/{n}.off" for c in ("car", "train") for n in range(5)))
    data = ShapeFolder(root, **SMALL)
    assert set(data.split("test").labels) == {0, 1}
    assert len({*data.split("train").names, *data.split("test").names}) == 10
    assert ShapeFolder(root, seed=7, **SMALL).split("test").names == data.split("test").names


def test_mixed_up_axes(write_shapes, write_box):
    root = write_shapes("a/one.off")
    write_box(root / "b" / "two.obj", (1, 4, 1))
    assert find_longest_axes(ShapeFolder(root, **SMALL).split("train")) == [2, 2]
    given = ShapeFolder(root, up="x", **SMALL)
    assert (given.up_axis, find_longest_axes(given.split("train"))) == ("x", [2, 1])


def test_unknown_up_axis(write_shapes):
    root = write_shapes("a/one.off", "b/two.ply")
    with pytest.raises(PointLensError, match=r"two\.ply.*`up`"):
        ShapeFolder(root, **SMALL).split("train")


def test_stable_labels(write_shapes, rebuild):
    root = write_shapes("b/test/b.off", "c/test/c.off")
    data = ShapeFolder(root, **SMALL)
    write_shapes("a/test/a.off")
    assert rebuild(data).split("test").labels.tolist() == [0, 1]


def test_sample_cache_invalidation(write_shapes, write_box, monkeypatch):
    root = write_shapes("a/one.off", "b/two.off")
    first = ShapeFolder(root, **SMALL).split("train")
    write_box(root / "b" / "two.off", (40, 1, 1))
    files, read_shape = [], sample_cache.read_shape
    monkeypatch.setattr(sample_cache, "read_shape", lambda f: files.append(f) or read_shape(f))
    second = ShapeFolder(root, **SMALL).split("train")
    assert files == [root / "b" / "two.off"]
    assert np.array_equal(second.points[0], first.points[0])
    assert find_longest_axes(second) == [2, 0]


def test_invalid_input(write_shapes):
    root = write_shapes("a/one.off", "b/two.off")
    with pytest.raises(PointLensError, match="two or more classes"):
        ShapeFolder(root / "a")
    with pytest.raises(PointLensError, match=r"no training shapes of \['typo'\]"):
        ShapeFolder(root, classes=["a", "typo"]).split("train")
    with pytest.raises(PointLensError, match="No shapes are left for testing"):
        ShapeFolder(root).split("test")
    (root / "b" / "two.off").write_text("")
    with pytest.raises(PointLensError, match=r"two\.off.*empty"):
        ShapeFolder(root).split("train")


def test_modelnet_meshes(write_shapes, rebuild):
    names = [
        f"{c}/{s}/{c}_{n}.off" for c in ("bed", "sofa") for n, s in enumerate(["train", "test"])
    ]
    root = write_shapes(*(f"ModelNet10/{name}" for name in names))
    data = rebuild(ModelNetMeshes(root, **SMALL))
    assert (data.class_names, data.up_axis) == (("bed", "sofa"), "z")
    assert data.split("test").names == ("bed_1", "sofa_1")
    assert find_longest_axes(data.split("train")) == [2, 2]
    shutil.copytree(root / "ModelNet10", root / "ModelNet40")
    with pytest.raises(PointLensError, match="several datasets"):
        ModelNetMeshes(root)


def test_real_meshes(shared, tmp_path):
    for name in "bathtub_0001", "chair_0890":
        (tmp_path / name[:-5] / "test").mkdir(parents=True)
        shutil.copy(
            shared / "data/files/modelnet_off" / f"{name}.off", tmp_path / name[:-5] / "test"
        )
    test = ModelNetMeshes(tmp_path).split("test")
    assert test.names == ("bathtub_0001", "chair_0890")
    assert find_longest_axes(test)[1] == 2
