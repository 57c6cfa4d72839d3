"""A user's module, data and Trainer."""

import numpy as np
import pytorch_lightning
import torch
from torch import nn
from torch.utils.data import DataLoader

from callbacks import ExplainCallback
from saliency_reports import ResultFolder, load_summary

LABELS = torch.tensor([0] * 8 + [1] * 2 + [2] * 2)
# Far from normalised, so that any preprocessing is detected.
POINTS = 5 + 3 * torch.randn(12, 24, 3, generator=torch.Generator().manual_seed(0))
PAIRS = list(zip(POINTS, LABELS, strict=True))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.local = nn.Linear(3, 8)
        self.head = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 3))

    def forward(self, points):
        return self.head(self.local(points).relu().amax(1))


class Steps:
    """Trains on whatever `unpack` finds in a batch."""

    def __init__(self, unpack=lambda batch: batch):
        super().__init__()
        self.net, self.unpack = Net(), unpack

    def training_step(self, batch, batch_idx):
        points, labels = self.unpack(batch)
        return nn.functional.cross_entropy(self.net(points), labels)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("flat", 1.0, batch_size=1)

    def test_step(self, batch, batch_idx):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


class Forward(Steps):
    def forward(self, points):
        return self.net(points)


class Module(Forward, pytorch_lightning.LightningModule):
    pass


def make_loader(items=PAIRS, **options):
    return DataLoader(items, 4, **options)


def make_callback(shapes=3, every_n_epochs=1, methods=("random",), protocols=(), **options):
    return ExplainCallback(methods, shapes, every_n_epochs, protocols, **options)


def make_trainer(root, callbacks, lightning=pytorch_lightning, **options):
    quiet = {
        "logger": False,
        "enable_progress_bar": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "max_epochs": 1,
    }
    return lightning.Trainer(
        accelerator="cpu", default_root_dir=root, callbacks=callbacks, **quiet | options
    )


def list_runs(root):
    return sorted(directory.name for directory in root.glob("explanations/[!.]*"))


def load_shapes(root, name="epoch-0001"):
    """Return the shapes of the explanation run `name`."""
    path = root / "explanations" / name
    summary = load_summary(path / "summary.json")
    directory = ResultFolder(path, summary["class_names"], summary["settings"])
    return [record.load() for record in directory.records()]


def find_rows(shapes, clouds=POINTS):
    """Return the index of each shape in `clouds`, by exact comparison."""
    clouds = [cloud.tobytes() for cloud in np.asarray(clouds)]
    return [clouds.index(shape.points.tobytes()) for shape in shapes]


def assert_one_of_each_class(shapes, clouds=POINTS):
    assert LABELS[find_rows(shapes, clouds)].tolist() == [shape.subject.label for shape in shapes]
    assert sorted(shape.subject.label for shape in shapes) == [0, 1, 2]
