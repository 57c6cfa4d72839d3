"""The order in which a report shows shapes."""

from collections.abc import Sequence
from itertools import chain, zip_longest

from point_geometry.selection import order_by_class
from saliency_reports.storage.records import Record

_CORRECT_PER_ERROR = 3


def balance_records(records: Sequence[Record]) -> list[Record]:
    """Return `records` in round-robin order of their labels."""
    return [records[index] for index in order_by_class([record.label for record in records])]


def order_for_report(records: Sequence[Record]) -> list[Record]:
    """Return `records` in class-balanced order, with a misclassified one at every fourth index."""
    correct = balance_records([record for record in records if not record.misclassified])
    errors = balance_records([record for record in records if record.misclassified])
    columns = [correct[start::_CORRECT_PER_ERROR] for start in range(_CORRECT_PER_ERROR)]
    return list(filter(None, chain(*zip_longest(*columns, errors))))
