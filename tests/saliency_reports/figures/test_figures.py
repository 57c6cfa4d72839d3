import numpy as np
import pytest
import torch
from PIL import Image

from explainers.adapters.classifier import Classifier
from explainers.metrics.statistics import summarise
from explainers.registry import resolve_methods
from explainers.results import Explanation
from explainers.runner import Runner, Sample
from point_geometry.sampling import sample_shape
from point_geometry.shape import Shape
from pointlens.utils.errors import PointLensError
from saliency_reports import save, save_class_curves, save_smoothing_sequence, save_strip
from saliency_reports.figures.canvas import DPI, Canvas
from saliency_reports.figures.coordinates import to_display_frame
from saliency_reports.replay import build_replays
from tests.saliency_reports.synthetic import CLASSES, make_explained_shape


def test_run_figures(tmp_path):
    shape = make_explained_shape(r"$\nope$", gaps={r"$\bad$": 0.6})
    save(Explanation([shape], (r"$\worse$", "b", "c")), tmp_path, colormap="jet")
    figures = sorted((tmp_path / "figures").iterdir())
    kinds = ["curves_dropping", "curves_smoothing", "levels", "strip"]
    assert [figure.stem.split(".")[-1] for figure in figures] == sorted(kinds * 2)
    assert all(pdf.read_bytes().startswith(b"%PDF") for pdf in figures[::2])
    pixels = np.asarray(Image.open(figures[-1]))[..., :3]
    assert (pixels == (127, 0, 0)).all(axis=-1).any(), "jet's dark red ends the colour bar"


def test_strip_captions(tmp_path, texts):
    save_strip(
        make_explained_shape(gaps={"good": 0.6, "poor": -0.5}),
        CLASSES,
        tmp_path / "strip",
        protocol="smoothing",
    )
    assert [text for text in texts if "%" in text] == [
        *("5% smoothed: 0.17", "5% intact: 0.83"),
        *("100% smoothed: 0.00", "100% intact: 1.00"),
    ]
    save_strip(make_explained_shape(gaps={"rank": 0.6}, floor=0.9), CLASSES, tmp_path / "strip")
    assert "never reached" in texts
    save_strip(make_explained_shape(gaps={"rank": 0.6}), CLASSES, tmp_path / "strip")
    assert "5% removed: 0.17" in texts


def test_unscored_errors(tmp_path):
    shape = make_explained_shape(scored=False)
    with pytest.raises(PointLensError, match="no such curves"):
        save_strip(shape, CLASSES, tmp_path / "strip")
    with pytest.raises(PointLensError, match="No shape was counted"):
        save_class_curves(save(Explanation([shape], CLASSES), tmp_path), tmp_path / "curves")


def test_sequence_scale_invariance(tmp_path):
    pyramid = make_explained_shape().pyramid.astype(float)
    save_smoothing_sequence(pyramid, "y", tmp_path / "unit.v1")
    save_smoothing_sequence(pyramid * 1000 + 5e6, "y", tmp_path / "survey.v1")
    unit, offset = (np.asarray(Image.open(tmp_path / f"{n}.v1.png")) for n in ("unit", "survey"))
    assert unit.std() > 10
    assert np.abs(unit.astype(int) - offset).mean() < 0.01


def test_display_frame_handedness():
    vertices = np.random.default_rng(0).normal(size=(64, 3))
    source = sample_shape(Shape(vertices, up="z"), 64, up="z", model_up="y")
    shape = make_explained_shape(source=source)
    drawn = to_display_frame(shape, shape.points)
    assert np.corrcoef(drawn.T, vertices.T).diagonal(3) == pytest.approx(1, abs=1e-4)
    assert np.linalg.det(to_display_frame(make_explained_shape(), np.eye(3))) == 1


class Moments(torch.nn.Module):
    def forward(self, points):
        return torch.cat([points.mean(1), points.square().mean(1)], 1) @ (5 * torch.eye(6)[:, 2:])


def test_replay_matches_scores():
    synthetic = make_explained_shape(count=50)  # 5% of 50 points is a tie in rounding
    runner = Runner(
        Classifier(Moments()),
        resolve_methods("random"),
        pyramids=lambda _: torch.tensor(synthetic.pyramid)[None],
    )
    (shape,) = runner([Sample("a", synthetic.subject.cloud)])
    by_protocol = build_replays(shape, shape.heatmaps[0])
    assert list(by_protocol) == ["dropping", "smoothing"]
    for replays in by_protocol.values():
        for replay in replays.values():
            levels = shape.pyramid[: replay.weights.shape[1]]
            for step, score in enumerate(replay.scores):
                kept = replay.weights[replay.codes[:, step]].any(axis=1)
                logits = Moments()(torch.tensor(replay.cloud(levels, step)[kept]).float()[None])
                assert logits.softmax(1)[0, shape.target].item() == pytest.approx(score, abs=1e-5)


def test_class_curves_page_limit(tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr(Canvas, "save_png_and_pdf", lambda self, _: sizes.append(self.height / DPI))
    names = [f"class {index}" for index in range(1000)]
    shapes = (
        make_explained_shape(label=i, gaps={"rank": 0.5}, count=4, classes=1000) for i in range(70)
    )
    save_class_curves({**summarise(shapes, names), "class_names": names}, tmp_path / "curves")
    assert sizes[0] < 15
