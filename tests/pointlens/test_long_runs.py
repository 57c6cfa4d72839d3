import errno
import os

import pytest

from pointlens.utils.atomic import write_atomically
from tests.commands import run_explain
from tests.stress import list_files, run_stress_test


def test_resume_after_kill(tmp_path):
    run_stress_test(tmp_path, kills=1, fit_kills=1)


def test_failed_write_is_atomic(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(ZeroDivisionError), write_atomically(tmp_path / "a") as file:
        file.write(bytes(1 // 0))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_full_disk(checkpoint, tmp_path, monkeypatch):
    arguments = "--ckpt", checkpoint, "--methods", "random", "--out", tmp_path
    run_explain(*arguments, "--limit=1")
    before = {name: path.read_bytes() for name, path in list_files(tmp_path).items()}

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(SystemExit, match=r"Cannot write .*: No space left on device"):
        run_explain(*arguments, "--limit=2")
    assert {name: path.read_bytes() for name, path in list_files(tmp_path).items()} == before
