"""Two ranks as `explain` starts them: the first waits for the second, which never finishes."""

import sys
import threading
from pathlib import Path

from jsonargparse import Namespace

from explain.processes import launch_processes
from pointlens.utils.distributed import gather_objects, is_rank_zero

if __name__ == "__main__":
    launch_processes(Namespace(accelerator="cpu", devices=2, num_nodes=1))
    if not is_rank_zero():
        Path(sys.argv[1], "working").touch()
        threading.Event().wait()
    gather_objects(None)
