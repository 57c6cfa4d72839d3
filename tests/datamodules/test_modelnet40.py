import hashlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from datamodules import ModelNet40, download, modelnet40
from point_geometry import normalise
from pointlens.utils.errors import PointLensError

TEST_NAMES = ("airplane_test00", "chair_test01", "airplane_test02", "chair_test03")


@pytest.fixture(autouse=True)
def no_real_download(monkeypatch, tmp_path):
    monkeypatch.setattr(modelnet40, "URL", "http://")
    monkeypatch.setenv("POINTLENS_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def release(tmp_path, write_hdf5):
    directory = tmp_path / "data" / "modelnet40_ply_hdf5_2048"
    for split, files in ("train", 2), ("test", 1):
        for n in range(files):
            write_hdf5(directory / f"ply_data_{split}{n}.h5", np.uint8([[0], [8], [0], [8]]))
            ids = [f"{c}/{c}_{split}{n}{i}.ply" for i, c in enumerate(["airplane", "chair"] * 2)]
            (directory / f"ply_data_{split}_{n}_id2file.json").write_text(json.dumps(ids))
        lines = [f"data/stale/ply_data_{split}{n}.h5\r\n" for n in range(files)]
        (directory / f"{split}_files.txt").write_text("".join(lines))
    return directory


@pytest.fixture
def archive(release, tmp_path):
    return Path(shutil.make_archive(tmp_path / "archive", "zip", release.parent))


@pytest.fixture
def server(archive, monkeypatch):
    body = archive.read_bytes()
    state = SimpleNamespace(body=body, status=200, requests=0, responsive=threading.Event())
    state.responsive.set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            state.responsive.wait()
            self.send_response(state.status)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(state.body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(modelnet40, "URL", f"http://127.0.0.1:{http.server_port}/data.zip")
        monkeypatch.setattr(modelnet40, "SHA256", hashlib.sha256(body).hexdigest())
        yield state
        state.responsive.set()
        http.shutdown()


def read(root=None, split="test", **options):
    return ModelNet40(root, **{"num_points": 16} | options).split(split)


def test_truncate_then_normalise(release, write_hdf5):
    clouds = write_hdf5(release / "ply_data_test0.h5", [[0], [8], [0], [39]])
    assert np.array_equal(read(release).points, normalise(clouds[:, :16]))
    assert read(release).labels.tolist() == [0, 8, 0, 39]


def test_root_variants(release, archive, tmp_path):
    before = sorted(tmp_path.rglob("*"))
    for root in release, release.parent, archive:
        assert read(root).names == TEST_NAMES
        assert len(read(root, "train", val_fraction=0)) == 8
    assert sorted(tmp_path.rglob("*")) == before  # So a read-only folder works.


def test_missing_split_file(release):
    (release / "ply_data_train1.h5").unlink()
    assert read(release).names == TEST_NAMES
    with pytest.raises(PointLensError, match=r"incomplete.*ply_data_train1\.h5"):
        read(release, "train")


def test_generated_names(release):
    for index in release.glob("*.json"):
        index.unlink()
    assert len(set(read(release, "train", val_fraction=0).names)) == 8


@pytest.mark.parametrize("name", ["ply_data_test0.h5", "ply_data_test_0_id2file.json"])
def test_truncated_file(release, name):
    (release / name).write_bytes((release / name).read_bytes()[:50])
    with pytest.raises(PointLensError, match=name):
        read(release)


def test_invalid_input(release, archive, write_hdf5):
    with pytest.raises(PointLensError, match="Set num_points to 32 or less"):
        read(release, num_points=33)
    write_hdf5(release / "ply_data_test0.h5", [[0], [1], [2], [40]])
    with pytest.raises(PointLensError, match="labels outside 0 to 39"):
        read(release)
    archive.write_bytes(archive.read_bytes()[:-100])
    with pytest.raises(PointLensError, match="not a whole zip"):
        read(archive)


def test_settings_absolute_root(release, archive, rebuild, monkeypatch):
    monkeypatch.chdir(release.parent)
    data = ModelNet40(release.name, num_points=16)
    monkeypatch.chdir(release)
    assert rebuild(data).split("test").names == TEST_NAMES
    assert rebuild(data, root=str(archive)).root == archive


def test_concurrent_download(server):
    with ThreadPoolExecutor(3) as pool:
        assert [shapes.names for shapes in pool.map(read, [None] * 3)] == [TEST_NAMES] * 3
    assert server.requests == 1


def test_download_conditions(server, tmp_path):
    with pytest.raises(PointLensError, match="typo does not exist"):
        read(tmp_path / "typo")
    with pytest.raises(PointLensError, match="No ModelNet40 in"):
        read(tmp_path)
    with pytest.raises(PointLensError, match="No ModelNet40 in"):
        read(download=False)
    assert server.requests == 0
    (tmp_path / "empty").mkdir()
    assert read(tmp_path / "empty").names == TEST_NAMES


@pytest.mark.parametrize("cause", ["SHA256", "IncompleteRead", "404", "timed out"])
def test_failed_download_retry(server, tmp_path, monkeypatch, cause):
    body = server.body
    with monkeypatch.context() as patch:
        server.body = {"SHA256": body[::-1], "IncompleteRead": body[:100]}.get(cause, body)
        server.status = 404 if cause == "404" else 200
        if cause == "timed out":
            patch.setattr(download, "TIMEOUT_SECONDS", 0.1)
            server.responsive.clear()
        with pytest.raises(PointLensError, match=f"Cannot download .*{cause}"):
            read()
    assert {path.suffix for path in (tmp_path / "cache" / "modelnet40").iterdir()} <= {".lock"}
    server.body, server.status = body, 200
    server.responsive.set()
    assert read().names == TEST_NAMES


def test_real_names(shared):
    data = ModelNet40(shared / "data" / "modelnet40_hdf5")
    test = data.split("test")
    assert test.points.shape == (2468, 1024, 3) and len(set(test.names)) == 2468
    assert [name[:-5] for name in test.names] == [data.class_names[c] for c in test.labels]
