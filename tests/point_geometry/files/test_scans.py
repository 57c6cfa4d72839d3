import struct
import sys

import laspy
import numpy as np
import pyproj
import pytest
from laspy.vlrs.known import WktCoordinateSystemVlr
from laspy.vlrs.vlrlist import VLRList

from point_geometry import read_shape
from pointlens.utils.errors import PointLensError
from tests.point_geometry.files.writers import (
    CARTESIAN,
    POINTS,
    POSE,
    SURVEY,
    encode_custom_pcd,
    encode_las,
    encode_npy,
    encode_ply,
    format_rows,
    write_e57,
)

RNG = np.random.default_rng(0)
WIDE = np.c_[POINTS, POINTS[:, :2] + 1].astype("<f4")
PCD_HEADERS = {
    "brackets": ("FIELDS x y z Roughness_(0.01) i\nSIZE 4 4 4 4 4\nTYPE F F F F F", WIDE),
    "count of zero": ("FIELDS x _ y z _\nTYPE F U F F F\nCOUNT 1 0 1 1 2", WIDE),
    "descriptor first": ("FIELDS fpfh x y z\nCOUNT 2 1 1 1", np.roll(WIDE, 2, axis=1)),
    "lower types": ("VERSION .7\nFIELDS x y z\nSIZE 8 8 8\nTYPE f f f", POINTS),
    "upper names": ("FIELDS X Y Z\nSIZE 8 8 8", POINTS),
    "old version": ("VERSION .5\nCOLUMNS x y z", POINTS.astype("<f4")),
}


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
@pytest.mark.parametrize("name", PCD_HEADERS)
def test_pcd_header_variants(read, name, encoding):
    shape = read("a.pcd", encode_custom_pcd(*PCD_HEADERS[name], encoding))
    np.testing.assert_array_equal(shape.vertices, POINTS)


def test_ply_vertex_lists(read):
    lists = b"property list uchar int view\nproperty float y"
    text, binary = (
        encode_ply(encoding).replace(b"property float y", lists).partition(b"end_header\n")[0]
        + b"end_header\n"
        for encoding in ("ascii", "binary_little_endian")
    )
    for i, (x, y, z) in enumerate(POINTS):
        row = [x, i % 3, *range(i % 3), y, z]
        text += format_rows([row]).encode()
        binary += struct.pack(f"<fB{i % 3}iff", *row)
    for content in text, binary:
        np.testing.assert_array_equal(read("a.ply", content).vertices, POINTS)
        with pytest.raises(PointLensError, match="is truncated"):
            read("a.ply", content[:-9])


@pytest.mark.parametrize(("name", "dtype"), [("int32", "<i4"), ("uint32", "<u4"), ("int64", "<i8")])
def test_ply_integer_sizes(read, name, dtype):
    points = (POINTS * 8 + 800).astype(dtype)
    header = encode_ply("binary_little_endian").partition(b"end_header\n")[0] + b"end_header\n"
    content = header.replace(b"float", name.encode()) + points.tobytes()
    np.testing.assert_array_equal(read("a.ply", content).vertices, points)


def test_empty_pixels_missing(read):
    shape = read("depth.xyz", format_rows(np.insert(POINTS, [0, 5, 5], 0, axis=0)).encode())
    assert np.flatnonzero(~shape.valid).tolist() == [0, 6, 7]


@pytest.mark.parametrize("repeats", [1, 3])
def test_origin_point_valid(read, repeats):
    assert read("a.npy", encode_npy(np.repeat(POINTS - POINTS[0], repeats, axis=0))).missing == 0


def test_depth_image_or_batch(read):
    u, v = np.meshgrid(np.linspace(-1, 1, 160), np.linspace(-1, 1, 120))
    image = np.stack([u, v, 2 + u * v + RNG.normal(0, 0.02, u.shape)], axis=-1)
    image[:50, :70] = 0
    shape = read("image.npy", encode_npy(image))
    assert shape.missing == 50 * 70
    np.testing.assert_array_equal(shape.vertices[shape.valid], image[image.any(axis=-1)])
    poses = RNG.normal(size=(200, 3)) + np.linspace(0, 1, 32)[:, None, None]
    for batch in RNG.normal(size=(32, 200, 3)), poses, np.stack([POINTS, -POINTS], axis=1):
        with pytest.raises(PointLensError, match="seems to be a batch"):
            read("batch.npy", encode_npy(batch))


@pytest.mark.parametrize("compress", [False, True])
def test_las_withheld_points(read, compress):
    withheld = np.arange(24) % 5 == 0
    shape = read("a.las", encode_las(compress, withheld=withheld))
    np.testing.assert_array_equal(shape.valid, ~withheld)


@pytest.mark.parametrize(
    "record",
    [
        laspy.VLR(
            "LASF_Projection", 34735, record_data=struct.pack("<8H", 1, 1, 0, 1, 1024, 0, 1, 2)
        ),
        WktCoordinateSystemVlr('COMPD_CS["with heights",GEOGCS["WGS 84"]]'),
    ],
)
def test_las_geographic(read, record):
    with pytest.raises(PointLensError, match="are degrees"):
        read("a.las", encode_las(False, POINTS / 2, [record]))
    assert read("a.las", encode_las(False, SURVEY, [record])).missing == 0


def make_geo_keys(keys):
    values = [value for key, code in keys.items() for value in (key, 0, 1, code)]
    data = struct.pack(f"<{4 + len(values)}H", 1, 1, 0, len(keys), *values)
    return laspy.VLR("LASF_Projection", 34735, record_data=data)


US_FOOT = 1200 / 3937


@pytest.mark.parametrize(
    ("record", "horizontal", "vertical"),
    [
        (make_geo_keys({3076: 9001, 4099: 9003}), 1, US_FOOT),
        (make_geo_keys({3076: 9002}), 0.3048, 0.3048),
        (make_geo_keys({3072: 2263, 4099: 9001}), US_FOOT, 1),
        (make_geo_keys({3072: 32767}), 1, 1),
        (WktCoordinateSystemVlr(pyproj.CRS("EPSG:26918+6360").to_wkt("WKT1_GDAL")), 1, US_FOOT),
    ],
)
def test_las_units(read, record, horizontal, vertical):
    shape = read("a.las", encode_las(False, POINTS, [record]))
    np.testing.assert_allclose(shape.vertices, POINTS * [horizontal, horizontal, vertical])


def test_las_units_in_extended_record(tmp_path):
    data = laspy.create(point_format=6)
    data.x, data.y, data.z = (POINTS * 8).T
    data.evlrs = VLRList([WktCoordinateSystemVlr(pyproj.CRS("EPSG:2263").to_wkt())])
    data.write(tmp_path / "a.las")
    np.testing.assert_allclose(read_shape(tmp_path / "a.las").vertices, POINTS * 8 * US_FOOT)


def test_degrees_heuristic(read):
    position = np.array([-123.07, 44.05, 150])
    with pytest.raises(PointLensError, match="are degrees"):
        read("site.npy", encode_npy(POINTS * [1e-5, 1e-5, 0.2] + position))
    assert read("pole.npy", encode_npy(POINTS * [5e-4, 5e-4, 0.05] + position)).missing == 0


@pytest.mark.parametrize(("chunk_size", "cause"), [(0, "LASzip 1"), (2**32 - 1, "cannot be read")])
def test_laz_panic(read, chunk_size, cause):
    content = bytearray(encode_las(True))
    record = content.index(b"laszip encoded") + 52
    struct.pack_into("<H", content, record, 1)
    struct.pack_into("<I", content, record + 12, chunk_size)
    with pytest.raises(PointLensError, match=cause):
        read("old.laz", content)


def test_e57_poses(tmp_path):
    x, y, z = POINTS.T
    spherical = {
        "sphericalRange": np.linalg.norm(POINTS, axis=1),
        "sphericalAzimuth": np.arctan2(y, x),
        "sphericalElevation": np.arctan2(z, np.hypot(x, y)),
    }
    flagged = CARTESIAN | {"cartesianInvalidState": 2 * (np.arange(24) == 3)}
    shape = read_shape(write_e57(tmp_path / "a.e57", (flagged, None), (spherical, POSE)))
    expected = np.r_[POINTS, np.c_[1 - y, 2 + x, 3 + z]]
    expected[3] = np.nan
    np.testing.assert_allclose(shape.vertices, expected, atol=1e-9)
    assert shape.up == "z"


def test_e57_truncated(tmp_path):
    path = write_e57(tmp_path / "a.e57", (CARTESIAN, None))
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(PointLensError, match="is truncated"):
        read_shape(path)
    assert path.exists()


def test_e57_missing_dependency(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pye57", None)
    with pytest.raises(PointLensError, match="pip install pye57"):
        read("a.e57", b"ASTM-E57")


# 240 rows, so that a file's size fits either width.
SWEEP, ROOM = RNG.normal(0, 20, (240, 3)), RNG.uniform(0, 8, (240, 3))
FRACTIONS, BYTES = RNG.random((240, 3)), RNG.integers(0, 256, (240, 3))


@pytest.mark.parametrize("points", [SWEEP, ROOM], ids=["sweep", "room"])
@pytest.mark.parametrize(
    "extra_columns", [FRACTIONS[:, :1], BYTES[:, :1], BYTES[:, :2], FRACTIONS, BYTES]
)
def test_bin_column_count(read, points, extra_columns):
    shape = read("a.bin", np.c_[points, extra_columns].astype("<f4").tobytes())
    np.testing.assert_array_equal(shape.vertices, points.astype("f4"))


def test_bin_declared_columns(read):
    rows = np.c_[SWEEP, FRACTIONS - 0.5, BYTES[:, 0]].astype("<f4")
    shape = read("a.bin", rows.tobytes(), ["vx", "vy", "vz", "intensity"])
    np.testing.assert_array_equal(np.hstack([shape.vertices, *shape.channels.values()]), rows)
    with pytest.raises(PointLensError, match="List all its columns"):
        read("a.bin", rows.tobytes(), ["intensity"])  # the size also fits 4 columns


INVALID_SCANS = {
    "three columns": ROOM.astype("<f4"),
    "three columns within a unit cube": FRACTIONS.astype("<f4"),
    "normals": np.c_[SWEEP, FRACTIONS - 0.5].astype("<f4"),
    "padded to eight": np.c_[SWEEP, np.ones(240), FRACTIONS[:, 0], 0 * SWEEP[:, :2]].astype("<f4"),
    "float64": np.c_[SWEEP, FRACTIONS[:, 0]],
    "weights": RNG.normal(0, 0.02, 2400).astype("<f4"),
    "cut": np.c_[SWEEP, FRACTIONS[:, 0]].astype("<f4").ravel()[:-1],
}


@pytest.mark.parametrize("name", INVALID_SCANS)
def test_bin_invalid(read, name):
    with pytest.raises(PointLensError, match="number of columns cannot be inferred"):
        read("a.bin", INVALID_SCANS[name].tobytes())
