"""Detection of a text table's delimiter and columns. Ambiguous tables are rejected."""

import re
from collections.abc import Sequence
from statistics import mode
from typing import NamedTuple

from point_geometry.files.fields import find_required_fields
from point_geometry.files.text_cells import has_data, is_missing, is_numeric, split_cells
from pointlens.utils.errors import require

_DELIMITERS = (";", "\t", "|", None, ",")  # in order of preference; None is white space
_ROWS_FOR_DELIMITER = 50
_AFFIX = r"(pos(ition)?|points?|coord(inate)?s?|vertex)"
_AXIS_NAMES = (  # patterns for x, y and z, the plainest first
    "xyz",
    [rf"{_AFFIX}?[ _.:-]?{axis}([ _.-]?{_AFFIX}|[ _]([mck]?m|ft))?" for axis in "xyz"],
    [
        "east(ing)?|points[:_]0",
        "north(ing)?|points[:_]1",
        "elev(ation)?|height|altitude|points[:_]2",
    ],
)
_DEGREES = {"lat", "latitude", "lon", "long", "longitude"}
_HEADER_HINT = "Name the coordinates x, y and z in a header row, with a name for every column."

Column = tuple[str, ...]


class Table(NamedTuple):
    start: int  # the line of the first point
    delimiter: str | None
    width: int
    columns: list[int]  # to load: x, y and z, and then those for the channels
    names: list[str]  # of every column; empty without a header
    decimal_comma: bool


def find_table(lines: list[str], channels: Sequence[str]) -> Table:
    """Infer the table's layout from the first `lines` of a file."""
    content = {index: line for index, line in enumerate(lines) if has_data(line)}
    require(content, "The file is empty: it has no rows.")
    tail = list(content.values())[-_ROWS_FOR_DELIMITER:]
    # csv.Sniffer would split "1,5;2,5;3,5" at its commas.
    delimiter = max(_DELIMITERS, key=lambda d: sum(_count_numbers(line, d) for line in tail))
    rows = {index: split_cells(line, delimiter) for index, line in content.items()}
    numbers = {index: len(list(filter(is_numeric, row))) for index, row in rows.items()}
    widths = [len(row) for index, row in rows.items() if numbers[index] >= 3]
    require(
        widths,
        f"It is not a table: no row has three numbers, as in {tail[-1].strip()!r:.80}.",
    )
    width = mode(widths)
    # A damaged first point must start the table too, or it would be skipped as a title.
    starts = (i for i, row in rows.items() if len(row) == width or is_numeric(row[0]))
    start = next(i for i in starts if numbers[i] >= 2)
    cells = list(zip(*(r for i, r in rows.items() if i >= start and len(r) == width), strict=True))
    # A column of badly spelled numbers counts too, so that it is refused and not passed over.
    numeric = [
        i for i, c in enumerate(cells) if any(is_missing(v) or re.match(r"\W*\d", v) for v in c)
    ]
    names = _parse_header(lines[:start], delimiter, cells, len(numeric))
    if names:
        columns = [names.index(name) for name in [*"xyz", *find_required_fields(channels, names)]]
    else:
        _require_xyz_first(cells, numeric)
        columns = numeric if channels else numeric[:3]
    decimal_comma = _has_decimal_commas([cell for i in columns for cell in cells[i]])
    return Table(start, delimiter, width, columns, names, decimal_comma)


def _count_numbers(line: str, delimiter: str | None) -> int:
    cells = split_cells(line, delimiter)
    # A space inside a delimited text cell, as in "point 7", separates nothing.
    if delimiter is None and any(_is_delimited(line, other) for other in _DELIMITERS if other):
        return 0
    cuts_decimals = delimiter == "," and any(re.fullmatch(r"\d+[;|\s]+-?\d+", c) for c in cells)
    count = len(list(filter(is_numeric, cells)))
    return 0 if cuts_decimals or count < 3 else count


def _is_delimited(line: str, delimiter: str) -> bool:
    """Return whether `delimiter` gives three numbers and no cell of several numbers."""
    words = [cell.split() for cell in split_cells(line, delimiter)]
    has_merged_cell = any(len(cell) > 1 and all(map(is_numeric, cell)) for cell in words)
    return bool(_count_numbers(line, delimiter)) and not has_merged_cell


def _parse_header(
    header_lines: list[str], delimiter: str | None, cells: list[Column], numeric: int
) -> list[str]:
    """Return the header's names, with the coordinates renamed x, y and z, or an empty list."""
    used_width = max(index for index, column in enumerate(cells) if any(column)) + 1
    ambiguity = None
    for line in reversed(header_lines):
        # Without units such as "(m)", a comment mark, and a label such as "Columns:".
        text = re.sub(r"\s*[(\[]\s*[a-z]+\s*[)\]]|^[#/% \ufeff]*([a-z ]+: +)?", "", line.lower())
        if len(names := split_cells(text, delimiter)) < 3:  # typed with another delimiter
            names = re.split(r"[\s,;]+", text.strip())
        if line.startswith("//X Y Z ") and len(names) > len(cells):
            names = _parse_cloudcompare_names(names, len(cells))
        axes = [_match_columns(names, patterns) for patterns in zip(*_AXIS_NAMES, strict=True)]
        fits = used_width <= len(names) and not any(names[len(cells) :])
        header = f"The header {line.strip()!r:.80}"
        if all(axes):
            units = set(re.findall(r"\b[xyz][ _(\[]+([mck]?m|ft)\b", line.lower()))
            require(fits, f"{header} does not fit rows of {used_width} columns. {_HEADER_HINT}")
            require(all(len(axis) == 1 for axis in axes), f"{header} names a coordinate twice.")
            require(len(units) < 2, f"{header} gives x, y and z in different units. Convert them.")
            axis_names = {axis[0]: name for axis, name in zip(axes, "xyz", strict=True)}
            return [axis_names.get(index, name) for index, name in enumerate(names)]
        if fits and (has_data(line) or any(axes)) and all(names[1:used_width]):
            require(_DEGREES.isdisjoint(names), f"{header} gives degrees. Project them to metres.")
            require(not any(axes), f"{header} lacks one of x, y and z. {_HEADER_HINT}")
            ambiguity = f"{header} does not say which columns are the coordinates."
    require(not ambiguity or numeric == 3, f"{ambiguity} {_HEADER_HINT}")
    return []


def _parse_cloudcompare_names(words: list[str], width: int) -> list[str]:
    """CloudCompare leaves the spaces in the names of fields between the colour and the normal."""
    first = words[:6] if words[3:6] in (["r", "g", "b"], ["rf", "gf", "bf"]) else words[:3]
    tail = words[-3:] if words[-3:] == ["nx", "ny", "nz"] else []
    between = width - len(first) - len(tail)
    joined_name = " ".join(words[len(first) : len(words) - len(tail)])
    return first + ([joined_name] if between == 1 else [""] * between) + tail


def _match_columns(names: list[str], patterns: tuple[str, ...]) -> list[int]:
    matches = ([i for i, name in enumerate(names) if re.fullmatch(p, name)] for p in patterns)
    return next(filter(None, matches), [])


def _require_xyz_first(cells: list[Column], numeric: list[int]) -> None:
    """Reject a headerless table whose first three numeric columns may not be coordinates."""
    require(len(numeric) >= 3, "It is not a table of points: fewer than three columns are numbers.")
    columns = [cells[index] for index in numeric[:6]]
    is_integer = [
        all(not v or is_missing(v) or v.lstrip("-").isdecimal() for v in c) for c in columns
    ]
    first_row = [column[0] for column in cells if column[0]]
    require(
        is_integer[1] or first_row != [str(i) for i in range(len(first_row))],
        f"Row {' '.join(first_row)!r} could be a point or a header. {_HEADER_HINT}",
    )
    if len(numeric) > 3 and is_integer[0] and len(set(first := columns[0])) == len(first) > 3:
        ids = [int(cell) for cell in first if cell.isdecimal()]
        require(
            is_integer[1] and ids != sorted(set(ids)),
            f"The first column ({', '.join(first[:3])}) could be x or a point number. "
            + _HEADER_HINT,
        )
    require(
        sum(is_integer) < 6 or not any(re.fullmatch(r"-0|0\d+", v) for c in columns for v in c),
        "Commas seem to mark both decimals and columns. Save it with decimal points.",
    )


def _has_decimal_commas(cells: list[str]) -> bool:
    commas = [cell for cell in cells if "," in cell]
    if not commas or sum("." in cell for cell in cells) > len(commas):
        return False
    # If every number has a comma and three decimals, either reading gives the same shape.
    require(
        not any(cell.lstrip("-").isdecimal() and int(cell) for cell in cells)
        or not all(re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", cell) for cell in commas),
        f"The comma in {commas[0]!r} could mark decimals or thousands. "
        "Save the file with decimal points and no thousands separators.",
    )
    return True
