"""`python -m tests.stress`: SIGKILL the commands at random moments, and check how they resume."""

import argparse
import os
import random
import shutil
import signal
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch

from benchmarks.measure import use_threads
from tests.commands import TINY, run_module, start_process


def list_files(directory, pattern="*"):
    visible = (
        path
        for path in directory.rglob(pattern)
        if path.is_file() and "/." not in f"/{path.relative_to(directory)}"
    )
    return {path.relative_to(directory): path for path in visible}


def kill_after_write(process, directory, pattern, rng, max_delay):
    """Kill soon after one more file appears, so that no kill is spent on start-up."""

    def get_timestamps():
        return {
            (name, path.stat().st_mtime_ns) for name, path in list_files(directory, pattern).items()
        }

    before = get_timestamps()
    while process.poll() is None and get_timestamps() == before:
        time.sleep(0.01)
    time.sleep(rng.uniform(0, max_delay))
    running = process.poll() is None
    if running:
        os.killpg(process.pid, signal.SIGKILL)
    output = process.communicate()[0]
    assert running or process.returncode == 0, output
    return running


def kill_and_resume(command, directory, pattern, check, kills, rng, max_delay):
    """Kill `kills` times; whenever a run gets to its end, check it and begin again."""
    while kills:
        if kill_after_write(start_process(*command), directory, pattern, rng, max_delay):
            kills -= 1
            check(complete=False)
        else:
            check(complete=True)
            shutil.rmtree(directory)
    run_module(command[0], command[1:])
    check(complete=True)


def create_file_check(directory, expected, pattern="*"):
    def check(complete):
        actual, reference = list_files(directory, pattern), list_files(expected, pattern)
        assert not complete or actual.keys() == reference.keys()
        for name, path in actual.items():
            assert path.read_bytes() == reference[name].read_bytes(), (
                f"{path} is damaged or differs"
            )

    return check


@use_threads(1)  # as in the killed processes, since exact weights need equal thread counts
@mock.patch.dict(os.environ)
def run_stress_test(root, kills, fit_kills, seed=0):
    rng = random.Random(seed)
    fit = "train", "fit", *TINY, "--trainer.max_epochs=6", "--explain.every_n_epochs=3"
    fit += "--trainer.default_root_dir", root, "--run"
    run_module(fit[0], [*fit[1:], "whole"])
    expected = root / "whole" / "checkpoints"

    def check_weights(complete):
        for name in "best.ckpt", "last.ckpt":
            path = root / "killed" / "checkpoints" / name
            saved = torch.load(path)["state_dict"] if complete or path.exists() else None
            if complete:
                torch.testing.assert_close(
                    saved, torch.load(expected / name)["state_dict"], atol=0, rtol=0
                )

    command, directory = [*fit, "killed"], root / "killed"
    kill_and_resume(command, directory, "last.ckpt", check_weights, fit_kills, rng, 0.4)

    options = "--ckpt", expected / "last.ckpt", "--limit=5", "--methods", "ig_only", "gradcam"
    os.environ["POINTLENS_CACHE"] = str(root / "cache")
    run_module("explain", [*options, "--out", root / "results"])
    check = create_file_check(root / "resumed", root / "results")
    command = "explain", *options, "--out", root / "resumed"
    kill_and_resume(command, root / "resumed", "*.npz", check, kills, rng, 0.3)

    os.environ["POINTLENS_CACHE"] = str(root / "refilled")
    check = create_file_check(root / "refilled", root / "cache")
    command = "explain", *options, "--fill-cache"
    kill_and_resume(command, root / "refilled", "*", check, kills, rng, 0.01)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20, help="Of explain, and of the cache fill.")
    parser.add_argument("--fit_kills", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run_stress_test(Path(scratch), options.kills, options.fit_kills)
    print("Every run resumed to the uninterrupted result.")
