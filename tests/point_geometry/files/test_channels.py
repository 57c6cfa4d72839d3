import json

import numpy as np
import pypcd4
import pytest
import trimesh

from point_geometry import read_shape
from point_geometry.files.channels import from_columns, get_channel_width
from pointlens.utils.errors import PointLensError
from tests.point_geometry.files.writers import (
    CARTESIAN,
    FACES,
    MESH,
    POINTS,
    POSE,
    edit_glb,
    encode_custom_pcd,
    encode_las,
    encode_npy,
    encode_npz,
    format_rows,
    save_to_bytes,
    write_e57,
)

RNG = np.random.default_rng(1)
NORMALS = trimesh.unitize(RNG.normal(size=(24, 3)))
RGB = RNG.integers(0, 256, (24, 3))
PACKED = (RGB @ [2**16, 2**8, 1]).astype("<u4")
INTENSITY, PARTS = RNG.integers(0, 4000, 24), RNG.integers(0, 5, 24)
EXPECTED = {"normal": NORMALS, "colour": RGB / 255, "intensity": INTENSITY, "part": PARTS}
EXPECTED["GPS_time"] = INTENSITY / 8
ALL = tuple(EXPECTED)
TABLE = np.c_[POINTS, NORMALS, RGB, INTENSITY, PARTS, INTENSITY / 8]
NAMES = "x y z nx ny nz red green blue Intensity label gps_time"
TYPES = ["float"] * 6 + ["uchar"] * 3 + ["ushort", "int", "double"]
RECORDS = np.rec.fromarrays(
    TABLE.T, names=NAMES.split(), formats="<f4,<f4,<f4,<f4,<f4,<f4,u1,u1,u1,<u2,<i4,<f8"
)


def encode_ply(encoding, polygons=()):
    header = f"ply\nformat {encoding} 1.0\nelement vertex 24\n"
    header += format_rows(
        zip(TYPES, NAMES.replace("Int", "scalar_Int").split(), strict=True), "property "
    )
    header += (
        f"element face {len(polygons)}\nproperty list uchar uchar vertex_indices\nend_header\n"
    )
    faces = [[len(polygon), *polygon] for polygon in polygons]
    if encoding == "ascii":
        return (header + format_rows(RECORDS.tolist()) + format_rows(faces)).encode()
    return header.encode() + RECORDS.tobytes() + b"".join(map(bytes, faces))


def encode_pcd(encoding, rgb):
    names = ["x", "y", "z", "normal_x", "normal_y", "normal_z", "rgb", "intensity", "label"]
    columns = [*TABLE[:, :6].T.astype("f4"), rgb, INTENSITY, PARTS]
    if encoding == "ascii":  # pypcd4 would round a packed float to 0
        kinds = " ".join(column.dtype.kind for column in columns)
        header = f"FIELDS {' '.join(names)}\nTYPE {kinds}"
        return encode_custom_pcd(header, np.rec.fromarrays(columns), encoding)
    cloud = pypcd4.PointCloud.from_points(columns, names, [column.dtype for column in columns])
    return save_to_bytes(lambda file: cloud.save(file, pypcd4.Encoding(encoding)))


def encode_text(header, table=TABLE, delimiter=" "):
    return (header + format_rows(table).replace(" ", delimiter)).encode()


def make_las_colours(scale):
    return dict(zip(["red", "green", "blue"], (RGB * scale).T, strict=True))


def encode_splat():
    header = "ply\nformat binary_little_endian 1.0\nelement vertex 24\n"
    header += format_rows(
        [[name] for name in ["x", "y", "z", "f_dc_0", "f_dc_1", "f_dc_2"]], "property float "
    )
    rows = np.c_[POINTS, (RGB / 255 - 0.5) / 0.28209479]
    return (header + "end_header\n").encode() + rows.astype("<f4").tobytes()


SWEEP_WITH_TIME = np.c_[POINTS, INTENSITY, PARTS, np.zeros(24)].astype("<f4").tobytes()
BINARY = "binary_little_endian"
BOTH = ("normal", "colour")
OBJ = format_rows(np.c_[POINTS, RGB / 255], "v ")
MESH_WITH_NORMALS = trimesh.Trimesh(POINTS, FACES, vertex_normals=NORMALS, process=False)
FILES = {
    "text.ply": (encode_ply("ascii", FACES), ALL),
    "cloud.ply": (encode_ply(BINARY), ALL),
    "triangles.ply": (encode_ply(BINARY, FACES), ALL),
    "mixed.ply": (encode_ply(BINARY, [[0, 1, 2], [3, 4, 5, 6]]), ALL),
    "float.pcd": (encode_pcd("ascii", PACKED.view("f4")), ALL[:4]),
    "whole_float.pcd": (encode_pcd("ascii", (PACKED | 0x4B000000).view("f4")), ALL[:4]),
    "integer.pcd": (encode_pcd("ascii", PACKED | 0xFF000000), ALL[:4]),
    "binary.pcd": (encode_pcd("binary", (PACKED | 0xFF000000).view("f4")), ALL[:4]),
    "compressed.pcd": (encode_pcd("binary_compressed", PACKED), ALL[:4]),
    "16_bits.laz": (
        encode_las(True, intensity=INTENSITY, **make_las_colours(257)),
        ("intensity", "colour"),
    ),
    "8_bits.las": (encode_las(False, **make_las_colours(1)), ("colour",)),
    "kitti.bin": (np.c_[POINTS, INTENSITY].astype("<f4").tobytes(), ("intensity",)),
    "room.bin": (np.c_[POINTS, RGB].astype("<f4").tobytes(), ("colour",)),
    "header.txt": (encode_text(NAMES + "\n") + b"# read line by line\n", ALL[::-1]),
    "commas.csv": (
        encode_text(NAMES.replace(" ", ";") + "\n", delimiter=";").replace(b".", b","),
        ALL,
    ),
    "packed.csv": (encode_text("x,y,z,rgb\n", np.c_[POINTS, PACKED], ","), ("colour",)),
    "cloudcompare.asc": (
        encode_text("//X Y Z R G B Volume density Nx Ny Nz\n", np.c_[POINTS, RGB, PARTS, NORMALS]),
        BOTH,
    ),
    "unnamed.txt": (encode_text("", delimiter=","), ALL),
    "unnamed.npy": (
        encode_npy(np.c_[POINTS, PARTS, RGB / 255, NORMALS].T),
        ("part", "colour", "normal"),
    ),
    "records.npy": (encode_npy(RECORDS), ALL),
    "keys.npz": (
        encode_npz(points=POINTS, normals=3 * NORMALS.T, colors=np.c_[RGB, PARTS], Labels=PARTS),
        (*BOTH, "part"),
    ),
    "both.npz": (
        encode_npz(points=np.c_[POINTS, NORMALS], part=PARTS[:, None]),
        ("part", "normal"),
    ),
    "a.off": (encode_text("CNOFF\n24 0 0\n", np.c_[POINTS, NORMALS, RGB, PARTS]), BOTH),
    "cloud.obj": ((OBJ + format_rows(NORMALS, "vn ")).encode(), BOTH),
    "mesh.obj": (
        (
            OBJ
            + format_rows(NORMALS[::-1], "vn ")
            + format_rows(np.reshape([f"{i}//{-i}" for i in range(1, 25)], (8, 3)), "f ")
        ).encode(),
        BOTH,
    ),
    "mesh.glb": (MESH_WITH_NORMALS.export(file_type="glb", include_normals=True), ("normal",)),
    "splat.ply": (encode_splat(), ("colour",)),
    "time.bin": (SWEEP_WITH_TIME, ("intensity",)),
    "nuscenes.pcd.bin": (np.c_[POINTS, INTENSITY, PARTS].astype("<f4").tobytes(), ("intensity",)),
}


def assert_channels(channels, names):
    assert tuple(channels) == names
    for name, values in channels.items():
        assert values.dtype == (np.int64 if name == "part" else np.float32)
        assert values.shape == (24, get_channel_width(name))
        np.testing.assert_allclose(values, EXPECTED[name].reshape(24, -1), atol=1e-6)


@pytest.mark.parametrize("name", FILES)
def test_read_requested_channels(read, name):
    content, names = FILES[name]
    shape = read(name, content, names)
    np.testing.assert_allclose(shape.vertices, POINTS, atol=1e-9)
    assert_channels(shape.channels, names)
    assert not read(name, content).channels


def test_e57_channels(tmp_path):
    fields = CARTESIAN | {"intensity": INTENSITY}
    fields |= dict(zip(["colorRed", "colorGreen", "colorBlue"], 16 * RGB.T, strict=True))
    fields |= {f"nor:normal{axis}": n for axis, n in zip("XYZ", NORMALS.T, strict=True)}
    path = write_e57(tmp_path / "a.e57", (fields, POSE))
    normal, colour, intensity = read_shape(path, ALL[:3]).channels.values()
    np.testing.assert_allclose(normal, NORMALS[:, [1, 0, 2]] * [-1, 1, 1], atol=1e-6)
    np.testing.assert_allclose(colour, 16 * RGB / 4095, atol=1e-6)
    np.testing.assert_array_equal(intensity[:, 0], INTENSITY)


def test_e57_invalid_colour_and_intensity(tmp_path):
    fields = CARTESIAN | dict(zip(["colorRed", "colorGreen", "colorBlue"], RGB.T, strict=True))
    fields |= {"isColorInvalid": np.arange(24) == 3, "isIntensityInvalid": np.arange(24) == 5}
    path = write_e57(tmp_path / "a.e57", (fields | {"intensity": INTENSITY}, None))
    for channels, missing in ([], []), (["colour"], [3]), (["intensity"], [5]):
        assert np.flatnonzero(~read_shape(path, channels).valid).tolist() == missing


BALL = trimesh.creation.icosphere(3)


@pytest.mark.parametrize("kind", ["off", "ply", "obj", "stl", "npz"])
def test_computed_normals(read, kind):
    if kind == "npz":
        content = encode_npz(vertices=BALL.vertices, faces=BALL.faces)
    else:
        content = BALL.copy().export(file_type=kind)
    shape = read(f"a.{kind}", content.encode() if isinstance(content, str) else content, ["normal"])
    np.testing.assert_allclose(shape.channels["normal"], shape.vertices, atol=0.1)


def test_obj_normals_after_faces(read):
    content = OBJ + "f 1//3 2//2 3//1\n" + format_rows(NORMALS, "vn ")
    normals = read("late.obj", content.encode(), ["normal"]).channels["normal"]
    np.testing.assert_allclose(normals[:3], NORMALS[2::-1], atol=1e-6)


def test_double_sided_normals(read):
    content = encode_npz(vertices=POINTS * [1, 0, 1], faces=np.r_[FACES, FACES[:, ::-1]])
    shape = read("sheet.npz", content, ["normal"])
    np.testing.assert_allclose(np.abs(shape.channels["normal"][FACES.ravel(), 1]), 1)
    assert shape.missing == 0


@pytest.mark.parametrize("stored", [False, True])
def test_gltf_normal_transform(read, stored):
    def position(document):
        document["scenes"] = [{"nodes": [0]}]
        document["nodes"] = [{"mesh": 0, "scale": [-3, 1, 1], "rotation": POSE[0]}]
        assert ("NORMAL" in json.dumps(document)) == stored

    shape = read("a.glb", edit_glb(position, BALL, include_normals=stored), ["normal"])
    outwards = trimesh.unitize(shape.vertices / [1, 9, 1])
    np.testing.assert_allclose(shape.channels["normal"], outwards, atol=0.05)


def test_missing_channel_value(read):
    normals = np.r_[[[np.nan] * 3, [0, 0, 0]], NORMALS[2:]]
    content = encode_npz(points=POINTS, normals=normals)
    shape = read("a.npz", content, ["normal"])
    assert np.flatnonzero(~shape.valid).tolist() == [0, 1]
    assert np.isfinite(shape.channels["normal"]).all()
    assert read("a.npz", content).missing == 0


INVALID = {
    "a.las": (encode_las(False), "normal", "no normal. .* has intensity, return_number"),
    "a.ply": (encode_ply("ascii"), "curvature", "no curvature. .* has nx, ny, nz, red"),
    "a.npy": (encode_npy(POINTS), "colour", "no colour. .* has nothing"),
    "a.glb": (MESH.export(file_type="glb", include_normals=True), "colour", "no colour. .* normal"),
    "a.bin": (FILES["kitti.bin"][0], "colour", "no colour. .* has intensity"),
    "time.bin": (SWEEP_WITH_TIME, "colour", "no colour. .* has intensity"),
    "black.las": (encode_las(False), "colour", "colour is empty"),
    "dark.las": (encode_las(False), "intensity", "intensity is empty"),
    "named.txt": (
        encode_text("x y z a b c\n", TABLE[:, :6]),
        "normal",
        "no normal. .* has a, b, c",
    ),
    "twice.txt": (encode_text("x y z t T\n", TABLE[:, :5]), "t", "names t twice"),
    "unnamed.txt": (encode_text(""), "normal", "9 unnamed columns .* exactly 3"),
    "class.npz": (encode_npz(points=POINTS, label=3), "part", "not one row for each"),
    "wide.npz": (encode_npz(points=POINTS, speed=POINTS), "speed", "3 columns, not 1"),
    "zeros.npz": (encode_npz(points=POINTS, normals=0 * POINTS), "normal", "normal is empty"),
}


@pytest.mark.parametrize("name", INVALID)
def test_missing_channel_error(read, name):
    content, channel, cause = INVALID[name]
    with pytest.raises(PointLensError, match=f"{name}: .*{cause}"):
        read(name, content, [channel])


@pytest.mark.parametrize(
    "colours", [RGB / 255, RGB.astype("u1"), RGB * 257.0, RGB + 1e-5 * (RGB < 9)]
)
def test_from_columns_order(colours):
    names = ("colour", "part", "normal")
    assert_channels(from_columns(np.c_[colours, PARTS, 1.01 * NORMALS], names), names)


def test_from_columns_short_normals():
    assert_channels(from_columns(np.r_[NORMALS[:2] / 50, NORMALS[2:]], ["normal"]), ("normal",))


def test_from_columns_padded_batch():
    normals = from_columns(np.stack([NORMALS, 0 * NORMALS]), ["normal"])["normal"]
    np.testing.assert_allclose(normals, [NORMALS, 0 * NORMALS], atol=1e-6)


@pytest.mark.parametrize(
    ("columns", "names", "cause"),
    [
        (NORMALS, ["normal", "part"], r"exactly 4: normal \(3\), part \(1\)"),
        (NORMALS, [], "exactly 0"),
        (RGB / 255, ["normal"], "not of unit length"),
        (NORMALS, ["colour"], "negative"),
        (RGB / 100, ["colour"], "fits none"),
        (RGB * 1000, ["colour"], "fits none"),
        (NORMALS[:, :1], ["part"], "fractions"),
        (NORMALS, "rgb", "list of different names"),
    ],
)
def test_from_columns_invalid(columns, names, cause):
    with pytest.raises(PointLensError, match=cause):
        from_columns(columns, names)


def test_real_channels(shared):
    requested = {
        "normals/*/*": ["normal"],
        "parts/*/*": ["normal", "part"],
        "scenes/kitti*": ["intensity"],
        "scenes/scannet*": ["colour"],
        "files/modelnet40_normal_resampled/*/*": ["normal"],
        "files/more/Coloured*": ["colour"],
        "files/more/*.gltf": ["normal"],
        "files/clouds/milk.pcd": ["colour"],
        "files/meshes/*": ["normal"],
    }
    for pattern, names in requested.items():
        paths = list((shared / "data").glob(pattern))
        assert paths
        for path in paths:
            shape = read_shape(path, names)
            assert shape.valid.mean() > 0.99  # ShapeNetPart has a few normals of no length
            if "normal" in names:
                lengths = np.linalg.norm(shape.channels["normal"][shape.valid], axis=1)
                np.testing.assert_allclose(lengths, 1, atol=1e-5)
            if "colour" in names:
                assert 0.5 < shape.channels["colour"].max() <= 1
