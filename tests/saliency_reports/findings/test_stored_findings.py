import pytest

from pointlens import analyse, compare, save
from pointlens.utils.errors import PointLensError
from saliency_reports import ResultFolder, load_summary
from saliency_reports.findings.file_names import list_figure_stems
from saliency_reports.findings.reliance_metrics import compute_reliance_metrics
from tests.explainers.analysis.synthetic import (
    DistanceMap,
    explain_rods,
    make_classifier,
    make_rods,
)

UPWARD, DOWNWARD = DistanceMap((5, 50, 0)), DistanceMap((50, -50, 0))


@pytest.fixture(autouse=True)
def skip_figures(monkeypatch):
    monkeypatch.setattr("saliency_reports.figures.curves.iterate_figure_jobs", lambda *_: ())
    monkeypatch.setattr("saliency_reports.reporting.write_pictures", lambda *_: [])
    monkeypatch.setattr("saliency_reports.findings.cards.MAX_THUMBNAILS", 1)
    monkeypatch.setattr("explainers.analysis.regions.MAX_EXAMPLES", 1)


def save_results(directory, method=None, data=None, up="y"):
    save(explain_rods(method=method, data=data or make_rods(1), up=up), directory, overwrite=True)
    return ResultFolder.open(directory)


def test_comparison_order(tmp_path):
    first, second = save_results(tmp_path / "up", UPWARD), save_results(tmp_path / "down", DOWNWARD)
    rows = compare(first.path, second.path, tmp_path)
    assert rows[-1]["class"] == "wide" and rows[0]["agreement"] < -0.9 < rows[-1]["agreement"]
    assert 'href="./up/report.html"' in (tmp_path / "comparison.html").read_text("utf-8")

    before = compute_reliance_metrics(first, None, "val")
    after = compute_reliance_metrics(second, first, "val")
    assert before["val_reliance/tall_height"] > 0.8 > 0.2 > after["val_reliance/tall_height"]
    assert after["val_reliance/tall_moved"] > 1.9 and "val_reliance/tall_moved" not in before


def test_reliance_metrics_unknown_up(tmp_path):
    assert compute_reliance_metrics(save_results(tmp_path, up=None), None, "val") == {}


def test_comparison_name_collision(tmp_path):
    points, labels = make_rods(1)
    save_results(tmp_path / "a")
    save_results(tmp_path / "b", data=(points[:, ::-1].copy(), labels))
    with pytest.raises(PointLensError, match="no shape in common"):
        compare(tmp_path / "a", tmp_path / "b", tmp_path)


def test_overwrite_clears_findings(tmp_path):
    save_results(tmp_path, data=make_rods(4))
    findings = analyse(tmp_path, make_classifier())
    assert findings["shortcuts"]
    user_file = tmp_path / "figures" / f"{list_figure_stems(findings)[0]}.pdf"
    user_file.write_text("mine")
    save_results(tmp_path)
    assert load_summary(tmp_path / "summary.json")["shortcuts"] == []
    assert list(tmp_path.glob("figures/*")) == [user_file]
