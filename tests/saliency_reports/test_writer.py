import threading

import pytest

from saliency_reports.writer import open_writer


def test_bounded_queue():
    disk_ready, third_queued, written = threading.Event(), threading.Event(), []
    with open_writer(2) as submit:
        for _ in range(2):  # returns although no write can finish
            submit(lambda: written.append(disk_ready.wait(30)))
        thread = threading.Thread(target=lambda: (submit(list), third_queued.set()))
        thread.start()
        assert not third_queued.wait(0.1) and not written
        disk_ready.set()
        thread.join()
    assert written == [True, True] and third_queued.is_set()


@pytest.mark.parametrize("write_count", [1, 100])
def test_write_error(write_count):
    attempts = []

    def write():
        attempts.append(1)
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"), open_writer(1) as submit:
        for _ in range(write_count):
            submit(write)
    assert len(attempts) <= 2
