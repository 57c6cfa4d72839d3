"""Stores results on background threads, so that the model never waits for the disk."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

THREAD_COUNT = 4
"""Enough to overlap the waits for `fsync`. More would only contend for the GIL."""
Write = Callable[[], None]


@contextmanager
def open_writer(max_pending: int) -> Iterator[Callable[[Write], None]]:
    """Yield a function that queues a write. On exit, wait for all writes.

    The function blocks while `max_pending` writes are unfinished, which bounds the memory. The
    first exception of a write is raised by the next call, or on exit.
    """
    slots = threading.Semaphore(max_pending)
    errors: list[BaseException] = []

    def run(write: Write) -> None:
        try:
            write()
        except BaseException as error:
            errors.append(error)
        finally:
            slots.release()

    def submit(write: Write) -> None:
        if errors:
            raise errors[0]
        slots.acquire()
        executor.submit(run, write)

    with ThreadPoolExecutor(THREAD_COUNT, "pointlens-writer") as executor:
        yield submit
    if errors:
        raise errors[0]
