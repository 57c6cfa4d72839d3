"""Running the commands, in this process or as real ones."""

import os
import runpy
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

REPOSITORY = Path(__file__).resolve().parents[1]

SMALL = (
    "--config=quickstart",
    "--data.num_points=256",
    "--data.point_schedule={0: 96, 11: 256}",
    "--data.train_size=60",
    "--data.test_size=4",
    "--trainer.max_epochs=12",
    "--trainer.enable_progress_bar=false",
    "--explain.methods=[gradcam, random]",
    "--explain.shapes=2",
    "--explain.every_n_epochs=6",
)
TINY = (
    *SMALL,
    "--data.num_points=64",
    "--data.point_schedule=null",
    "--data.train_size=7",
    "--data.test_size=1",
    "--data.batch_size=8",
    "--model.width=32",
    "--trainer.max_epochs=2",
    "--explain.every_n_epochs=1",
    "--wandb.mode=disabled",
)


def run_module(module, arguments):
    with (
        mock.patch.object(sys, "argv", [module, *map(str, arguments)]),
        mock.patch.dict(os.environ),
    ):
        try:
            runpy.run_module(module, run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise


def run_train(*arguments):
    run_module("train", arguments)


def run_explain(*arguments):
    run_module("explain", arguments)


def run_smooth(*arguments):
    run_module("smoothing", arguments)


def start_process(*arguments, **options):
    """`python -m` with these arguments, as the leader of its own process group."""
    env = os.environ | {
        "OMP_NUM_THREADS": "1",
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)],
        env=env | options.pop("env", {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def _read_output(process, timeout=300):
    try:
        return process.communicate(timeout=timeout)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, 9)
        raise


def wait_for_success(process, timeout=300):
    output = _read_output(process, timeout)
    assert process.returncode == 0, output
    return output


def run_on_two_nodes(*arguments):
    """The output of node 0, of two torchrun nodes on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = (
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    )
    nodes = [start_process(*launcher, f"--node-rank={rank}", "-m", *arguments) for rank in (0, 1)]
    first, _ = (wait_for_success(node) for node in nodes)
    return first


def terminate_on_file(process, directory, pattern):
    """Send SIGTERM to the first process once a file appears, and wait for every rank to end."""
    while process.poll() is None and not any(directory.glob(pattern)):
        time.sleep(0.02)
    process.terminate()
    return _read_output(process)  # all ranks hold the pipe open
