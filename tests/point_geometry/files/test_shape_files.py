import os
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from point_geometry import MAX_POINTS, find_shape_files, limits, read_shape, sample_shape
from pointlens.utils.errors import PointLensError
from tests.point_geometry.files.writers import (
    FACES,
    MESH,
    POINTS,
    SURVEY,
    edit_glb,
    encode_corrupt_laz,
    encode_las,
    encode_npy,
    encode_npz,
    encode_off,
    encode_pcd,
    encode_ply,
    format_rows,
)

MESHES = {
    "a.off": encode_off(),
    "fused.OFF": encode_off("OFF24 3 0\n").replace(b"\n", b"\r\n"),
    "comments.off": encode_off("# OFF by hand\nOFF\n\n# counts\n24 3 0 # of each\n"),
    "text.ply": encode_ply(polygons=FACES),
    "little.ply": encode_ply("binary_little_endian", polygons=FACES),
    "big.ply": encode_ply("binary_big_endian", polygons=FACES),
    "a.Obj": (format_rows(POINTS, "v ") + format_rows(FACES + 1, "f ")).encode(),
    "a.glb": MESH.export(file_type="glb"),
    "mesh.npz": encode_npz(vertices=POINTS, faces=FACES),
}
CLOUDS = {
    "cloud.ply": encode_ply(),
    "binary_cloud.ply": encode_ply("binary_little_endian"),
    "big_cloud.ply": encode_ply("binary_big_endian").replace(b"gone", b"H\xf6he") + b"\n",
    "pcl.ply": encode_ply("binary_little_endian").replace(
        b"property list uchar int vertex_indices\n", b""
    ),
    "cloud.obj": format_rows(POINTS, "v ").encode(),
    "cloud.off": encode_off("OFF\n24 0 0\n", []),
    "text.pcd": encode_pcd("ascii"),
    "binary.pcd": encode_pcd("binary"),
    "compressed.pcd": encode_pcd("binary_compressed"),
    "a.las": encode_las(False),
    "a.LAZ": encode_las(True),
    "a.pts": ("24\n" + format_rows(POINTS)).encode(),
    "a.asc": ("//X Y Z\n24\n" + format_rows(POINTS)).encode(),
    "upper.ply": encode_ply("binary_big_endian").replace(b"float x", b"float X"),
    "organised.npy": encode_npy(POINTS.reshape(4, 6, 3)),
    "a.npy": encode_npy(POINTS),
    "normals.npy": encode_npy(np.c_[POINTS, -POINTS].astype(np.float32)),
    "channels_first.npy": encode_npy(POINTS.T[None]),
    "records.npy": encode_npy(np.rec.fromarrays(POINTS.T[::-1], names="z,y,x")),
    "result.npz": encode_npz(saliency=POINTS[:, 0], points=POINTS),
    "lone.npz": encode_npz(scan=POINTS),
    "axes.npz": encode_npz(z=POINTS[:, 2], y=POINTS[:, 1], x=POINTS[:, 0]),
}
STLS = {
    "binary.stl": MESH.export(file_type="stl"),
    "solid.stl": b"solid" + MESH.export(file_type="stl")[5:],
    "padded.stl": MESH.export(file_type="stl") + b"\0\1",
    "text.stl": MESH.export(file_type="stl_ascii").encode(),
    "no_normals.stl": MESH.export(file_type="stl_ascii")
    .replace("normal", "normal 1.#QNAN")
    .encode(),
}
FILES = MESHES | CLOUDS | STLS
UP = {".off": "z", ".stl": "z", ".las": "z", ".laz": "z", ".obj": "y", ".glb": "y"}


@pytest.mark.parametrize("name", FILES)
def test_vertex_order_and_coordinates(read, name, caplog):
    shape = read(name, FILES[name])
    assert shape.vertices.dtype == np.float64
    assert shape.up == UP.get(Path(name).suffix.lower())
    expected = POINTS[FACES.ravel()] if name in STLS else POINTS
    np.testing.assert_allclose(shape.vertices, expected, rtol=0, atol=1e-12)
    if name in CLOUDS:
        assert shape.faces is None
    else:
        np.testing.assert_array_equal(shape.vertices[shape.faces], POINTS[FACES])
    assert not caplog.records


def test_survey_precision(read):
    text_pcd = encode_pcd("ascii").partition(b"ascii\n")[0] + b"ascii\n"
    text_pcd += format_rows(np.c_[SURVEY, np.zeros(24)]).encode()
    files = {
        "s.ply": encode_ply(points=SURVEY),
        "s.laz": encode_las(True, SURVEY),
        "s.pcd": text_pcd,
    }
    for name, content in files.items():
        np.testing.assert_allclose(read(name, content).vertices, SURVEY, rtol=0, atol=1e-6)


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_nan_rows_preserved(read, encoding):
    points = np.insert(POINTS, [0, 5], np.nan, axis=0)
    shape = read("organised.pcd", encode_pcd(encoding, points))
    np.testing.assert_array_equal(shape.vertices, points)
    assert shape.missing == 2


def test_obj_objects_and_relative_indices(read, caplog):
    text = (
        "mtllib gone.mtl\nvt 0 0\nvt 1 1\nvn 0 0 1\no first\nusemtl red\n"
        + format_rows(POINTS[:4], "v\t")
        + "f -4/1/1 -3/2/1 -1/1/1\nf 1/2 2/1 \\\n 3/2\no second\nusemtl blue\n"
        + format_rows(np.c_[POINTS[4:], np.ones((20, 3))], " v ")
        + "f -1//1 -2//1 1//1 # across objects\n"
    )
    shape = read("objects.obj", text.encode())
    np.testing.assert_array_equal(shape.vertices, POINTS)
    assert shape.faces.tolist() == [[0, 1, 3], [0, 1, 2], [23, 22, 0]]
    assert not caplog.records


def test_stl_padding(read):
    assert len(read("block.stl", STLS["binary.stl"].ljust(512, b"\0")).faces) == 3


def test_stl_multiple_solids(read):
    shape = read("two.stl", STLS["text.stl"] + b"\n" + STLS["text.stl"].upper())
    assert shape.faces.ravel().tolist() == list(range(18))


def test_glb_nested_transforms(read):
    def nest(document):
        document["scenes"] = [{"nodes": [0, 2]}]
        document["nodes"] = [
            {"scale": [2, 2, 2], "children": [1]},
            {"mesh": 0, "translation": [1, 0, 0]},
            {"mesh": 0, "rotation": [0, 0, 1, 0]},
        ]

    shape = read("scene.glb", edit_glb(nest))
    expected = np.r_[2 * POINTS + [2, 0, 0], POINTS * [-1, -1, 1]]
    np.testing.assert_allclose(shape.vertices, expected, atol=1e-12)
    np.testing.assert_array_equal(shape.faces, np.r_[FACES, FACES + 24])


def test_glb_external_buffer(tmp_path):
    (tmp_path / "beside.bin").write_bytes(bytes(1000))
    content = edit_glb(lambda document: document["buffers"][0].update(uri="beside.bin"))
    (tmp_path / "a.glb").write_bytes(content)
    with pytest.raises(PointLensError, match="another file"):
        read_shape(tmp_path / "a.glb")


def test_pickle_rejected(read, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    trap = np.array([Trap()])
    for name, content in ("t.npy", encode_npy(trap)), ("t.npz", encode_npz(points=trap)):
        with pytest.raises(PointLensError, match="pickled"):
            read(name, content)
    with pytest.raises(PointLensError, match="not NPY"):
        read("t.npy", pickle.dumps(Trap()))
    assert not (tmp_path / "ran").exists()


HUGE = MAX_POINTS + 1
OVER = "over the limit of 25,000,000"
INVALID = {
    "empty.ply": (b"", "empty"),
    "no_points.obj": (b"# nothing\n", "empty"),
    "pointer.glb": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
    "model.fbx": (b"data", "format is not known"),
    "page.ply": (b"<!DOCTYPE html>", "Expected a PLY header"),
    "five.ply": (encode_ply(points=POINTS[:5]), "only 5 valid points"),
    "same.npy": (encode_npy(np.ones((30, 3))), "all points are the same"),
    "line.npy": (encode_npy(np.outer(range(30), [0.1, 0.2, 0.3]).astype("f4")), "one line"),
    "nan.npy": (encode_npy(np.full((30, 3), np.nan)), "Every point is NaN"),
    "marker.npy": (encode_npy(np.r_[POINTS, [[3.4e38] * 3]]), "Mark missing points as NaN"),
    "batch.npy": (encode_npy(np.stack([POINTS, POINTS])), "one cloud a file"),
    "two.npz": (encode_npz(before=POINTS, after=POINTS), "which array .*before, after"),
    "slivers.off": (encode_off(polygons=[[0, 0, 1]] * 3), "no area"),
    "stray.ply": (encode_ply(polygons=[[0, 1, 24]]), "refers to a vertex"),
    "zero_based.obj": (CLOUDS["cloud.obj"] + b"f 0 1 2\n", "refers to a vertex"),
    "long.stl": (STLS["binary.stl"] + STLS["binary.stl"][-50:], "header is wrong"),
    "heights.asc": (("ncols 3\nnrows 24\n" + format_rows(POINTS)).encode(), "ESRI grid"),
    "cut_face.off": (encode_off()[:-3], "truncated"),
    "no_faces.off": (encode_off(polygons=[]), "truncated"),
    "no_faces.ply": (MESHES["little.ply"][: -13 * 3], "truncated"),
    "long_binary.ply": (encode_ply("binary_little_endian", count=20), "more data follows"),
    "long.ply": (encode_ply(count=20), "more rows follow"),
    "draco.glb": (
        edit_glb(lambda document: document.update(extensionsUsed=["KHR_draco_mesh_compression"])),
        "draco",
    ),
    "cut_face.obj": (MESHES["a.Obj"][:-3], "truncated"),
    "records.las": (
        encode_las(False)[:100] + b"\xff" * 4 + encode_las(False)[104:],
        "header is damaged",
    ),
    "chunks.laz": (encode_corrupt_laz(), "table of chunks"),
    "huge.ply": (encode_ply("binary_little_endian", count=HUGE), OVER),
    "huge.off": (encode_off(f"OFF\n{HUGE} 3 0\n"), OVER),
    "huge.pcd": (encode_pcd("binary").replace(b" 24\n", b" %d\n" % HUGE), OVER),
    "huge.las": (encode_las(False)[:107] + struct.pack("<I", HUGE) + encode_las(False)[111:], OVER),
    "huge.npy": (encode_npy(POINTS).replace(b"(24, 3), }      ", b"(%d, 3), }" % HUGE), OVER),
    "huge.glb": (edit_glb(lambda doc: [a.update(count=HUGE) for a in doc["accessors"]]), OVER),
}


@pytest.mark.parametrize("name", INVALID)
def test_invalid_files(read, name):
    content, cause = INVALID[name]
    with pytest.raises(PointLensError, match=f"{name}: .*{cause}"):
        read(name, content)


@pytest.mark.parametrize("name", [name for name in FILES if not name.lower().endswith("obj")])
def test_truncated_files(read, name):
    for fraction in 0.6, 0.9:
        with pytest.raises(PointLensError, match=f"{name}: .*truncated"):
            read(name, FILES[name][: int(fraction * len(FILES[name]))])


def test_file_size_limit(tmp_path):
    path = tmp_path / "huge.xyz"
    path.touch()
    os.truncate(path, limits.MAX_FILE_BYTES + 1)
    with pytest.raises(PointLensError, match="over the limit of 4 GiB"):
        read_shape(path)


@pytest.mark.parametrize(
    ("name", "row"), [("a.xyz", b"not parsed\n"), ("a.obj", b"v not parsed\n")]
)
def test_text_row_limit(read, monkeypatch, name, row):
    monkeypatch.setattr(limits, "MAX_POINTS", 100)
    with pytest.raises(PointLensError, match="over the limit of 100 points"):
        read(name, row * 5000)


@pytest.mark.parametrize("name", FILES)
@settings(max_examples=15)
@given(position=st.floats(0, 1), removed=st.integers(0, 8), inserted=st.binary(max_size=4))
def test_corrupted_files_property(read, name, position, removed, inserted):
    content = FILES[name]
    cut = int(position * len(content))
    try:
        shape = read(name, content[:cut] + inserted + content[cut + removed :])
    except PointLensError as error:
        assert name in str(error)
        return
    try:
        assert np.isfinite(sample_shape(shape, 64, up=None, model_up=None).points).all()
    except PointLensError as error:  # one huge, thin face can receive all sampled points
        assert shape.faces is not None and "stray point" in str(error)


def test_find_shape_files_order(tmp_path):
    for name in "b.PLY", "a/z.off", "a/notes.md", "a/._z.off", ".cache/c.off", "c.xyz":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    found = find_shape_files([tmp_path / "c.xyz", str(tmp_path), tmp_path / "a/../b.PLY"])
    assert found == [tmp_path / name for name in ("c.xyz", "a/z.off", "b.PLY")]


def test_empty_directory_and_missing_file(tmp_path):
    with pytest.raises(PointLensError, match="no shape files"):
        find_shape_files([tmp_path])
    (missing,) = find_shape_files([tmp_path / "gone.ply"])
    with pytest.raises(PointLensError, match=r"gone\.ply: No such file"):
        read_shape(missing)


def test_lazy_imports(tmp_path):
    (tmp_path / "a.pts").write_bytes(CLOUDS["a.pts"])
    script = (
        "import sys; from point_geometry import read_shape, sample_shape\n"
        "sample_shape(read_shape(sys.argv[1]), 64, up=None, model_up=None)\n"
        "print(*{'torch', 'numba', 'scipy', 'trimesh', 'laspy', 'pypcd4'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.pts"], text=True)
    assert not output.strip()


def test_real_files(shared, caplog):
    root = shared / "data" / "files"
    lists = set(root.glob("*/modelnet40_*.txt"))
    refused = {
        "points_ascii.ply": "only 5 valid",
        "degrees.las": "are degrees",
        "old_compressor.laz": "LASzip 1",
    }
    coarse, paths = {}, set(find_shape_files([root])) - lists
    caplog.clear()
    for path in paths:
        if path.name in refused:
            with pytest.raises(PointLensError, match=refused[path.name]):
                read_shape(path)
            continue
        shape = read_shape(path)
        sampled = sample_shape(shape, 1024, up=shape.up, model_up="y")
        assert np.isfinite(sampled.to_vertices(sampled.points[:, 0])).all()
        coarse[path.name] = sampled.coarse
    assert coarse["cube.OBJ"] and coarse["airplane_0003.off"] and not coarse["bunny.ply"]
    assert not caplog.records
