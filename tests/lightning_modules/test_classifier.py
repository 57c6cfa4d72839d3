import pytest
import torch
from pytorch_lightning import Trainer
from torch.utils.data import DataLoader, TensorDataset

from lightning_modules import PointNetClassifier


def test_accuracy_ignores_padding():
    module = PointNetClassifier(width=16, class_names=["a", "b", "unseen"])
    module.forward = lambda points: points[:, 0]
    predictions, labels = torch.tensor([0, 0, 1, 1, 0]), torch.tensor([0, 0, 0, 1, 0])
    index = torch.tensor([0, 1, 2, 3, 0])  # as a distributed sampler pads
    loader = DataLoader(TensorDataset(torch.eye(3)[predictions].unsqueeze(1), labels, index), 2)
    (metrics,) = Trainer(logger=False, enable_progress_bar=False).test(
        module, loader, verbose=False
    )
    assert metrics["test/accuracy"] == 0.75
    assert metrics["test/mean_class_accuracy"] == pytest.approx((2 / 3 + 1) / 2)
    assert module.confusion.tolist() == [[2, 1, 0], [0, 1, 0], [0, 0, 0]]


def test_up_axis_mismatch():
    module = PointNetClassifier(width=16, class_names=["a", "b"], up_axis="z")
    about = {"architecture": "pointnet", "network": module.settings, "class_names": ("a", "b")}
    with pytest.raises(ValueError, match="trained with y up"):
        module.on_load_checkpoint({"pointlens": about | {"up_axis": "y"}})
