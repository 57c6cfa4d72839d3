import json

from tests.commands import REPOSITORY


def test_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in json.loads((REPOSITORY / "examples/shortcut.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert [shortcut["class"] for shortcut in names["result"].findings["shortcuts"]] == ["desk"]
    without_drawers, without_blob = names["removal"]["without"]
    assert without_drawers > 0.5 > without_blob
    assert all(name.startswith("desk") for name in names["responsible"])
    assert "desk" in names["after"].findings["tested"]
    assert names["after"].findings["shortcuts"] == []
    before, after = (with_blob - without for without, with_blob in names["counts"].values())
    assert before >= 8 and after <= 1
