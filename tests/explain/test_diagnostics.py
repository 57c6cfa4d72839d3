import json

import pytest

from saliency_reports.diagnostics import build_comparison_sections, build_sections
from tests.commands import TINY, run_explain, run_train

FAST = "--methods=gradcam", "--protocols=dropping", "--limit=4", "--wandb.mode=disabled"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    run_train("fit", *TINY, "--explain.shapes=0", "--trainer.default_root_dir", root, "--run=a")
    return root / "a" / "checkpoints" / "last.ckpt"


def test_all_analyses(checkpoint, tmp_path, capsys):
    options = "--robustness", "--training_data", "--remove", "leg", "--classes", "chair", "mug"
    run_explain("--ckpt", checkpoint, *FAST, *options, "--out", tmp_path)
    stored = json.loads((tmp_path / "diagnostics.json").read_bytes())
    assert [row["name"] for row in stored["removal"]] == ["chair_test_0000"]
    assert stored["robustness"]["count"] == 10 and len(stored["robustness"]["rows"]) == 19
    groups = {group["title"].split()[0]: group for group in stored["influence"]}
    assert all("_train_" in shape["name"] for shape in groups["mug_test_0000"]["supporting"])
    assert all(shape["label"] != shape["predicted"] for shape in stored["labels"])
    sections, output = build_sections(tmp_path), capsys.readouterr().out
    assert [len(section.figures) for section in sections] == [0, 1, 1, 1]
    for section in sections:
        assert section.title in output and section.title in (tmp_path / "report.html").read_text()


def test_two_models(checkpoint, tmp_path):
    run_explain("--ckpt", checkpoint, checkpoint, *FAST, "--out", tmp_path)
    (section,) = build_comparison_sections(tmp_path / "a", tmp_path / "b")
    assert len(section.rows) == 7 and all(before == after for _, before, after in section.rows)
    assert section.title in (tmp_path / "comparison.html").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--remove", "0", "1"], "got 2 numbers"), (["--robustness"], "need labels")],
)
def test_invalid_options(checkpoint, tmp_path, options, cause):
    with pytest.raises(SystemExit, match=cause):
        run_explain(
            "--ckpt", checkpoint, "--input=example:chair", *FAST, *options, "--out", tmp_path
        )
