import pytest

from saliency_reports.figures import layout


@pytest.fixture
def texts(monkeypatch):
    """Every non-empty text that is laid out, before wrapping."""
    recorded, wrap_text = [], layout.wrap_text

    def record_text(text, *arguments):
        recorded.extend(filter(None, [text]))
        return wrap_text(text, *arguments)

    monkeypatch.setattr(layout, "wrap_text", record_text)
    return recorded
