"""Terminating the ranks that Lightning launches when their parent process exits."""

import os
import threading
import time

_PARENT_PID_VARIABLE = "POINTLENS_PARENT_PID"
_POLL_SECONDS = 0.05


def start_parent_watchdog() -> None:
    """Make this rank exit with its parent. Every process must call this before the launch.

    The ranks poll, because a parent that is killed or blocked in a collective runs no handler.
    """
    parent_pid = os.environ.get(_PARENT_PID_VARIABLE)
    if parent_pid is None or os.environ.get("LOCAL_RANK", "0") == "0":
        os.environ[_PARENT_PID_VARIABLE] = str(os.getpid())
    elif os.name == "posix":  # elsewhere an orphan keeps its parent's id
        threading.Thread(target=_exit_with_parent, args=(int(parent_pid),), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(_POLL_SECONDS)
    os._exit(1)
