import numpy as np
import pytest
import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import LambdaCallback, ModelCheckpoint

from datamodules import Augmentation, GeneratedShapes, load_datamodule
from datamodules.loaders import make_shuffled_loader
from pointlens.utils.errors import PointLensError

ALL_AUGMENTATIONS = Augmentation((0.8, 1.2), True, 0.1, 0.5, 0.01, True)


def make_data(**options):
    defaults = {"train_size": 3, "test_size": 1, "num_points": 32, "batch_size": 8}
    return GeneratedShapes(**defaults | options)


class Recorder(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained.append(batch)
        return self.weight * batch[0].sum()

    def validation_step(self, batch):
        self.validated.append(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(datamodule, epochs, resume=None, **options):
    model = Recorder()
    trainer = Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **{"enable_checkpointing": False} | options,
    )
    trainer.fit(model, datamodule, ckpt_path=resume)
    return model


def test_validation_split():
    data, again, other = (
        make_data(train_size=10, val_fraction=0.2, seed=seed) for seed in (0, 0, 1)
    )
    assert np.bincount(data.split("val").labels).tolist() == [2] * 10
    assert len({*data.split("train").names, *data.split("val").names}) == 100
    assert len(data.split("train")) == 80
    assert data.split("val").names == again.split("val").names != other.split("val").names
    assert data.split("val") is data.split("val")


def test_augmentation_training_only():
    data = make_data(augmentation=Augmentation(scale=(2, 2)), point_schedule={1: 8, 2: 16})
    model = fit(data, 3)
    assert [batch[0].shape[1] for batch in model.trained] == [32, 32, 8, 8, 16, 16]
    kept = []
    for points, labels, index in model.trained:
        source = data.split("train").subset(index)
        assert labels.tolist() == source.labels.tolist()
        matches = (points[:, :, None] == 2 * torch.from_numpy(source.points)[:, None]).all(dim=3)
        assert matches.any(dim=2).all()
        kept.append(set(matches[0].nonzero()[:, 1].tolist()))
    assert kept[2] != kept[3]
    points, _, index = map(torch.cat, zip(*model.validated[-2:], strict=True))
    assert np.array_equal(points, data.split("val").points)
    assert index.tolist() == list(range(10))


@pytest.mark.parametrize("at_epoch_end", [True, False], ids=["epoch end", "validation end"])
def test_resume_same_batches(tmp_path, at_epoch_end):
    options = {"augmentation": ALL_AUGMENTATIONS, "point_schedule": {0: 16}}
    whole = fit(make_data(**options), 3).trained
    saver = ModelCheckpoint(tmp_path, save_last=True, save_on_train_epoch_end=at_epoch_end)
    first = fit(make_data(**options), 1, callbacks=saver, enable_checkpointing=True)
    noise = LambdaCallback(on_train_batch_end=lambda *_: torch.rand(5))
    rest = fit(make_data(**options), 3, tmp_path / "last.ckpt", callbacks=noise)
    torch.testing.assert_close(first.trained + rest.trained, whole, rtol=0, atol=0)
    assert whole[0][2].tolist() != whole[2][2].tolist()


def test_global_rng_unchanged():
    data = make_data(augmentation=ALL_AUGMENTATIONS)
    state = torch.get_rng_state()
    fit(data, 1)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("count", "world_size", "sizes"),
    [(17, 1, [8, 8]), (16, 1, [8, 8]), (3, 1, [3]), (1, 1, [2]), (3, 4, [2])],
)
def test_min_batch_size(count, world_size, sizes):
    few = make_data().split("train").subset(range(count))
    for rank in range(world_size):
        assert [
            len(batch[0]) for batch in make_shuffled_loader(few, 8, 0, rank, world_size)
        ] == sizes


def test_rank_shards():
    train = make_data().split("train")
    loaders = [make_shuffled_loader(train, 5, 0, rank, 2) for rank in range(2)]
    assert sorted(i for loader in loaders for batch in loader for i in batch[2]) == list(range(20))


@pytest.mark.parametrize(("devices", "given", "size"), [(1, None, 32), (8, None, 4), (8, 16, 16)])
def test_default_batch_size(devices, given, size):
    data = make_data(train_size=16, batch_size=given)
    data.trainer = Trainer(accelerator="cpu", devices=devices, strategy="ddp", logger=False)
    assert len(next(iter(data.train_dataloader()))[0]) == size


def test_no_validation():
    model = fit(make_data(val_fraction=0), 1)
    assert (len(model.trained), len(model.validated)) == (3, 0)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num_points", 0),
        ("batch_size", 0),
        ("batch_size", 1),
        ("val_fraction", 1),
        ("seed", -1),
        ("point_schedule", {0: 33}),
        ("point_schedule", {-1: 8}),
        ("test_size", 0),
        ("max_heading", 200),
    ],
)
def test_invalid_options(name, value):
    with pytest.raises(PointLensError, match=name):
        make_data(**{name: value}).train_dataloader()


def test_settings_round_trip(rebuild):
    data = make_data(augmentation=ALL_AUGMENTATIONS, point_schedule={2: 8}, seed=3, max_heading=90)
    copy = rebuild(data)
    assert (copy.augmentation, copy.point_schedule) == (ALL_AUGMENTATIONS, {2: 8})
    assert np.array_equal(copy.split("val").points, data.split("val").points)
    with pytest.raises(PointLensError, match="reads no files"):
        rebuild(data, root="somewhere")


def test_settings_user_class(tmp_path, monkeypatch):
    (tmp_path / "outside.py").write_text("raise AssertionError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(PointLensError, match=r"outside\.Shapes.*--data CONFIG\.yaml"):
        load_datamodule(make_data().get_settings() | {"class_path": "outside.Shapes"})


def test_settings_unknown_key():
    settings = make_data().get_settings()
    settings["init_args"]["colour"] = "red"
    with pytest.raises(PointLensError, match="colour"):
        load_datamodule(settings)
