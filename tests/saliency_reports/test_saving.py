import errno
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from explainers.results import Explanation
from pointlens import PointLensError
from saliency_reports import ResultFolder, save
from tests.saliency_reports.synthetic import CLASSES, make_explained_shape

pytestmark = pytest.mark.usefixtures("reports")


def make_result(names, seed=0):
    shapes = [make_explained_shape(name, gaps={"rank": 0.5}, seed=seed) for name in names]
    return Explanation(shapes, CLASSES)


def read_files(directory):
    return {p.relative_to(directory): p.read_bytes() for p in directory.rglob("*") if p.is_file()}


def test_overwrite(tmp_path):
    for path in tmp_path / "reused", tmp_path / "fresh":
        save(make_result("ab") if path.name == "reused" else make_result("bc", 1), path)
        (path / "heatmaps/notes.png").write_text("the user's")
    with pytest.raises(PointLensError, match="other settings"):
        save(make_result("bc", 1), tmp_path / "reused")
    save(make_result("bc", 1), tmp_path / "reused", overwrite=True)
    assert read_files(tmp_path / "reused") == read_files(tmp_path / "fresh")
    assert ResultFolder.open(tmp_path / "reused").load("c").name == "c"


def test_failed_overwrite(tmp_path, monkeypatch):
    """Fail each rename in turn: those of the new files, of the backup, and of the commit."""
    monkeypatch.setattr("saliency_reports.reporting.write_pictures", lambda *_: None)
    save(make_result("a"), tmp_path)
    before, rename = read_files(tmp_path), Path.replace

    def fail_once(source, destination):
        if next(calls) == failing_call:
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(source, destination)

    monkeypatch.setattr(Path, "replace", fail_once)
    for failing_call in count():  # noqa: B007 (read by fail_once)
        calls = count()
        with suppress(OSError):
            save(make_result("b"), tmp_path, overwrite=True)
            break
        assert read_files(tmp_path) == before
    assert failing_call > 15 and ResultFolder.open(tmp_path).load("b")
