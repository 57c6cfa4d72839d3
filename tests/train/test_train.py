import pytest
import torch
import yaml
from pytorch_lightning.accelerators import CPUAccelerator

from lightning_modules import PillarDetector
from saliency_reports import load_summary
from tests.commands import REPOSITORY, TINY, run_train
from tests.modelnet import write_modelnet
from tests.wandb_history import history
from train.cli import TrainCLI

CONFIGS = sorted(path.stem for path in (REPOSITORY / "configs").glob("*.yaml"))


def load_weights(run):
    return torch.load(run / "checkpoints" / "last.ckpt")["state_dict"]


@pytest.mark.parametrize("name", sorted(set(CONFIGS) - {"quickstart", "detector", "tutorial"}))
def test_builtin_configs(name, tmp_path):
    data = write_modelnet(tmp_path / "data")
    run_train(
        "fit",
        f"--config=configs/{name}.yaml",
        "--data.root",
        data,
        "--trainer.max_epochs=1",
        "--trainer.check_val_every_n_epoch=1",
        "--model.width=64",
        "--explain.shapes=0",
        "--wandb.mode=disabled",
        "--trainer.default_root_dir",
        tmp_path,
        "--run=a",
    )
    assert (
        torch.load(tmp_path / "a" / "checkpoints" / "best.ckpt")["pointlens"]["architecture"]
        == name.split("_")[0]
    )
    assert all(value.isfinite().all() for value in load_weights(tmp_path / "a").values())


def test_detector(tmp_path, monkeypatch):
    monkeypatch.setattr("saliency_reports.reporting.write_pictures", lambda *_: None)
    options = "--config=detector", "--data.train_size=4", "--data.val_size=1", "--model.width=4"
    options += "--trainer.max_epochs=1", "--explain.methods=[random]", "--wandb.mode=offline"
    for _ in range(2):  # the second command finds the run finished
        run_train("fit", *options, "--trainer.default_root_dir", tmp_path, "--run=a")
    assert PillarDetector.load_from_checkpoint(tmp_path / "a/checkpoints/best.ckpt").card.channels
    (path,) = tmp_path.glob("a/explanations/epoch-*")
    misses = load_summary(path / "summary.json")["outcomes"]["miss"]  # the detector is untrained
    logged = history(min(tmp_path.glob("a/wandb/offline-run-*")))
    assert logged["val_objects/miss"] == [misses] and (path / "report.html").exists()
    assert any(key.startswith("val_scenes/val_batch0000_00.random") for key in logged)
    with pytest.raises(SystemExit, match="Cannot train PillarDetector on GeneratedShapes"):
        run_train("fit", "--model=PillarDetector", "--data=datamodules.GeneratedShapes")


def test_option_order(tmp_path, reports):
    config, *options = TINY
    run_train("fit", *options, config, "--trainer.default_root_dir", tmp_path, "--run=a")
    saved = yaml.safe_load((tmp_path / "a" / "config.yaml").read_text())
    assert saved["trainer"]["max_epochs"] == 2


def test_unique_directories(tmp_path):
    for _ in range(2):
        run_train("fit", *TINY, "--explain.shapes=0", "--trainer.default_root_dir", tmp_path)
    first, second = sorted(tmp_path.iterdir())
    for run in first, second:
        assert sorted(path.name for path in (run / "checkpoints").iterdir()) == [
            "best.ckpt",
            "last.ckpt",
        ]
        assert yaml.safe_load((run / "config.yaml").read_text())["trainer"]["max_epochs"] == 2
    torch.testing.assert_close(load_weights(first), load_weights(second), atol=0, rtol=0)


def test_resume(tmp_path, reports):
    common = (
        *TINY,
        "--model.recipe.schedule=step",
        "--model.recipe.step_epochs=1",
        "--trainer.default_root_dir",
        tmp_path,
    )
    run_train("fit", *common, "--run=uninterrupted", "--trainer.max_epochs=3")
    run_train("fit", *common, "--run=parts", "--trainer.max_epochs=1", "--wandb.mode=offline")
    run = tmp_path / "parts"
    last = run / "checkpoints" / "last.ckpt"
    run_train("fit", "--config", run / "config.yaml", "--ckpt_path", last, "--trainer.max_epochs=3")
    torch.testing.assert_close(
        load_weights(run), load_weights(tmp_path / "uninterrupted"), atol=0, rtol=0
    )
    assert len({path.name for path in run.glob("wandb/offline-run-*/*.wandb")}) == 1
    with pytest.raises(SystemExit, match="trained with another data"):
        run_train("fit", *common, "--run=parts", "--data.seed=1", "--trainer.max_epochs=4")
    assert torch.load(last)["epoch"] == 2


def test_test_command(trained_run, checkpoint, tmp_path, capsys):
    config = (
        "--config",
        trained_run / "config.yaml",
        "--wandb.mode=disabled",
        "--trainer.default_root_dir",
        tmp_path,
    )
    run_train("test", *config, "--ckpt_path", checkpoint)
    assert "test/mean_class_accuracy" in capsys.readouterr().out
    assert len(list(tmp_path.glob("pointnet-test-*/explanations/test/report.html"))) == 1
    with pytest.raises(SystemExit, match="another network"):
        run_train("test", *config, "--ckpt_path", checkpoint, "--model.width=64")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config=dgcnn", "--data.root=nowhere"], "nowhere"),
        (["--data.root=nowhere", "--config=dgcnn"], "nowhere"),
        (["--data.root=nowhere"], "No config was given"),
        (["--config=resnet"], "one of: detector, dgcnn"),
        ([*TINY, "--ckpt_path=nothing.ckpt"], "no checkpoint file at nothing.ckpt"),
        ([*TINY, "--explain.methods=[lime]"], "No method 'lime'"),
        ([*TINY, "--model.recipe.lr=-1"], "recipe.lr is -1.0"),
        ([*TINY, "--data.batch_size=many"], "batch_size"),
        ([*TINY, "--trainer.accelerator=abacus"], "abacus"),
        ([*TINY, "--trainer.precision=bf16-true"], "Use trainer.precision bf16-mixed"),
        ([*TINY, "--trainer.precision=16-true"], "Use trainer.precision 16-mixed"),
    ],
)
def test_error_messages(arguments, message, tmp_path):
    with pytest.raises(SystemExit, match=message) as stop:
        run_train("fit", *arguments, "--trainer.default_root_dir", tmp_path)
    assert len(stop.value.code) < 500 and not list(tmp_path.rglob("*.ckpt"))


def test_fine_tuning(trained_run, checkpoint, tmp_path):
    content = torch.load(checkpoint)
    torch.save({key: content[key] for key in ("pointlens", "state_dict")}, tmp_path / "bare.ckpt")
    run_train(
        "fit",
        "--config",
        trained_run / "config.yaml",
        "--ckpt_path",
        tmp_path / "bare.ckpt",
        "--trainer.max_steps=1",
        "--model.recipe.lr=1e-6",
        "--explain.shapes=0",
        "--wandb.mode=disabled",
        "--trainer.default_root_dir",
        tmp_path,
        "--run=b",
    )
    key = "network.first.weight"
    assert 0 < (load_weights(tmp_path / "b")[key] - content["state_dict"][key]).abs().max() < 1e-4


def test_moved_run(tmp_path):
    common = *TINY, "--explain.shapes=0", "--trainer.default_root_dir", tmp_path
    run_train(
        "fit", *common, "--run=a", "--trainer.gradient_clip_val=1", "--trainer.precision=bf16-mixed"
    )
    run = (tmp_path / "a").rename(tmp_path / "moved")
    last, best = (run / "checkpoints" / name for name in ("last.ckpt", "best.ckpt"))
    content = torch.load(last)
    for state in content["callbacks"].values():
        if state.get("monitor"):  # a score that no later epoch nears
            state["best_model_score"] = torch.tensor(1.0)
            del state["peak"]  # which version 0.1.0 did not store
    torch.save(content, last)
    before = last.read_bytes(), best.read_bytes()
    run_train("fit", *common, "--run=branch", "--ckpt_path", last, "--trainer.max_epochs=3")
    assert (last.read_bytes(), best.read_bytes()) == before
    run_train("fit", *common, "--run=moved", "--trainer.max_epochs=3")
    assert torch.load(last)["epoch"] == 2 and best.read_bytes() == before[1]
    last.replace(best)
    with pytest.raises(SystemExit, match=r"no last\.ckpt"):
        run_train("fit", *common, "--run=moved")


def test_default_devices(tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr(CPUAccelerator, "auto_device_count", staticmethod(lambda: 8))
    monkeypatch.setattr(
        TrainCLI, "_run_subcommand", lambda cli, _: sizes.append(cli.trainer.world_size)
    )
    for options in [], ["--trainer.devices=auto"]:
        run_train(
            "fit",
            *TINY,
            *options,
            "--trainer.accelerator=cpu",
            "--trainer.default_root_dir",
            tmp_path,
        )
    assert sizes == [1, 8]
