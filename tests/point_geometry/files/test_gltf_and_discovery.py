import base64
import json
import tracemalloc
from zipfile import ZipFile

import numpy as np
import pytest
import trimesh
from numpy.lib.format import write_array_header_1_0

from point_geometry import find_shape_files, read_shape
from point_geometry.files.folders import infer_class_labels
from pointlens.utils.errors import PointLensError
from tests.point_geometry.files.writers import POINTS, edit_glb, save_to_bytes

SWEEP = np.c_[POINTS, np.linspace(0, 1, 24)].astype("<f4").tobytes()


def write_gltf(path, uri):
    """A cloud whose buffer is `SWEEP`."""
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "mode": 0}]}],
        "accessors": [{"bufferView": 0, "componentType": 5126, "count": 24, "type": "VEC3"}],
        "bufferViews": [{"buffer": 0, "byteLength": len(SWEEP), "byteStride": 16}],
        "buffers": [{"uri": uri, "byteLength": len(SWEEP)}],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize(
    "uri", ["my%20scan.bin", f"data:;base64,{base64.b64encode(SWEEP).decode()}"]
)
def test_gltf_buffer_sources(tmp_path, uri):
    (tmp_path / "my scan.bin").write_bytes(SWEEP)
    shape = read_shape(write_gltf(tmp_path / "a.gltf", uri))
    np.testing.assert_array_equal(shape.vertices, POINTS)
    assert shape.up == "y" and shape.faces is None


@pytest.mark.parametrize("uri", ["../a.bin", "%2E%2E/a.bin", "{}/a.bin", "file://{}/a.bin", "link"])
def test_gltf_buffer_outside_directory(tmp_path, uri):
    (tmp_path / "a.bin").write_bytes(SWEEP)
    path = write_gltf(tmp_path / "scene" / "a.gltf", uri.format(tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "a.bin")
    with pytest.raises(PointLensError, match="outside its directory"):
        read_shape(path)


def test_gltf_buffer_missing_or_truncated(tmp_path):
    path = write_gltf(tmp_path / "a.gltf", "a.bin")
    with pytest.raises(PointLensError, match=r"'a\.bin' is missing"):
        read_shape(path)
    (tmp_path / "a.bin").write_bytes(SWEEP[:-16])
    with pytest.raises(PointLensError, match="buffers is truncated"):
        read_shape(path)


def test_skipped_files_warning(tmp_path, caplog):
    scene = write_gltf(tmp_path / "a.gltf", "buffer.bin")
    weights = np.random.default_rng(0).normal(size=960).astype("<f4").tobytes()
    files = {"buffer.bin": SWEEP, "scan.BIN": SWEEP, "weights.bin": weights}
    for name, content in (files | {"b.fbx": b"", "LICENSE": b"", ".hidden": b""}).items():
        (tmp_path / name).write_bytes(content)
    assert find_shape_files([tmp_path, tmp_path]) == [scene, tmp_path / "scan.BIN"]
    (record,) = caplog.records
    assert record.levelname == "WARNING"
    assert record.message.endswith(": 2 .bin, 1 with no extension, 1 .fbx.")


def test_no_skipped_files(tmp_path, caplog):
    (tmp_path / "a.ply").touch()
    assert find_shape_files([tmp_path]) and not caplog.records


def test_infer_class_labels(tmp_path):
    expected = {
        "car/a.ply": 0,
        "car/train/a.ply": 0,
        "test/train/a.ply": 1,
        "Flower Pot/a.ply": 2,
        "car/scans/a.ply": None,
    }
    paths = [tmp_path / name for name in expected]
    assert infer_class_labels(paths, ["car", "train", "flower_pot"]) == list(expected.values())


def share_accessor(document):
    document["meshes"][0]["primitives"] *= 20_000


def repeat_nodes(document):
    document["meshes"][0]["primitives"] *= 200
    document["nodes"] = [{"mesh": 0}] * 200
    document["scenes"] = [{"nodes": list(range(200))}]


def remove_index_data(count):
    def edit(document):
        number = document["meshes"][0]["primitives"][0]["indices"]
        document["accessors"][number] = {"count": count, "type": "SCALAR", "componentType": 5125}

    return edit


def encode_npz_headers(keys):
    """Arrays of 10,000 x 10,000 without their data, which a reader must not get as far as."""

    def save(file):
        with ZipFile(file, "w") as archive:
            for key in keys:
                with archive.open(f"{key}.npy", "w") as member:
                    header = {"descr": "<f8", "fortran_order": False, "shape": (10_000, 10_000)}
                    write_array_header_1_0(member, header)

    return save_to_bytes(save)


BALL = trimesh.creation.icosphere(4)
OVERSIZED = {
    "primitives.glb": (edit_glb(share_accessor, BALL), "51,240,000 points are over the limit"),
    "nodes.glb": (edit_glb(repeat_nodes, BALL), "points are over the limit"),
    "indices.glb": (edit_glb(remove_index_data(3 * 10**9)), "faces are over the limit"),
    "zeros.glb": (edit_glb(remove_index_data(12 * 10**7)), "holds no data"),
    "axes.npz": (encode_npz_headers("xyz"), "100,000,000 points are over the limit"),
    "points.npz": (encode_npz_headers(["points"]), r"shape is \(10000, 10000\)"),
}


@pytest.fixture
def peak_megabytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()


@pytest.mark.parametrize("name", OVERSIZED)
def test_declared_size_limit(read, name, peak_megabytes):
    content, cause = OVERSIZED[name]
    with pytest.raises(PointLensError, match=cause):
        read(name, content)
    assert peak_megabytes() < 30


def test_unused_accessors_skipped(read, peak_megabytes):
    unused = {"count": 10**8, "type": "VEC3", "componentType": 5126}
    shape = read("a.glb", edit_glb(lambda document: document["accessors"].append(unused)))
    np.testing.assert_array_equal(shape.vertices, POINTS)
    assert peak_megabytes() < 30
