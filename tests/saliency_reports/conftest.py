import pytest


@pytest.fixture
def reports(monkeypatch):
    """Stub the report, which takes seconds. Return the names of the directories that got one."""
    names = []

    def draw_report(results, *_):
        names.append(results.path.name)
        results.report_path.write_text("<p>report</p>")

    monkeypatch.setattr("saliency_reports.reporting.draw_report", draw_report)
    return names
