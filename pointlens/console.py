"""The `pointlens` script: the `python -m` commands, which a user's `train.py` cannot shadow."""

import argparse
import os
import runpy
import sys

COMMANDS = {"train": "train", "explain": "explain", "smooth": "smoothing"}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="pointlens",
        description="Train point-cloud classifiers and see which parts of a shape they rely on.",
        epilog="Run `pointlens COMMAND --help` for a command's options.",
    )
    parser.add_argument("command", choices=COMMANDS)
    command = parser.parse_args(sys.argv[1:2]).command
    del sys.argv[1]
    os.environ["PYTHONSAFEPATH"] = "1"  # the other DDP processes must not be shadowed either
    # alter_sys sets __main__, from which Lightning starts the other DDP processes.
    runpy.run_module(COMMANDS[command], run_name="__main__", alter_sys=True)
