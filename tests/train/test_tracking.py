import json

import pytest

from explain.options import build_parser
from pointlens.utils.tracking import WandbOptions
from tests.commands import TINY, run_train
from tests.wandb_history import history, records


def test_offline_run_self_contained(trained_run):
    (run,) = trained_run.glob("wandb/offline-run-*")
    logged = list(records(next(run.glob("*.wandb"))))
    assert not [record for record in logged if record.HasField("artifact")]
    files = {file.path for record in logged for file in record.files.files}
    table = history(run)["val_tables/shapes/path"][-1]
    assert table in files and json.loads((run / "files" / table).read_text())["data"]


def test_wandb_environment(tmp_path, monkeypatch):
    options = [option for option in TINY if not option.startswith("--wandb")]
    options += "--explain.shapes=0", "--trainer.max_steps=1", "--trainer.default_root_dir", tmp_path
    monkeypatch.setenv("WANDB_PROJECT", "mine")
    monkeypatch.setenv("WANDB_MODE", "disabled")
    run_train("fit", *options, "--run=a")
    assert not (tmp_path / "a" / "wandb").exists()
    monkeypatch.setenv("WANDB_MODE", "offline")
    run_train("fit", "--config", tmp_path / "a" / "config.yaml", "--run=b")
    logged = records(next(tmp_path.glob("b/wandb/offline-run-*/*.wandb")))
    assert {record.run.project for record in logged if record.HasField("run")} == {"mine"}
    monkeypatch.setenv("WANDB_MODE", "of")
    with pytest.raises(SystemExit, match="WANDB_MODE is 'of'"):
        run_train("fit", *options)


@pytest.mark.parametrize(
    ("variable", "options", "mode"),
    [
        ("", [], "disabled"),
        ("", ["--wandb.project=mine"], "disabled"),
        ("", ["--wandb.mode=offline"], "offline"),
        ("offline", [], "offline"),
        ("offline", ["--wandb.mode=disabled"], "disabled"),
    ],
)
def test_explain_opt_in(monkeypatch, variable, options, mode):
    monkeypatch.setenv("WANDB_MODE", variable)
    parsed = build_parser().parse_args(["--ckpt=any", *options])
    assert WandbOptions(**parsed.wandb.as_dict()).mode == mode
