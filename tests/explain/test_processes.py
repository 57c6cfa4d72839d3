"""Real processes, on gloo over loopback."""

import signal

import pytest
import torch

from saliency_reports import load_summary
from tests.commands import (
    REPOSITORY,
    TINY,
    run_explain,
    run_on_two_nodes,
    start_process,
    terminate_on_file,
    wait_for_success,
)


def run_on_devices(*arguments):
    return wait_for_success(
        start_process(*arguments, "--trainer.accelerator=cpu", "--trainer.devices=2")
    )


def run_on_nodes(*arguments):
    return run_on_two_nodes(
        *arguments, "--trainer.accelerator=cpu", "--trainer.devices=1", "--trainer.num_nodes=2"
    )


@pytest.mark.parametrize("launch", [run_on_devices, run_on_nodes])
def test_distributed_parity(launch, checkpoint, tmp_path):
    arguments = (
        "--ckpt",
        checkpoint,
        "--limit=3",
        "--budget=40",
        "--methods",
        "rank",
        "random",
        "--out",
    )
    run_explain(*arguments, tmp_path / "one", "--trainer.accelerator=cpu")
    output = launch("explain", *arguments, tmp_path / "two")
    assert (tmp_path / "two" / "shapes.csv").read_text() == (
        tmp_path / "one" / "shapes.csv"
    ).read_text()
    assert output.count("Smoothing protocol") == 1


@pytest.mark.parametrize(("launch", "shapes"), [(run_on_devices, 1), (run_on_nodes, 3)])
def test_distributed_callback(launch, shapes, tmp_path):
    launch(
        "train", "fit", *TINY, f"--explain.shapes={shapes}", "--trainer.default_root_dir", tmp_path
    )
    (run,) = tmp_path.iterdir()
    assert torch.load(run / "checkpoints" / "last.ckpt")["epoch"] == 1
    rounds = sorted((run / "explanations").iterdir())
    assert [load_summary(directory / "summary.json")["shapes"] for directory in rounds] == [
        shapes
    ] * 2


def test_sigterm_stops_ranks(tmp_path):
    process = start_process("tests.waiting_ranks", tmp_path, cwd=REPOSITORY)
    output = terminate_on_file(process, tmp_path, "working")
    assert process.returncode == -signal.SIGTERM, output


def test_exit_without_leak_report(tmp_path):
    pytest.importorskip("triton")
    program = "from pointlens.memory import freeze_imports\nwith freeze_imports(): import triton"
    (tmp_path / "leaky.py").write_text(program)
    assert wait_for_success(start_process("leaky", cwd=tmp_path)) == ""
