import pytest

from saliency_reports.names import strip_directories


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ann/net.py:Net", "net.py:Net"),
        ("/home/Ann O'Neil/scans/a.ply: no points, and/or NaN", "a.ply: no points, and/or NaN"),
        ("/data/a.gltf needs '/data/a.bin' and /b/c.bin", "a.gltf needs 'a.bin' and c.bin"),
        (r"Cannot read C:\Users\ann\a.ply.", "Cannot read a.ply."),
        (r"\\server\share\a.ply", "a.ply"),
        ("scans/train/a.ply has 3 / 4 / 5 rows", None),
        ("See https://example.org/a/b", None),
    ],
)
def test_strip_directories(text, expected):
    assert strip_directories(text) == (expected or text)
    hashed = strip_directories(text, keep_hash=True)
    assert strip_directories(hashed, keep_hash=True) == hashed
