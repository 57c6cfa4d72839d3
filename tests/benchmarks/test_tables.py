import numpy as np
import pandas as pd
import pytest

from benchmarks.comparison import score_methods, select_correctly_classified
from benchmarks.method_tables import write_class_table, write_gap_table
from benchmarks.smoothing_table import write_smoothing_table
from explainers import Classifier
from explainers.registry import create_method


def test_smoothing_table_resume(shapes, tmp_path, monkeypatch):
    samples = {"curvature": shapes.balanced(2)}
    write_smoothing_table(samples, tmp_path)
    table = (tmp_path / "table.md").read_text()
    monkeypatch.setattr("benchmarks.smoothing_table.build_pyramid", None)
    write_smoothing_table(samples, tmp_path)
    assert (tmp_path / "table.md").read_text() == table and "| curvature | 2 | Min-max" in table


def test_method_tables(model, shapes, tmp_path):
    classifier = Classifier(model)
    sample = select_correctly_classified(classifier, shapes, 2)
    methods = {name: create_method(name) for name in ("gradcam", "random")}
    scores = {"small": score_methods(classifier, sample, model.card.class_names, methods, tmp_path)}
    write_gap_table(scores, tmp_path / "gaps")
    write_class_table(scores, tmp_path / "classes")
    measured = scores["small"].methods["gradcam"]["protocols"]["smoothing"]
    assert measured["shapes"] == 2
    assert scores["small"].leads == {"random": pytest.approx(measured["gap_over_random"])}
    assert f"| {measured['gap']['mean']:.3f} (" in (tmp_path / "gaps.md").read_text()
    table = pd.read_csv(tmp_path / "classes.csv").query("method == 'gradcam' and auc == 'deletion'")
    assert table["mean"].mean() == pytest.approx(measured["deletion_auc"]["mean"], abs=1e-3)
    assert table["low"].isna().all() and (tmp_path / "classes.png").exists()


def test_nested_samples(model, shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("benchmarks.comparison.FIRST_POOL", 12)
    classifier = Classifier(model)
    small, large = (select_correctly_classified(classifier, shapes, count) for count in (5, 20))
    assert large.names[:5] == small.names and len(set(small.labels)) == 5
    pair = large.subset(np.flatnonzero(large.labels == large.labels[-1]))
    for sample in pair.subset([0]), pair:
        comparison = score_methods(
            classifier,
            sample,
            model.card.class_names,
            {"height": create_method("height")},
            tmp_path,
        )
    assert "1 of 2 shapes are already done" in capsys.readouterr().out
    assert [row["low"] < row["mean"] < row["high"] for row in comparison.by_class] == [True, True]
