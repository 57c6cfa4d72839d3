from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import trimesh
from PIL import Image

from explainers.results import Explanation
from point_geometry import Cloud, SampledShape, Shape, sample_shape
from pointlens import PointLensError, picture, picture_cuts, save, save_animation, save_grid
from saliency_reports import ResultFolder, thumbnail
from saliency_reports.figures.cameras import Camera
from saliency_reports.figures.renderer import Renderer
from saliency_reports.figures.style import Style
from saliency_reports.figures.surfaces import Surface
from tests.saliency_reports.synthetic import CLASSES, make_explained_shape

BOX = trimesh.creation.box((2, 2, 2))
BARE = {"caption": False, "size": 96, "background": None}


def sample_box(count, scale=1.0):
    return scale * trimesh.sample.sample_surface(BOX, count, seed=0)[0]


def make_result(important, points=None, count=300, channels=None, **fields):
    """The box as a mesh, or as `points`, with the map `important(x, y, z)`."""
    shape = Shape(np.array(BOX.vertices), np.array(BOX.faces), "z")
    shape = shape if points is None else Shape(points, None, "z", channels or {})
    source = sample_shape(shape, count, up="z", model_up="y")
    explained = make_explained_shape(gaps={"rank": 0.6}, source=source)
    values = important(*source.source_points.T).astype(np.float32)
    order = np.argsort(-values, kind="stable")
    heatmap = replace(
        explained.heatmaps[0], saliency=values, order=order, blurred_order=order, **fields
    )
    return Explanation([replace(explained, heatmaps=[heatmap], versus=heatmap.versus)], CLASSES)


def find_opaque(image):
    return np.asarray(image)[..., 3] == 255


def find_yellow(image):
    red, green, blue = np.asarray(image.convert("RGB")).astype(int).transpose(2, 0, 1)
    return (green - blue > 70) & (red > blue)


@pytest.mark.parametrize("count", [None, 1000, 20_000], ids=["mesh", "skin", "splats"])
def test_box_orientation(count):
    box = make_result(lambda x, y, z: (y > 0) & (z > 0), count and sample_box(count), 1000)
    image = picture(box, camera=(0, 0), **BARE)
    assert find_opaque(image)[12:-12, 12:-12].mean() > 0.98
    important = find_yellow(image)
    assert important[12:40, 56:-12].mean() > 0.95, "+y is to the right, and +z is up"
    assert not important[56:].any() and not important[:, :40].any()


def test_sparse_box_removal():
    (shape,) = make_result(lambda x, y, z: y * y + z * z < 0.2, sample_box(600), 600).shapes
    renderer, heatmap = Renderer(shape, Style(camera=(0, 0), size=96)), shape.heatmaps[0]
    assert find_opaque(renderer.render_heatmap(heatmap))[10:-10, 10:-10].mean() > 0.995
    holed = find_opaque(renderer.render_subset(heatmap, heatmap.saliency == 0))
    assert not holed[42:54, 42:54].any() and holed[10:20, 10:-10].all()


def test_box_lighting():
    flat = make_result(lambda x, y, z: np.ones_like(x))
    red = np.asarray(picture(flat, camera=(33, 24), **BARE))[..., 0].astype(int)
    top, wide, narrow = red[20, 48], red[55, 35], red[55, 75]
    assert top > wide + 15 > narrow + 30 > 100


def test_depth_order():
    camera = Camera(20, 30)
    points = np.array([-0.1 * camera.direction, 0.1 * camera.direction, [0, 0, 1]])
    buffer = Surface.from_points(points).render(camera.fit(points, 64))
    assert set(buffer.corners.ravel()) == {1, 2}


@pytest.mark.parametrize("side", [(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)])
def test_camera_faces_important_side(side):
    (shape,) = make_result(lambda *xyz: (np.dot(side, xyz) + 1) / 2).shapes
    renderer = Renderer(shape, Style())
    assert renderer.camera.direction @ side > 0.4
    assert renderer.render_second_view(shape.heatmaps[0]) is None


@pytest.mark.parametrize(
    ("important", "title"),
    [
        (lambda x, y, z: z < -0.99, "From below"),
        (lambda x, y, z: (abs(x) > 0.99) & (y * y + z * z < 0.5), "From another side"),
        (
            lambda x, y, z: x * x + y * y + z * z < 0.5,
            "The most important parts, seen through the rest",
        ),
    ],
)
def test_second_view(important, title, texts):
    box = make_result(important, np.vstack([sample_box(900), sample_box(100, 0.4)]), 1000)
    image = picture(box, size=96)
    assert title in texts
    assert find_yellow(image)[:, image.width // 2 + 10 :].sum() > 200


def test_scan_outlier_cropped():
    scan = np.vstack([sample_box(30_000), [[500, 0, 0], [np.nan] * 3]]) + 5e6
    image = picture(make_result(lambda x, y, z: z > 5e6, scan, 32), camera=(0, 0), **BARE)
    assert find_opaque(image)[8:-8, 8:-8].all()


def test_vertex_values():
    box = make_result(lambda x, y, z: z > 0, on_vertices=1.0 * (BOX.vertices[:, 2] < 0))
    important = find_yellow(picture(box, camera=(0, 0), **BARE))
    assert important[-12:].any() and not important[:48].any()


def test_room_cutaway(texts):
    points = sample_box(20_000, np.array([3, 3, 1.2]))
    blue = np.tile(np.float32([0, 0, 1]), (len(points), 1))
    (shape,) = make_result(lambda x, y, z: z < -1, points, 1000, {"colour": blue}).shapes
    source, heatmap = shape.subject.source, shape.heatmaps[0]
    inside = np.linalg.norm(source.source_points - (0, 0, -1.2), axis=1) < 1
    order, free = np.argsort(inside), (~inside).sum()
    cloud = source.cloud[order]
    source = SampledShape(source.shape, cloud, source.source_points[order])
    subject = replace(shape.subject, cloud=cloud[:free], region=cloud[free:], source=source)
    heatmap = replace(heatmap, saliency=heatmap.saliency[order][:free])
    room = Explanation([replace(shape, subject=subject, heatmaps=[heatmap])], CLASSES)

    def count_pixels(channel, **style):
        pixels = np.asarray(picture(room, size=96, **style)).astype(int)[..., :3]
        return (pixels[..., channel] > 30 + np.delete(pixels, channel, -1).max(-1)).sum()

    assert (
        count_pixels(1, caption=False) > 60 and count_pixels(1, caption=False, cutaway=False) == 0
    )
    assert count_pixels(2) > count_pixels(2, caption=False) + 1500
    assert "The input, without its ceiling and near walls" in texts


def test_signed_colour_bar(tmp_path, texts):
    box = make_result(lambda x, y, z: z, versus=2, is_probability=False)
    red, _, blue, _ = np.asarray(picture(box, camera=(0, 0), **BARE)).astype(int)[:, 48].T
    assert red[10] > blue[10] + 50 and blue[-10] > red[-10] + 50
    assert abs(red[48] - blue[48]) < 25
    for draw in lambda: picture(box), lambda: save_grid(box, tmp_path / "grid", size=64):
        texts.clear()
        draw()
        assert texts.index("for ‘lamp’") + 1 == texts.index("for ‘chair’")
    texts.clear()
    save(box, tmp_path / "run")
    assert texts.count("for ‘lamp’") == 2, "in the heatmap's picture and in the strip"


def test_signed_wandb_caption(tmp_path, monkeypatch):
    from saliency_reports.loggers import wandb_objects

    monkeypatch.setattr(wandb_objects.wandb, "Object3D", lambda cloud, caption: (cloud, caption))
    (shape,) = make_result(lambda x, y, z: z, versus=2, is_probability=False).shapes
    folder = ResultFolder(tmp_path, CLASSES, {})
    cloud, caption = wandb_objects._build_cloud(shape, shape.heatmaps[0], folder)
    assert caption.endswith("Red: for ‘chair’. Blue: for ‘lamp’.")
    assert np.corrcoef(cloud[:, 2], cloud[:, 3] - cloud[:, 5])[0, 1] > 0.95


def test_style_options(texts):
    cloud = make_result(lambda x, y, z: z > 0, sample_box(300))
    small, large = (picture(cloud, point_size=s, skin=False, **BARE) for s in (0.3, 1))
    assert 3 * find_opaque(small).sum() < find_opaque(large).sum()
    dark = picture(cloud, background="black", caption="Figure $1$", size=240)
    assert dark.mode == "RGB" and dark.getpixel((0, 0)) == (0, 0, 0)
    assert np.asarray(dark)[-22:].max() > 200, "the caption is light on a dark background"
    assert "Figure $1$" in texts and not any("rank" in text for text in texts)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"method": "igos"}, "only by rank"),
        ({"shape": "b"}, "no shape 'b'"),
        ({"camera": (1, 2, 3)}, "azimuth"),
        ({"background": "nope"}, "not a colour"),
        ({"point_size": 0}, "point_size"),
        ({"size": 1}, "pixels"),
    ],
)
def test_invalid_arguments(arguments, cause):
    with pytest.raises(PointLensError, match=cause):
        picture(Explanation([make_explained_shape()], CLASSES), **arguments)


def test_deletion_figure_and_animation(tmp_path, texts):
    box = make_result(lambda x, y, z: (z + 1) / 2 + 1e-3 * x)
    (shape,), curves = box.shapes, box.shapes[0].heatmaps[0].curves["dropping"]
    curves.deletion[:] = np.linspace(0.9, 0, 20) ** 4
    renderer = Renderer(shape, Style(camera=(0, 0), size=96))
    low = renderer.render_subset(shape.heatmaps[0], shape.heatmaps[0].saliency < 0.5)
    assert find_opaque(low)[58:-8, 8:-8].all() and not find_opaque(low)[:38].any()
    picture_cuts(box, size=64)
    assert [text for text in texts if "%" in text] == [
        *("Most important 35% removed", "Least important 35% removed"),
        *("66%", "10%", "83%"),
    ]
    texts.clear()
    save_animation(box, tmp_path / "a.gif", size=96, camera=(0, 0))
    scores = [f"{score:.0%} confidence in ‘chair’" for score in curves.deletion[:11]]
    assert [text for text in texts if "chair" in text] == scores
    with Image.open(tmp_path / "a.gif") as animation:
        first = find_yellow(animation)[:100, :96].sum()
        animation.seek(10)
        assert animation.n_frames == 11 and find_yellow(animation)[:100, :96].sum() < first / 5
    with pytest.raises(PointLensError, match="not scored by dropping"):
        picture_cuts(Explanation([make_explained_shape(scored=False)], CLASSES))


def test_grid_cells(tmp_path, texts):
    shapes = [
        make_explained_shape("a"),
        make_explained_shape("b", constant=["rank"]),
        make_explained_shape("c"),
    ]
    shapes[1].heatmaps[1] = replace(shapes[1].heatmaps[1], role="control")
    save_grid(Explanation(shapes, CLASSES), tmp_path / "grid", shapes=["b", 0], size=200)
    labels = [text for text in texts if "important" not in text and "for" not in text]
    assert labels == ["rank", "random (control)", "constant map", "b", "a"]
    assert (tmp_path / "grid.pdf").read_bytes().count(
        b"/Width 200"
    ) == 4 + 2  # colours, and each shape's alpha


@pytest.mark.parametrize("flat", [(1, 1, 1), (1, 1, 0), (1, 0, 0)])
def test_thumbnail_degenerate_cloud(flat):
    shape = make_explained_shape()
    points = shape.points * np.float32(flat)
    shape = replace(shape, subject=replace(shape.subject, cloud=Cloud.from_arrays(points)))
    important, unimportant = (thumbnail(shape, np.full(64, value), 96) for value in (1.0, 0.0))
    assert (
        important.size == (96, 96)
        and find_yellow(important).any()
        and not find_yellow(unimportant).any()
    )
    with pytest.raises(PointLensError, match="each of 64 points"):
        thumbnail(shape, np.ones(3))


@pytest.mark.parametrize("draw", [picture, picture_cuts])
def test_vector_formats(draw, tmp_path):
    image = draw(make_result(lambda x, y, z: z > 0), caption="$a$ <b>", size=240)
    for suffix in "svg", "pdf", "png":
        image.save(tmp_path / f"figure.{suffix}")
    texts = [node.text for node in ElementTree.parse(tmp_path / "figure.svg").findall(".//{*}text")]
    assert {"$a$ <b>", "most important"} <= set(texts)
    assert b"/FontFile2" in (tmp_path / "figure.pdf").read_bytes()
    assert Image.open(tmp_path / "figure.png").tobytes() == image.tobytes()
    image.paste("red", (0, 0, 9, 9))
    image.save(tmp_path / "edited.pdf")
    assert b"/FontFile2" not in (tmp_path / "edited.pdf").read_bytes()


def test_unreliable_custom_caption(texts):
    picture(make_result(lambda x, y, z: z > 0, reliability=0.1), caption="Mine", size=64)
    assert texts[-2:] == ["Not evidence: unreliable.", "Mine"]


def test_signed_removal_hatched():
    (shape,) = make_result(lambda x, y, z: z, versus=2, is_probability=False).shapes
    renderer, heatmap = Renderer(shape, Style(camera=(0, 0), size=96)), shape.heatmaps[0]
    alpha = np.asarray(renderer.render_subset(heatmap, heatmap.saliency < 0))[10:34, 10:-10, 3]
    assert (alpha == 0).mean() == pytest.approx(0.75, abs=0.02) and alpha.max() > 240
