"""Runs that stop, fail or collide, and what a second command makes of them."""

import math
import signal
import sys

import pytest
import torch
import yaml
from pytorch_lightning.callbacks import Timer

from callbacks import ExplainCallback
from lightning_modules import PointCloudClassifier
from tests.commands import TINY, run_train, start_process, terminate_on_file
from tests.wandb_history import history
from train.cli import TrainCLI
from train.run_directory import lock_directory

QUICK = *TINY, "--explain.shapes=0", "--data.train_size=4", "--data.num_points=16"
STEPS = 3  # in an epoch


@pytest.fixture
def fit(tmp_path):
    """Train, and return the last checkpoint."""

    def fit(*options, run="a"):
        location = "--trainer.default_root_dir", tmp_path, "--run", run
        run_train("fit", *QUICK, *location, *options)
        return load_checkpoint(tmp_path / run, "last")

    return fit


@pytest.fixture
def rates(monkeypatch):
    """The learning rate of each step."""
    seen = []

    def record(self, optimizer):
        seen.append(optimizer.param_groups[0]["lr"])

    monkeypatch.setattr(PointCloudClassifier, "on_before_optimizer_step", record)
    return seen


def load_checkpoint(run, name):
    return torch.load(run / "checkpoints" / f"{name}.ckpt")


def assert_same(first, second):
    assert (first["epoch"], first["global_step"]) == (second["epoch"], second["global_step"])
    torch.testing.assert_close(first["state_dict"], second["state_dict"], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("value", "options", "kept"),
    [
        (math.nan, [], ["best", "last"]),
        (math.nan, ["--data.val_fraction=0"], ["last"]),
        (3e38, [], ["best", "last"]),  # finite, but the outputs overflow
    ],
)
def test_divergence(fit, tmp_path, monkeypatch, value, options, kept):
    def corrupt_weights(self, *_):
        if self.current_epoch == 1 and self.trainer.is_last_batch:
            self.network.head.output.weight.data.fill_(value)

    monkeypatch.setattr(PointCloudClassifier, "on_train_batch_end", corrupt_weights)
    with pytest.raises(SystemExit, match="NaN or infinite"):
        fit(*options)
    assert [load_checkpoint(tmp_path / "a", name)["epoch"] for name in kept] == [0] * len(kept)


@pytest.mark.parametrize(
    ("accuracies", "best"),
    [([1, 1, 0.4], 1), ([0.9, 0.8, 0.7, 0.6], 1)],
    ids=["tie", "slow decline"],
)
def test_best_checkpoint(fit, tmp_path, monkeypatch, accuracies, best):
    def log_accuracy(self, split):
        self.confusion = torch.tensor([[20]])  # a margin of 0.15 at 0.9
        self.log("val/accuracy", float(accuracies[self.current_epoch]))

    monkeypatch.setattr(PointCloudClassifier, "_log_accuracy", log_accuracy)
    for epochs in 2, len(accuracies):
        fit(f"--trainer.max_epochs={epochs}", "--trainer.limit_train_batches=1")
    assert load_checkpoint(tmp_path / "a", "best")["epoch"] == best


def test_resume_max_steps(fit):
    common = "--model.recipe.schedule=step", "--model.recipe.step_epochs=1"
    uninterrupted = fit(*common, "--trainer.max_epochs=3", run="uninterrupted")
    for steps in 1, STEPS, STEPS + 2, -1:
        last = fit(*common, "--trainer.max_epochs=3", f"--trainer.max_steps={steps}")
        assert steps in (last["global_step"], -1)
    assert_same(last, uninterrupted)


def test_resume_max_time(fit, monkeypatch):
    common = "--trainer.accumulate_grad_batches=2", "--trainer.enable_progress_bar=true"
    uninterrupted = fit(*common, run="uninterrupted")

    def expire(self, trainer):
        trainer.should_stop |= trainer.fit_loop.total_batch_idx >= STEPS

    monkeypatch.setattr(Timer, "_check_time_remaining", expire)
    assert (
        fit(*common, "--trainer.max_time=00:01:00:00")["global_step"] < uninterrupted["global_step"]
    )
    assert_same(fit(*common), uninterrupted)


@pytest.mark.parametrize(
    ("schedule", "first"),
    [("one_cycle", "max_epochs=1"), ("cosine", "max_steps=2")],
)
def test_extended_schedule(fit, rates, schedule, first):
    option = f"--model.recipe.schedule={schedule}"
    fit(option, run="uninterrupted")
    done = fit(option, f"--trainer.{first}")["global_step"]
    fit(option)
    assert rates[2 * STEPS + done :] == rates[done : 2 * STEPS]


def test_early_stopping(fit, monkeypatch):
    def fit_with_early_stopping(patience):
        arguments = f"{{monitor: val/loss, min_delta: 99, patience: {patience}}}"
        callback = f"--trainer.callbacks={{class_path: EarlyStopping, init_args: {arguments}}}"
        explaining = "--explain.shapes=1", "--explain.methods=[random]", "--explain.protocols=[]"
        return fit(callback, *explaining, "--trainer.max_epochs=9")

    stopped, ends = fit_with_early_stopping(1), []
    monkeypatch.setattr(
        ExplainCallback,
        "on_fit_end",
        lambda self, trainer, _: ends.append((trainer.current_epoch, self._explained_epoch)),
    )
    assert_same(fit_with_early_stopping(1), stopped)
    assert ends == [(2, stopped["callbacks"]["ExplainCallback"]["explained_epoch"])]
    assert fit_with_early_stopping(2)["epoch"] == 2


def test_resume_errors(fit, tmp_path):
    finished, config = fit(), tmp_path / "a" / "config.yaml"
    with pytest.raises(SystemExit, match="reached epoch 2, and max_epochs is 1"):
        fit("--trainer.max_epochs=1")
    with (
        lock_directory(tmp_path / "a"),
        pytest.raises(SystemExit, match="Another `fit` is running"),
    ):
        fit("--trainer.max_epochs=3")
    for text in "", "model: [", "seed_everything: 0":
        config.write_text(text)
        with pytest.raises(SystemExit, match=r"config\.yaml is empty or damaged"):
            fit()
    config.write_text("")
    with pytest.raises(SystemExit, match=r"config\.yaml is empty"):
        run_train("fit", "--config", config)
    config.unlink()
    assert_same(fit(), finished)
    assert [path.name for path in config.parent.glob("*.yaml")] == ["config.yaml"]


def test_directory_lock(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(
        TrainCLI, "_run_subcommand", lambda *_: lock_directory(tmp_path / "a").__enter__()
    )
    with pytest.raises(SystemExit, match="Another `fit` is running"):
        fit()


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_sigterm(tmp_path):
    options = "--trainer.max_epochs=9999", "--wandb.mode=offline"
    process = start_process(
        "train", "fit", *QUICK, *options, "--trainer.default_root_dir", tmp_path
    )
    output = terminate_on_file(process, tmp_path, "*/checkpoints/last.ckpt")
    assert process.returncode == 128 + signal.SIGTERM and "Stopped by SIGTERM" in output
    assert "val/accuracy" in history(next(tmp_path.glob("*/wandb/offline-run-*")))


def test_config_without_new_options(fit, tmp_path):
    """An option that an earlier version did not have counts as its default."""
    fit("--trainer.max_epochs=1")
    path = tmp_path / "a" / "config.yaml"
    config = yaml.safe_load(path.read_text())
    data = config["data"]["init_args"]
    del data["shortcut"], data["augmentation"]["rotate"]
    path.write_text(yaml.safe_dump(config))
    with pytest.raises(SystemExit, match="trained with another data"):
        fit("--data.shortcut=mug")
    assert fit()["epoch"] == 1
