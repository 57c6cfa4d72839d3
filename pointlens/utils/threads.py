"""A thread pool for `nogil` kernels and model calls, with one PyTorch thread per worker."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache

import torch


class _ThreadState(threading.local):
    is_worker = False
    worker_count: int | None = None


_state = _ThreadState()


def get_worker_count() -> int:
    """Return how many items `parallel_map` would run at once when called from this thread."""
    return _state.worker_count or torch.get_num_threads()


def is_worker_thread() -> bool:
    """Return whether the calling thread belongs to the pool."""
    return _state.is_worker


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Apply `function` to `items` on the pool, or sequentially when called from a worker.

    After an error, pending items are cancelled, and running ones finish before it is raised.
    """
    items = list(items)
    if len(items) < 2 or get_worker_count() == 1:
        return [function(item) for item in items]
    executor = _get_executor(get_worker_count(), os.getpid())
    futures = [executor.submit(function, item) for item in items]
    try:
        return [future.result() for future in futures]
    except BaseException as error:
        running = [future for future in futures if not future.cancel()]
        wait(running if isinstance(error, Exception) else [])  # Ctrl-C does not wait
        raise


def prefetch(compute_cached: Callable[[], object]) -> None:
    """Start `compute_cached` on the pool, if there is one. A later call reports any error."""
    if get_worker_count() > 1:
        _get_executor(get_worker_count(), os.getpid()).submit(compute_cached)


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Run PyTorch on one thread, and give its previous thread count to `parallel_map`.

    Independent clouds scale better than the small operations within one, and their results
    then do not depend on the number of cores.
    """
    thread_count, worker_count = torch.get_num_threads(), _state.worker_count
    if thread_count == 1:
        yield
        return
    _state.worker_count = get_worker_count()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
        _state.worker_count = worker_count


@cache
def _get_executor(worker_count: int, process_id: int) -> ThreadPoolExecutor:
    """Cached by `process_id` too: a forked child inherits the executor but not its threads."""
    return ThreadPoolExecutor(worker_count, "pointlens-pool", _initialise_worker)


def _initialise_worker() -> None:
    _state.is_worker, _state.worker_count = True, 1
    torch.get_num_threads()  # PyTorch initialises a thread on first use, undoing the next line
    torch.set_num_threads(1)
