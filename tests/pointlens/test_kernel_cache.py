import importlib
import sys

IMPORT = "from pointlens.utils.kernels import compile_kernel\n"
CALLER = "from callee import get_value\n@compile_kernel\ndef call():\n    return get_value()\n"


def test_cache_tracks_imported_kernels(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "caller.py").write_text(IMPORT + CALLER)
    for value in 1, 22:
        callee = f"@compile_kernel\ndef get_value():\n    return {value}\n"
        (tmp_path / "callee.py").write_text(IMPORT + callee)
        assert importlib.import_module("caller").call() == value
        del sys.modules["caller"], sys.modules["callee"]
