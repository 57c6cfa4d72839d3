import pytest

from explainers.metrics.statistics import summarise
from saliency_reports.text.verdict import describe_verdict
from tests.saliency_reports.synthetic import CLASSES, make_explained_shape

HIGH, LOW = [0.6, 0.5, 0.55, 0.6], [0.1, 0.2, 0.1, 0.15]


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ({"rank": HIGH}, "No control method was run"),
        ({"random": LOW}, "Only controls were run"),
        ({"rank": HIGH[:3], "random": LOW[:3]}, "A test against the controls needs 4 shapes"),
        ({"rank": LOW, "random": HIGH}, "No method is shown"),
        ({"rank": HIGH, "random": LOW, "height": HIGH[::-1]}, "No method is shown"),
        ({"curvature": HIGH, "random": LOW}, "No method that uses the model"),
        ({"fbi": [0.4] * 4, "rank": HIGH, "random": LOW}, "dropping: ‘rank’, ‘fbi’."),
    ],
)
def test_verdict(gaps, expected):
    rows = [dict(zip(gaps, row, strict=True)) for row in zip(*gaps.values(), strict=True)]
    statistics = summarise([make_explained_shape(gaps=row) for row in rows], CLASSES)
    assert expected in describe_verdict(statistics)[0]
