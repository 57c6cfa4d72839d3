"""The lines and cells of a text table."""

import csv
import math
import re

from pointlens.utils.errors import PointLensError, require

_PADDING = ' \t\n,;|"\x1a\xa0\ufeff'
_DIGITS = r"[-+−]?(\d[\d.,'’ \xa0\u202f]{0,400}|[.,])?\d{1,400}[.]?([ed][-+]?\d+)?"
_SHEET_ERROR = r"#(N/A|DIV/0!|NAME\?|[A-Z]+!)"
_NO_VALUE = rf"[-+]?(nan(\(\w*\))?|inf(inity)?|1\.#\w+)|n/?a|null|none|{_SHEET_ERROR}"
_COMMENT = re.compile(rf"\s*(?!{_SHEET_ERROR}[\s,;|]+(#[A-Z]|[-\d]))(#|//)")
_TRAILING_COMMENT = re.compile(r"\s#\s.*")

is_missing = re.compile(_NO_VALUE, re.IGNORECASE).fullmatch
# Also true for spellings that `parse_number` refuses, so that their rows are not taken for titles.
is_numeric = re.compile(f"{_DIGITS}|{_NO_VALUE}", re.IGNORECASE).fullmatch


def has_data(line: str) -> bool:
    """Return False for comments and blank rows, including rows of bare delimiters."""
    return bool(line.strip(_PADDING)) and not _COMMENT.match(line)


def parse_count_line(line: str) -> int | None:
    """Return the integer on a line that holds nothing else, as in a PTS header, or None."""
    return int(text) if (text := line.strip(_PADDING)).isdecimal() else None


def split_cells(line: str, delimiter: str | None) -> list[str]:
    """Split at `delimiter`, or at white space for None, without a trailing comment."""
    line = _TRAILING_COMMENT.sub("", line)
    if delimiter is None:
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)]
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def parse_number(cell: str, decimal_comma: bool) -> float:
    """Parse `cell` as a float. Empty and missing cells are NaN."""
    if not cell or is_missing(cell):
        return math.nan
    require(
        ("." if decimal_comma else ",") not in cell or not is_numeric(cell),
        f"{cell!r} is ambiguous, as the file mixes commas and dots in its numbers. "
        "Save it with one decimal mark and no thousands separators.",
    )
    try:
        return float(cell.replace(",", ".").replace("−", "-").lower().replace("d", "e"))
    except ValueError:
        raise PointLensError(f"{cell!r:.40} is not a plain number.") from None
