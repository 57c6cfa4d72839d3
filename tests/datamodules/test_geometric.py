import numpy as np
import pytest
import torch
from jsonargparse import ArgumentParser

from datamodules import Augmentation, GeometricDataset, ShapeDataModule
from pointlens.utils.errors import PointLensError

geometric = pytest.importorskip("torch_geometric")

CONFIG = """
data:
  class_path: datamodules.GeometricDataset
  init_args:
    num_points: 48
    up: z
    train:
      class_path: torch_geometric.datasets.ModelNet
      init_args:
        root: {root}
        transform:
          class_path: torch_geometric.transforms.Compose
          init_args:
            transforms:
              - class_path: torch_geometric.transforms.SamplePoints
                init_args:
                  num: 48
              - class_path: torch_geometric.transforms.RandomRotate
                init_args:
                  degrees: 90.0
                  axis: 2
"""


def make_items(**changes):
    pos = torch.rand(10, 40, 3, generator=torch.Generator().manual_seed(0))
    return [geometric.data.Data(**{"pos": pos[n], "y": n % 2} | changes) for n in range(10)]


@pytest.fixture
def modelnet(tmp_path, write_box):
    """torch-geometric's ModelNet10, whole, so that it downloads nothing."""
    names = "bathtub bed chair desk dresser monitor night_stand sofa table toilet"
    for name in names.split():
        for number, split in enumerate(["train", "train", "test"]):
            write_box(tmp_path / "raw" / name / split / f"{name}_{number}.off")
    return tmp_path


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    monkeypatch.setattr(geometric.datasets.ModelNet, "download", lambda _: pytest.fail("download"))


def test_random_transforms_reproducible(modelnet, rebuild):
    parser = ArgumentParser()
    parser.add_argument("--data", type=ShapeDataModule)
    config = parser.parse_string(CONFIG.format(root=modelnet))
    state = torch.get_rng_state()
    data = parser.instantiate_classes(config).data
    test = data.split("test")
    assert torch.equal(torch.get_rng_state(), state)
    assert test.points.shape == (10, 48, 3) and len(data.class_names) == 10
    assert len(np.unique(test.points, axis=0)) == 10
    torch.rand(3)
    assert np.array_equal(parser.instantiate_classes(config).data.split("test").points, test.points)
    with pytest.raises(PointLensError, match=r"--data CONFIG\.yaml"):
        rebuild(data)


def test_mesh_items(modelnet):
    train, test = (geometric.datasets.ModelNet(str(modelnet), train=flag) for flag in (True, False))
    shapes = GeometricDataset(train, test, num_points=64).split("test")
    assert shapes.labels.tolist() == list(range(10))
    assert len(np.unique(shapes.points[0], axis=0)) == 64


def test_list_dataset():
    data = GeometricDataset(make_items(), classes=["a", "b"], num_points=16, val_fraction=0)
    assert sorted(name[0] for name in data.split("test").names) == ["a", "b"]
    assert len({*data.split("train").names, *data.split("test").names}) == 10


def test_restore_split_after_growth():
    options = {"classes": ["a", "b"], "num_points": 16}
    before = GeometricDataset(make_items(), **options)
    new = [geometric.data.Data(pos=item.pos**2, y=item.y) for item in make_items()]
    grown = GeometricDataset(new[:6] + make_items(), **options)

    def get_clouds(data, split):
        return {cloud.tobytes() for cloud in data.split(split).points}

    assert get_clouds(grown, "test") & get_clouds(before, "train")
    grown.restore_split(before.get_settings())
    assert get_clouds(before, "train") <= get_clouds(grown, "train")
    assert get_clouds(before, "test") <= get_clouds(grown, "test")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y": torch.zeros(40)}, "`y`"),
        ({"y": 2}, "`y`"),
        ({"y": None}, "`y`"),
        ({"pos": None}, "`pos`"),
    ],
)
def test_invalid_items(changes, cause):
    with pytest.raises(PointLensError, match=f"Item 0 .*{cause}"):
        GeometricDataset(make_items(**changes), classes=["a", "b"]).split("test")


def test_rotate_requires_up_axis():
    data = GeometricDataset(
        make_items(), classes=["a", "b"], augmentation=Augmentation(rotate=True)
    )
    with pytest.raises(PointLensError, match="`up`"):
        data.train_dataloader()
