"""The report and the notebook view, tested in Chromium."""

import base64
import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from explainers.analysis.comparison import MapPair
from explainers.metrics.protocols import build_deletion_masks
from explainers.results import Explanation
from point_geometry import Shape, sample_shape
from saliency_reports import save, show
from saliency_reports.figures.cards import Card, Row, Thumbnail
from saliency_reports.figures.colours import apply_palette, get_heatmap_palette
from saliency_reports.html.comparison import write_comparison
from smoothing.mask import apply_mask
from tests.saliency_reports.html.report_builder import (
    add_signed_heatmaps,
    make_detections,
    make_sampled_box,
    make_table,
    write_test_report,
)
from tests.saliency_reports.synthetic import CLASSES, make_explained_shape

VIEWPORT = {"width": 760, "height": 720}
MARKUP = '</script><img src=x onerror="alert(1)">'
MARKUP_CLASS = "<b>$\\frac$</b>"
MARKUP_METHOD = "<a href='x'>&y=</a>"
GAPS = {"rank": 0.6, "random": 0.1, MARKUP_METHOD: 0.3, "gradcam": 0.2, "fbi": 0.05}
SHAPES = {
    shape.name: shape
    for shape in [
        make_explained_shape("a", 0, gaps=GAPS, seed=1),
        make_explained_shape("b", 1, gaps=GAPS | {"rank": 0.4}, seed=2),
        make_explained_shape(
            "box", 0, gaps=GAPS | {"rank": 0.2}, seed=4, source=make_sampled_box()
        ),
        add_signed_heatmaps(
            make_explained_shape("mistake", 0, 1, gaps=GAPS | {"rank": 0.5}, seed=3)
        ),
        make_explained_shape(MARKUP, 2, gaps=GAPS | {"rank": 0.8}, constant=["rank"], floor=0.9),
    ]
}
SHAPES["box"].heatmaps[2] = replace(SHAPES["box"].heatmaps[2], scale=0.3, reliability=0.1)
REGION = list(np.flatnonzero(SHAPES["mistake"].points[:, 1] > 0.4))
# Rounded to three places and then to two, this score would read 0.91.
NEAR_A_TIE = 0.9047
SHAPES["a"].probabilities[0] = SHAPES["a"].heatmaps[0].curves["dropping"].deletion[0] = NEAR_A_TIE


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if program is None:
        pytest.skip("needs chromium on PATH: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    names = ("chair", "night_stand", MARKUP_CLASS)
    entries = {"settings": {MARKUP: MARKUP}, "about": {"model": MARKUP, "data": MARKUP}}
    failures = {MARKUP + "2": f"{MARKUP}\nA second line"}
    directory = tmp_path_factory.mktemp("report")
    maps = Row("Maps.", [Thumbnail(SHAPES["b"], SHAPES["b"].heatmaps[1])])
    unreliable = Row("Faded.", [Thumbnail(SHAPES["box"], SHAPES["box"].heatmaps[2])])
    region = Row(
        "A region.", [Thumbnail(SHAPES["mistake"], SHAPES["mistake"].heatmaps[-1], REGION)]
    )
    groups = [Card("first", "First", [maps, unreliable]), Card("second", "Second", [region])]
    entries["options"] = {"groups": groups}
    return write_test_report(
        directory, list(SHAPES.values()), names, failures=failures, **entries
    ).as_uri()


@pytest.fixture(scope="module")
def tab(browser):
    """One page for all tests, and the list that collects its errors and requests."""
    page, errors = browser.new_page(viewport=VIEWPORT, has_touch=True), []
    page.set_default_timeout(30_000)
    expect.set_options(timeout=30_000)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog), dialog.dismiss()))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or errors.append(r))
    return page, errors


@pytest.fixture
def page(tab, report):
    """The report with nothing chosen. It is loaded again only after a test has left it."""
    page, errors = tab
    page.set_viewport_size(VIEWPORT)
    if page.url.startswith(report):
        follow_link(page, "")
    else:
        page.goto(report)
    wait_for_viewer(page)
    errors.clear()
    yield page
    assert errors == []


def wait_for_viewer(page):
    page.locator("#viewer[aria-busy=false]").wait_for()


def follow_link(page, link):
    """As if the reader had clicked a link to `#link`."""
    page.evaluate(
        """(link) => new Promise((done) => {
            addEventListener("hashchange", () => done(), {once: true});
            location.hash = link + "&unknown=" + performance.now();
        })""",
        link,
    )
    wait_for_viewer(page)


def click_buttons(page, *buttons):
    for button in buttons:
        page.locator("#viewer").get_by_role("button", name=button).click()
        wait_for_viewer(page)


def set_slider(page, step):
    page.fill("#step", str(step))
    wait_for_viewer(page)


def read_scene(page, part):
    return np.array(page.locator(".scene").first.evaluate(f"({{scene}}) => [...scene.{part}]"))


def read_pixels(page):
    """Each panel's pixels, after the final high-resolution pass."""
    wait_for_viewer(page)
    page.wait_for_function(
        "() => [...document.querySelectorAll('.panel:not([hidden]) .scene')]"
        ".every((c) => c.width > 1.5 * c.clientWidth)"
    )
    urls = page.locator(".scene:visible").evaluate_all(
        "(all) => all.map((canvas) => canvas.toDataURL())"
    )
    files = [io.BytesIO(base64.b64decode(url.partition(",")[2])) for url in urls]
    return np.array([Image.open(file).convert("RGB") for file in files], int)


def read_silhouettes(page):
    return read_pixels(page).min(3) < 250


def read_texts(page, selector):
    return page.locator(selector).all_inner_texts()


def read_methods(page):
    return page.locator(".panel select:visible").evaluate_all(
        "(all) => all.map((menu) => menu.value)"
    )


def assert_shows(page, shape, cloud):
    """The first panel holds `cloud`, rotated to z up and scaled uniformly."""
    kept = read_scene(page, "colours")[3::4] > 0
    drawn = read_scene(page, "positions").reshape(-1, 3)[kept][:, [1, 2, 0]]
    centre = shape.points.mean(axis=0)
    radius = np.linalg.norm(shape.points - centre, axis=-1).max()
    np.testing.assert_allclose(drawn, (cloud - centre) / radius, atol=4e-4)


def assert_coloured_by(page, heatmap):
    colours = apply_palette(
        heatmap.saliency, get_heatmap_palette(heatmap, "plasma"), heatmap.signed
    )
    np.testing.assert_array_equal(read_scene(page, "colours").reshape(-1, 4)[:, :3], colours)


def build_scored_cloud(shape, heatmap, step, inserted=False):
    points, order, pyramid = (
        torch.tensor(array)[None] for array in (shape.points, heatmap.order, shape.pyramid)
    )
    mask = build_deletion_masks(points, order)[:, step]
    return apply_mask(pyramid, 1 - mask if inserted else mask)[0].numpy()


def test_slider_replay(page):
    shape = SHAPES["b"]
    heatmap = shape.heatmaps[0]
    page.select_option("#shape", label="b")
    click_buttons(page, "Smoothing")
    set_slider(page, 6)
    assert_shows(page, shape, build_scored_cloud(shape, heatmap, 6))
    assert (read_texts(page, ".score")[0], page.inner_text("#amount")) == (
        "0.28",
        "most important 30% smoothed",
    )
    marker = page.locator(".panel circle").first
    assert marker.get_attribute("cx") == "30%"
    down = float(marker.get_attribute("cy").rstrip("%")) / 100
    assert 1 - down == pytest.approx(heatmap.curves["smoothing"].deletion[6])

    click_buttons(page, "Insertion")
    assert_shows(page, shape, build_scored_cloud(shape, heatmap, 6, inserted=True))
    click_buttons(page, "Dropping", "Points")
    set_slider(page, 4)
    assert_shows(page, shape, shape.points[np.sort(heatmap.order[:16])])
    assert_coloured_by(page, heatmap)


@pytest.mark.parametrize("name", ["box", "a"])
def test_surface_removal(page, name):
    follow_link(page, f"shape={name}")
    whole = read_pixels(page)[0]
    drawn = whole.min(2) < 250
    assert max(drawn.any(0).mean(), drawn.any(1).mean()) > 0.75
    middle = slice(2 * len(drawn) // 5, 3 * len(drawn) // 5)
    assert drawn[middle, middle].mean() > 0.9
    set_slider(page, 14)
    coloured = [(np.ptp(picture, axis=2) > 40).sum() for picture in (whole, read_pixels(page)[0])]
    assert 0.1 < coloured[1] / coloured[0] < 0.8


def test_curve_captions(page):
    follow_link(page, "shape=b&protocol=smoothing")
    assert read_texts(page, ".caption")[0].startswith(
        "Smoothing the most important 5% of the points takes"
    )
    click_buttons(page, "Insertion")
    assert read_texts(page, ".caption")[0] == (
        "With only the most important 50% of the points intact, ‘night_stand’ scores 0.72, "
        "against 1.00 for the whole shape; with the least important 50%, 0.28."
    )


def test_signed_targets(page):
    shape = SHAPES["mistake"]
    follow_link(page, "shape=mistake&mode=points")
    assert read_texts(page, "#scale span") == ["least important", "most important"]
    click_buttons(page, "True ‘chair’")
    assert_coloured_by(page, shape.get_heatmaps((0, None))[0])
    click_buttons(page, "Why ‘night_stand’ rather than ‘chair’")
    assert_coloured_by(page, shape.get_heatmaps((1, 0))[0])
    assert read_texts(page, "#scale span") == ["for ‘chair’", "for ‘night_stand’"]
    ends = page.locator("#colour-bar").evaluate(
        "(bar) => [0, 255].map((x) => [...bar.getContext('2d').getImageData(x, 0, 1, 1).data])"
    )
    assert [red > blue for red, _, blue, _ in ends] == [False, True]
    assert read_texts(page, ".readout")[0] == "log-odds 6"
    ticks = page.locator(".panel .chart").first.locator("[text-anchor=end]").all_text_contents()
    assert ticks == ["−5", "0", "5", "10"]


@pytest.mark.parametrize("navigation", ["back", "reload", "link"])
def test_url_restores_state(page, navigation):
    page.fill("#search", "night")
    page.select_option("#class", label="night_stand (1)")
    page.select_option("#shape", label="b")
    wait_for_viewer(page)
    page.locator(".panel select").first.select_option("random")
    page.locator(".panel select").last.select_option("fbi")
    click_buttons(page, "Insertion", "Points")
    set_slider(page, 11)
    page.locator(".scene").first.press("ArrowLeft")
    before, link = read_pixels(page), page.evaluate("location.href")
    if navigation == "reload":
        page.reload()
    else:
        page.goto("about:blank")
        page.go_back() if navigation == "back" else page.goto(link)
    np.testing.assert_array_equal(read_pixels(page), before)
    assert read_methods(page) == ["random", MARKUP_METHOD, "gradcam", "fbi"]
    assert_coloured_by(page, SHAPES["b"].heatmaps[1])
    assert read_texts(page, "#shape :checked, #amount, #class :checked") == [
        "b",
        "most important 60% kept",
        "night_stand (1)",
    ]
    assert (page.input_value("#step"), page.input_value("#search")) == ("11", "night")
    assert read_texts(page, "#shapes .link") == ["b", "mistake"]
    assert read_texts(page, "#legend span")[0] == "rank gap 0.42"
    if navigation == "link":
        expect(page.locator(".scene").first).to_be_in_viewport()


def test_invalid_url(page):
    before = read_pixels(page)
    follow_link(
        page,
        "shape=gone&method=none&target=9&protocol=x&curve=y&share=z&camera=1_2&class=7&sort=w",
    )
    np.testing.assert_array_equal(read_pixels(page), before)
    assert page.is_visible("#no-view")


def test_wheel_zoom(page):
    initial = read_silhouettes(page)
    page.locator(".scene").nth(1).hover()
    page.keyboard.down("Control")
    page.mouse.wheel(0, 120)
    page.keyboard.up("Control")
    page.wait_for_function("() => location.hash.includes('camera')")
    shrunk = read_silhouettes(page).sum((1, 2)) / initial.sum((1, 2))
    assert shrunk == pytest.approx([1 / 1.2**2] * 4, abs=0.03)
    click_buttons(page, "Reset view")
    np.testing.assert_array_equal(read_silhouettes(page), initial)


def test_drag_rotation(page):
    initial = read_silhouettes(page)
    page.locator(".scene").nth(1).drag_to(page.locator(".scene").nth(2))
    rotated = read_silhouettes(page)
    assert (rotated[0] != initial[0]).mean() > 0.02
    assert (rotated != rotated[0]).mean() < 0.001


def test_next_shape_resets(page):
    follow_link(page, "shape=b")
    whole = read_pixels(page)
    follow_link(page, "shape=a&share=50&camera=10_20_5_0.2_0")
    click_buttons(page, "Next shape")
    np.testing.assert_array_equal(read_pixels(page), whole)
    assert (page.input_value("#step"), page.inner_text("#amount")) == (
        "0",
        "most important 0% removed",
    )


def test_slider_across_protocols(page):
    click_buttons(page, "Smoothing")
    set_slider(page, 20)
    for protocol, step, amount in (
        ("Dropping", "19", "95% removed"),
        ("Smoothing", "20", "100% smoothed"),
    ):
        click_buttons(page, protocol)
        assert (page.input_value("#step"), page.inner_text("#amount")) == (
            step,
            f"most important {amount}",
        )


def test_viewer_follows_list(page):
    page.locator("#shapes thead").get_by_role("button", name="rank").click()
    assert read_texts(page, "#shapes .link") == [MARKUP, "box", "b", "mistake", "a"]
    for protocol, gap in ("Smoothing", "0.40"), ("Dropping", "0.42"):
        page.locator("#list").get_by_role("button", name=protocol).click()
        row = page.locator("#shapes tbody tr").nth(2)
        row.get_by_role("button").click()
        wait_for_viewer(page)
        assert read_texts(page, "#protocol [aria-pressed=true]") == [protocol]
        assert row.locator("[data-label='rank gap']").inner_text() == gap
        assert read_texts(page, ".gap")[0] == f"gap {gap}"
    click_buttons(page, "Next shape")
    assert page.inner_text("#prediction").startswith("Misclassified as ‘night_stand’")
    click_buttons(page, "Previous shape", "Previous shape")
    assert read_texts(page, "#shape :checked") == ["box"]
    page.check("#only-misclassified")
    assert read_texts(page, "#shapes .link") == ["mistake"]


def test_score_rounding(page):
    follow_link(page, "shape=a")
    row = page.locator("#shapes tbody tr", has=page.get_by_role("button", name="a", exact=True))
    assert row.locator("[data-label=Score]").inner_text() == read_texts(page, ".score")[0] == "0.90"
    assert "(0.90)" in page.inner_text("#prediction")


def test_search(page):
    for query, expected in [
        ("night stand", ["b", "mistake"]),
        ("Chair ", ["a", "box", "mistake"]),
        ("chair box", ["box"]),
        ("sofa", []),
    ]:
        page.fill("#search", query)
        assert read_texts(page, "#shapes .link") == expected


def test_keyboard_navigation(page):
    page.locator("#shapes").get_by_role("button", name="box").press("Enter")
    expect(page.locator("#shape")).to_be_focused()
    initial = read_silhouettes(page)
    slider = page.get_by_role("slider", name="Fraction of the most important points")
    for _ in range(6):  # ›, two protocols and two curve types come first
        page.keyboard.press("Tab")
    expect(slider).to_be_focused()
    assert slider.get_attribute("aria-valuetext") == "most important 0% removed"
    for key in "Tab", "Tab", "-":
        page.keyboard.press(key)
    smaller = read_silhouettes(page)
    assert smaller.sum() < 0.8 * initial.sum()
    page.keyboard.press("ArrowRight")
    assert (read_silhouettes(page) != smaller).mean() > 0.005
    page.keyboard.press("0")
    np.testing.assert_array_equal(read_silhouettes(page), initial)


@pytest.mark.parametrize("width", [320, 390])
def test_phone_layout(page, width):
    page.set_viewport_size({"width": width, "height": 700})
    follow_link(page, "shape=mistake")
    clipped = page.locator(
        "main :is(th, td, p, button, dt, dd, figcaption, .gap, #scale span)"
    ).evaluate_all(
        """(all, width) => all.filter((node) => node.checkVisibility() && (
            node.getBoundingClientRect().right > width || node.scrollWidth > node.clientWidth + 1
        )).map((node) => node.textContent)""",
        width,
    )
    assert clipped == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert all(cell.is_visible() for cell in page.locator("#shapes tbody th").all())
    assert page.locator(".ranking [data-label=Insertion]").first.is_visible()


def test_touch_gestures(page):
    page.set_viewport_size({"width": 390, "height": 700})
    follow_link(page, "shape=box")
    initial, box = read_silhouettes(page), page.locator(".scene").first.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    session = page.context.new_cdp_session(page)

    def send_touches(*moments):
        kinds = ["Start", *["Move"] * (len(moments) - 1), "End"]
        for kind, fingers in zip(kinds, [*moments, []], strict=True):
            points = [{"x": x + across, "y": y + down} for across, down in fingers]
            session.send(
                "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points}
            )
        page.wait_for_timeout(50)

    send_touches(*([(-apart, 0), (apart, 0)] for apart in (60, 45, 30)))
    pinched = read_silhouettes(page)
    assert pinched.sum() / initial.sum() == pytest.approx(0.25, abs=0.03)
    send_touches([(0, 0)], [(30, 0)], [(60, 0)])
    rotated, top = read_silhouettes(page), page.evaluate("scrollY")
    assert (rotated != pinched).mean() > 0.005
    send_touches([(0, 0)], [(0, -40)], [(0, -80)], [(0, -80)])
    page.wait_for_function(f"() => scrollY > {top} + 30")
    np.testing.assert_array_equal(read_silhouettes(page), rotated)
    page.goto("about:blank")  # the swipe coasts on


def test_save_picture(tab, tmp_path):
    page, shape = tab[0], make_explained_shape("box", source=make_sampled_box())
    page.goto(write_test_report(tmp_path, [shape]).as_uri())
    wait_for_viewer(page)
    with page.expect_download() as started:
        click_buttons(page, "Save picture")
    assert started.value.suggested_filename == "box.png"
    path = started.value.path()
    saved = np.array(Image.open(path).convert("RGB"), int)
    coloured = np.ptp(saved, axis=2) > 40
    assert saved.shape[1] > 1800
    assert all(half.mean() > 0.1 for half in np.array_split(coloured, 2, axis=1))


def test_print_layout(page):
    read_pixels(page)
    assert page.pdf().count(b"/Subtype /Image") >= 5  # four panels and the scale
    page.emulate_media(media="print")
    shown = [page.is_visible(part) for part in ("#save", "#search", "#step", "#amount", "#shapes")]
    page.emulate_media(media="null")
    assert shown == [False, False, False, True, True]


def test_ranking_and_class_curves(page):
    ranked = page.locator(".ranking").first.locator("tbody th").all_inner_texts()
    assert ranked == ["rank", MARKUP_METHOD, "gradcam", "random", "fbi"]
    assert read_methods(page) == ranked[:4]
    page.select_option("#class", label="night_stand (1)")
    points = page.locator("#class-insertion polyline").first.get_attribute("points")
    drawn = [1 - float(point.split(",")[1]) / 100 for point in points.split()]
    assert drawn == pytest.approx(SHAPES["b"].heatmaps[0].curves["dropping"].insertion)


def test_constant_map(page):
    page.select_option("#shape", label=MARKUP)
    constant, other = np.ptp(read_pixels(page)[:2], axis=3).max((1, 2))
    assert constant < 20 < other
    assert read_texts(page, ".panel .mark")[:2] == ["constant map", ""]
    assert read_texts(page, ".caption")[0].startswith("Constant map")
    assert "Constant maps: rank on 1 " in page.inner_text("#findings")


def test_markup_stays_text(page):
    page.select_option("#shape", label=MARKUP)
    page.get_by_role("link", name="1 other shape failed.").click()
    expect(page.locator("#failures")).to_be_in_viewport()
    page.wait_for_function("() => location.hash.startsWith('#shape=')")
    wait_for_viewer(page)
    assert read_texts(page, "#failures :is(dt, dd)") == [MARKUP + "2", f"{MARKUP}\nA second line"]
    assert MARKUP_CLASS in page.inner_text("#prediction")
    assert page.inner_text("#subject").count(MARKUP) == 2
    assert page.locator("img[onerror], svg a, #prediction b, #ranking a, #verdict a").count() == 0


def test_finding_opens_region(page):
    page.get_by_text("Second", exact=True).click()
    finding = page.locator("#finding-second")
    assert finding.locator(".key").all_inner_texts() == ["other points  the region"]
    finding.get_by_role("link", name="mistake").click()
    click_buttons(page, "Points")
    assert read_texts(page, "#shape :checked") == ["mistake"]
    assert read_texts(page, "#target [aria-pressed=true]")[0].startswith("Why")
    assert read_methods(page)[:2] == ["finding", "fbi"]
    red, green, _, _ = read_scene(page, "colours").reshape(-1, 4).T
    assert list(np.flatnonzero(red > green + 100)) == REGION
    page.locator("#finding-first img").first.click()
    wait_for_viewer(page)
    expect(page.locator(".scene").first).to_be_in_viewport()
    assert (read_texts(page, "#shape :checked"), read_methods(page)[0]) == (["b"], "random")


def test_unreliable_map_marked(page):
    assert read_texts(page, "#finding-first .mark") == ["unreliable"]
    row = page.locator("#shapes tbody tr", has_text="box")
    assert row.locator("[data-label=Warnings]").inner_text() == "unreliable"
    follow_link(page, "shape=box")
    assert read_texts(page, ".panel:visible .mark") == ["", "unreliable", "", ""]
    saturation = np.ptp(read_pixels(page), axis=3).max((1, 2))
    assert saturation[1] < 0.6 * saturation[0]


def test_back_returns_to_previous_shape(page):
    for name in "b", "box":
        page.locator("#shapes").get_by_role("button", name=name, exact=True).click()
    page.go_back()
    expect(page.locator("#shape :checked")).to_have_text("b")
    page.go_forward()
    expect(page.locator("#shape :checked")).to_have_text("box")


def test_reload_keeps_open_findings(page):
    for title in "First", "Second":
        page.get_by_text(title, exact=True).click()
    page.wait_for_function("() => location.hash.includes('second')")
    page.reload()
    wait_for_viewer(page)
    assert read_texts(page, "details.group[open] summary") == ["Second"]


def test_removed_parts_hatched(page):
    follow_link(page, "shape=mistake&target=1-0")

    def count_stripes():
        pixels = read_pixels(page)[0]
        is_white, is_grey = (
            pixels.min(2) > 250,
            (np.ptp(pixels, axis=2) < 3) & (pixels.max(2) < 170),
        )
        return (is_white[:, :-2] & is_grey[:, 2:]).sum()

    assert count_stripes() < 100 and not page.is_visible("#removed-key")
    set_slider(page, 12)
    assert count_stripes() > 1000 and page.is_visible("#removed-key")


def test_true_class_filter(page):
    page.get_by_label("True class").select_option(label="night_stand")
    assert read_texts(page, "#shapes .link") == ["b"], "`mistake` is only predicted as it"
    assert "rank gap" in read_texts(page, "#shapes thead th")


def test_zoom_buttons(page):
    initial = read_silhouettes(page).sum()
    click_buttons(page, "Zoom out", "Zoom out", "Zoom in")
    assert read_silhouettes(page).sum() / initial == pytest.approx(1 / 1.2**2, abs=0.03)


def test_focus_clears_sticky_bar(page):
    page.set_viewport_size({"width": 760, "height": 400})
    page.locator("#search").evaluate("(input) => (input.focus(), input.scrollIntoView())")
    for _ in range(14):  # six buttons, then each panel's canvas and menu
        page.keyboard.press("Shift+Tab")
        bar, focused = (page.locator(name).bounding_box() for name in ("#controls", ":focus"))
        assert focused["y"] >= bar["y"] + bar["height"] - 1


def test_thin_legs(tab, tmp_path):
    page, errors = tab
    page.goto(write_test_report(tmp_path, [make_table()]).as_uri() + "#camera=0_0_1_0_0")
    drawn = read_silhouettes(page)[0]
    rows, columns = (np.flatnonzero(drawn.any(axis)) for axis in (1, 0))
    below_top = drawn[rows[len(rows) // 6] : rows[-len(rows) // 12], columns[0] : columns[-1]]
    left, *middle, right = np.array_split(below_top, 8, axis=1)
    assert not np.hstack(middle).any(), "there is no webbing between the legs"
    for leg in left, right:
        assert (leg.sum(1) > 0.015 * len(columns)).mean() > 0.85
    assert errors == []


def test_box_opens_detection(tab, tmp_path, monkeypatch):
    monkeypatch.setattr("saliency_reports.figures.curves.MAX_STRIP_SHAPES", 0)
    page, errors = tab
    shapes = make_detections("first") + make_detections("second")[:1]
    save(Explanation(shapes, CLASSES), tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    wait_for_viewer(page)
    assert page.is_visible("#class-means img") and (tmp_path / "figures/class_means.pdf").exists()
    assert page.locator(".scan:visible").count() == 1
    page.get_by_role("link", name="first/1: miss").click()
    wait_for_viewer(page)
    assert read_texts(page, "#shape :checked") == ["first/1"]
    assert read_texts(page, "#scale span") == ["suppresses the object", "supports the object"]
    assert "first/1" in page.locator(".scan [aria-current]").text_content()
    assert read_scene(page, "boxEdges").size == 12 * 2 * 3
    assert page.locator(".scene").first.evaluate("({scene}) => scene.kind") == "spheres"
    assert errors == []


def test_comparison_opens_both_models(tab, tmp_path):
    page, errors = tab
    shapes = make_explained_shape("a", 0, seed=1), make_explained_shape("a", 0, 1, seed=1)
    pair = MapPair(shapes, (shapes[0].heatmaps[0], shapes[1].get_heatmaps((0, None))[0]))
    row = {"shapes": 5, "agreement": 0.1, "noise_floor": 0.8, "unreliable": 0, "scores": [0.9, 0.1]}
    rows = [row | {"class": "chair", "differs": True}, row | {"class": "lamp", "differs": False}]
    path = tmp_path / "comparison.html"
    write_comparison(path, "xy", "xy", "They differ.", rows, {"chair": [pair]}, CLASSES, "plasma")
    page.goto(path.as_uri())
    assert read_texts(page, "#findings summary") == ["‘chair’"]
    assert read_texts(page, "[data-label=Differs]") == ["yes", "not shown"]
    page.get_by_role("link", name="B: table (0.90), wrong").click()
    initial = read_silhouettes(page)
    assert read_methods(page) == ["A: rank", "B: rank", "A minus B"]
    first, second, _ = read_texts(page, ".panel .prediction")
    assert first.startswith("Correctly") and second.startswith("Misclassified as ‘table’")
    page.locator(".scene").first.press("ArrowLeft")
    rotated = read_silhouettes(page)
    assert (rotated[1] != initial[1]).mean() > 0.005 > (rotated[1] != rotated[0]).mean()
    assert errors == []


def test_unlabelled_run(tab, tmp_path):
    page, errors = tab
    sides = np.random.default_rng(0).normal(size=(6000, 3))
    ball = Shape(sides / np.linalg.norm(sides, axis=1, keepdims=True))
    source = sample_shape(ball, 64, up=None, model_up=None)
    shapes = [make_explained_shape(name, None, gaps={"rank": 0.5}, source=source) for name in "ab"]
    page.goto(write_test_report(tmp_path, shapes).as_uri())
    wait_for_viewer(page)
    assert read_texts(page, "h2")[0] == "The maps"
    assert read_texts(page, "#shapes thead th") == ["Shape", "Predicted", "Score", "rank gap"]
    assert not page.is_visible("#only-misclassified")
    drawn = read_silhouettes(page)[0]  # a scan's splats close up into a disc
    assert drawn.sum() / (drawn.any(0).sum() * drawn.any(1).sum()) == pytest.approx(
        np.pi / 4, abs=0.03
    )
    assert errors == []


def test_notebook_view(tab, tmp_path):
    page, errors = tab
    first = make_explained_shape(MARKUP, gaps={"gradcam": 0}, scored=False)
    second = make_explained_shape(MARKUP, 1, scored=False, seed=1)
    cell, view = tmp_path / "cell.html", show(Explanation([first, second], CLASSES))
    cell.write_text('<meta charset="utf-8">' + view._repr_html_(), "utf-8")
    page.goto(cell.as_uri())
    frame = page.locator("iframe").element_handle().content_frame()
    assert read_silhouettes(frame).mean() > 0.1
    assert not frame.is_visible("#step")
    click_buttons(frame, "Next shape", "Points")
    assert_shows(frame, second, second.points)
    assert errors == []
