"""The manual's examples run, and its links resolve."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch

from examples.models import Encoder, Net, Segmenter
from explain.options import build_parser
from pointlens.console import COMMANDS
from tests.commands import REPOSITORY, run_module, run_train
from tests.modelnet import write_modelnet

PAGES = [*REPOSITORY.glob("*.md"), *sorted(REPOSITORY.glob("docs/*.md"))]
SHORTER_RUNS = {
    "fit --config tutorial": "--data.train_size=40 --trainer.max_epochs=8",
    "fit --config detector": "--data.train_size=100 --trainer.max_epochs=2 --explain.shapes=0",
    "fit --config configs/quickstart": "--data.train_size=7 --trainer.max_epochs=1"
    " --data.test_size=1 --explain.shapes=0",
    "--classes desk table": "--budget=120",
    "test --config dgcnn_cpu": "--explain.shapes=0",
}
"""Options that are appended to the commands that contain each key."""


def list_examples(page, languages="python|sh|yaml"):
    return re.findall(rf"```({languages})\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def split_commands(example):
    return [shlex.split(line, comments=True) for line in example.replace("\\\n", "").splitlines()]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_command(words):
    for key, options in SHORTER_RUNS.items():
        words += options.split() * (key in " ".join(words))
    match words:
        case ["pointlens", name, *arguments]:
            run_module(COMMANDS[name], arguments)
        case ["python", "-m", module, *arguments]:
            run_module(module, arguments)
        case _:  # CI's first step is the installation
            assert words == ["pip", "install", "."]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """The clone's example files, and the weights and the dataset that a reader brings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copytree(REPOSITORY / "examples", "examples")
    write_modelnet(Path("DIR"))
    torch.manual_seed(0)
    models = {"net": Net(), "normals": Net(6), "value": Net(outputs=1)}
    for name, model in (models | {"encoder": Encoder(), "segmenter": Segmenter()}).items():
        torch.save(model.state_dict(), f"{name}.pt")
    return tmp_path


@pytest.mark.parametrize("page", list(filter(list_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, working_directory):
    names, explain_count = {"__name__": "__main__"}, 0
    for language, example in list_examples(page):
        if language == "python":
            exec(compile(example, page.name, "exec"), names)
        elif language == "yaml":
            Path("example.yaml").write_text(example)
            run_train("fit", "--config=pointnet", "--config=example.yaml", "--print_config")
        for words in split_commands(example) if language == "sh" else ():
            run_command(words)
            explain_count += "explain" in words
    assert len(list(working_directory.glob("results/**/report.html"))) >= explain_count
    if "result" in names:
        assert names["result"].saliency.isfinite().all()


@pytest.mark.parametrize("page", ["scaling.md", "results.md", "own-models.md"])
def test_external_examples_parse(page, capsys):
    """These need a cluster, or other people's models and data."""
    ((_, example),) = list_examples(REPOSITORY / "docs" / page, "text")
    for words in split_commands(example):
        if "fit" in words:
            run_train(*words[words.index("fit") :], "--print_config")
            assert "num_nodes: 2" in capsys.readouterr().out
        elif "benchmarks.gaze_table" not in words:
            start = words.index("explain") + 1 if "explain" in words else 0
            assert build_parser().parse_args(words[start:]) != build_parser().parse_args([])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, heading in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.is_file(), path
        assert not heading or heading in list_anchors(target), f"{path}#{heading}"
