import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from point_geometry import read_shape
from pointlens.utils.errors import PointLensError

POINTS = (np.random.default_rng(0).normal(size=(40, 3)) * [2, 30, 900]).round(4)


def rows(pattern="{x} {y} {z}", points=POINTS):
    return "".join(pattern.format(i=i, x=x, y=y, z=z) + "\n" for i, (x, y, z) in enumerate(points))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "scan.CSV"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_shape(path)

    return read


SAME_POINTS = {
    "spaces": rows("  {x}   {y} {z} "),
    "commas and spaces": rows("{x}, {y}, {z}"),
    "trailing comma": "x,y,z\n" + rows("{x},{y},{z},"),
    "tabs": rows("{x}\t{y}\t{z}"),
    "aligned tabs": rows("{x}\t\t{y}\t\t{z}"),
    "tabs and spaces": rows("{x} {y} {z}\t1 2 3"),
    "colours": rows("{x} {y} {z} 255 0 {i}"),
    "label first": rows("wall,{x},{y},{z}"),
    "tabs and text with spaces": rows("{x}\t{y}\t{z}\tpoint {i}"),
    "commas and text with spaces": rows("scan 1 2 3 of 4,{x},{y},{z}"),
    "exponents": rows("{x:.9E} {y:.9e} {z:.9e}"),
    "decimal commas": "X;Y;Z\n" + rows("{x};{y};{z}").replace(".", ","),
    "decimal commas and spaces": rows().replace(".", ","),
    "quoted decimal commas": rows('"{x}","{y}","{z}"').replace(".", ","),
    "windows": "\ufeffz,x,y\r\n" + rows("{z},{x},{y}\r"),
    "windows code page": ("Höhe über Grund\n" + rows()).encode("cp1252"),
    "title and units": "Survey 7\n\nid,Z (m),nx,Y [m],X_m\n,m,,m,m\n" + rows("{i},{z},1,{y},{x}"),
    "commented header": "# made in 2020\n# columns: y x z\n" + rows("{y} {x} {z}"),
    "cloudcompare": "//X Y Z R\n40\n" + rows("{x} {y} {z} 9"),
    "spaces in names": "//X Y Z Volume density (r=0.01) Nx\n" + rows("{x} {y} {z} 9 1"),
    "survey names": "Point,Northing,Easting,Elevation\n" + rows("{i},{y},{x},{z}"),
    "plain names win": "height,pos_x,x,y,z\n" + rows("1,2,{x},{y},{z}"),
    "unknown names": "a,b,c\n" + rows("{x},{y},{z}"),
    "data frame index": ",x,y,z\n" + rows("{i},{x},{y},{z}"),
    "blank rows": "\n" + rows("{x},{y},{z}\n,,\n  "),
    "comments": rows("{x} {y} {z} # fine\n# 1 2 3"),
    "unclosed quote": rows("{x},{y},{z},a").replace(",a", ',"a', 1),
    "count line": "40\n" + rows(),
    "two scans": "25\n" + rows(points=POINTS[:25]) + "15\n" + rows(points=POINTS[25:]),
}


@pytest.mark.parametrize("name", SAME_POINTS)
def test_text_variants(read, name):
    np.testing.assert_array_equal(read(SAME_POINTS[name]).vertices, POINTS)


INVALID = {
    "x or a point number": rows("{i} {x} {y} {z}"),
    "a point or a header": "0,1,2\n" + rows("{x},{y},{z}"),
    "does not say which columns": "a,b,c,d\n" + rows("{x},{y},{z},{x}"),
    "lacks one of x, y and z": "x,y,red\n" + rows("{x},{y},{i}"),
    "names a coordinate twice": "x,y,z,x\n" + rows("{x},{y},{z},1"),
    "does not fit rows of 4": "x y z\n" + rows("{i} {x} {y} {z}"),
    "gives degrees": "lat,lon,height\n" + rows("{x},{y},{z}"),
    "different units": "x (m),y (m),z (mm)\n" + rows("{x},{y},{z}"),
    "decimals or thousands": rows("{x:.0f}\t{y:.0f}\t{z:,.0f}"),
    "mixes commas and dots": rows("{x};{y};{z}").replace(".", ",") + "1.234;2;3\n",
    "both decimals and columns": rows("{x},{y},{z}").replace(".", ","),
    "Line 1, .* 'oops' is not a plain number": "oops 1.5 2.5\n" + rows(),
    "'.0.25.' is not a plain number": rows("({x}),{y},{z},0.5").replace("0.2515", "0.25"),
    "Line 41, .* expected 3 columns.* found 2": rows() + "1.5 2",
    "expected 3 columns.* found 4": rows() + "1 2 3 4\n",
    "expected 4 columns.* truncated": rows("{x},{y},{z},7") + "1.5,2.5,3",
    "truncated: it declares 50 points but holds 40": "50\n" + rows(),
    "over the limit": "900000000\n" + rows(),
    "no row has three numbers": rows("{x},{y}"),
    "empty": "\n\n# nothing\n",
    "Save it as UTF-8": rows().encode("utf-16"),
}


@pytest.mark.parametrize("cause", INVALID)
def test_ambiguous_text(read, cause):
    with pytest.raises(PointLensError, match=f"scan.CSV: .*{cause}"):
        read(INVALID[cause])


@pytest.mark.parametrize(
    "row", ["nan,NaN,-nan", "1,,3", "NA,2,3", "#N/A,#N/A,#N/A", "#DIV/0!,2,3", "inf,1,1"]
)
def test_missing_rows_preserved(read, row):
    shape = read(f"{row}\n" + rows("{x},{y},{z}") + f"{row}\n")
    assert shape.missing == 2
    np.testing.assert_array_equal(shape.vertices[1:-1], POINTS)
    assert shape.valid[1:-1].all()


def test_error_line_number(read):
    with pytest.raises(PointLensError, match="Line 20002"):
        read("x y z\n" + rows() * 500 + "1 2 three\n" + rows())


@given(
    seed=st.integers(0, 2**32),
    order=st.permutations(["x", "y", "z", "i"]),
    style=st.sampled_from([(",", "."), (";", ","), ("\t", ","), (" ", "."), ("|", ".")]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    power=st.integers(-8, 8),
)
def test_named_columns_round_trip(read, seed, order, style, ending, power):
    points = np.random.default_rng(seed).normal(size=(20, 3)) * 10.0**power
    delimiter, mark = style
    body = rows(delimiter.join(f"{{{name}}}" for name in order), points).replace(".", mark)
    text = (delimiter.join(order) + "\n" + body).replace("\n", ending)
    np.testing.assert_array_equal(read(text).vertices, points)
