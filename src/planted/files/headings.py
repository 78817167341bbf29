"""Tell a table's data from what people put around it: titles, names, units, totals and notes.

The later rows of a sample show which columns hold values (numbers or dates). The data starts
where those columns start to hold them, and the rows above are read upwards from there.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from planted.files.cells import Kind, is_number, kind_of

Rows = dict[int, list[str]]
"""Cells by line number."""

_COLUMNS_SEEN = 60
_UNIT = re.compile(
    r"[-%‰°$€£]|[\[(].*[\])]|°.|(?:[fpnuµμmcdhkMG]?(?:m|s|g|l|L|Hz|V|W|Pa|K|J|mol|eV|Jy|bar|rad)"
    r"|[mµun]A|h|d|e-?|(?i:secs?|seconds|min|minutes|hours|days|years|yr|px|pixels?|deg[CF]?"
    r"|degrees|pp[mb]v?|db|mag|a\.?u\.?|counts|units?|usd|eur|kwh|[bm]?jd|utc|yyyy.*))"
    r"(?:\^?-?[23²³])?(?:[/·*]\S+)?"
)
_NAME = re.compile(
    r"(?:source|target|src|dst|from|to|head|tail|node|vertex|name|id|label|group|class|community"
    r"|weight|sender|receiver|recipient|origin|destination|date|time|value|type|category)"
    r"(?:[_ ]?(?:node|id|name|[12ab]))*",
    re.I,
)
_COLUMN_FORMAT = re.compile(r"\d+[sdn]")
"""A cell of the row under the names in an RDB file."""


class Heading(NamedTuple):
    """The lines of the names, the units and the first data. Beyond the sample means no data."""

    names: int | None
    units: int | None
    data: int


def value_columns(rows: Rows, width: int) -> list[int]:
    """Which of the first columns hold mostly numbers or dates."""
    full = [row for row in rows.values() if len(row) == width]
    later = full[len(full) // 2 :][-40:]
    counts = [Counter(kind_of(row[i]) for row in later) for i in range(min(width, _COLUMNS_SEEN))]
    return [i for i, count in enumerate(counts) if count[Kind.VALUE] >= max(count[Kind.TEXT], 1)]


def find_heading(
    rows: Rows, width: int, values: list[int], header: bool | None, recurs: Callable[[str], bool]
) -> Heading:
    """Find the heading. `recurs` says whether a cell's text occurs twice in the whole file."""
    first = min(rows)
    heading = _above_values(rows, width, values) if values else _above_text(rows, width, recurs)
    if rows[first][0] == "TOA5":  # A logger's four rows: itself, names, units and processing.
        heading = Heading(first + 1, first + 2, first + 4)
    elif width > 2 and all(map(_COLUMN_FORMAT.fullmatch, rows.get(first + 1, [""]))):
        heading = Heading(first, None, first + 2)
    if header and heading.names is None:
        return Heading(heading.data, None, heading.data + 1)
    if header is False and heading.names is not None and not values:
        return Heading(None, None, heading.names)
    return heading._replace(names=None, units=None) if header is False else heading


def _kinds(row: list[str], values: list[int]) -> Counter[Kind]:
    return Counter(kind_of(row[i]) for i in values if i < len(row))


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _above_values(rows: Rows, width: int, values: list[int]) -> Heading:
    start = _first_data(rows, width, values)
    above = [n for n in rows if n < start and (_filled(rows[n]) > 1 or len(rows[n]) == width)]
    while above and (
        _is_gap(rows[above[-1]], width, values, named=len(above) > 1)
        or _recurs_below(rows, above[-1], values)
    ):
        start = above.pop()
    if len(above) > 1 and _are_units(rows, above[-2], above[-1], values):
        return Heading(above[-2], above[-1], above[-1] + 1)
    filled = max(_filled(row) for n, row in rows.items() if n >= start)
    above = [n for n in above if _could_name(rows[n], width, filled)]
    if not above:
        if _numbers_as_names([row for n, row in rows.items() if n >= start]):
            return Heading(start, None, start + 1)
        return Heading(None, None, start)
    last = rows[above[-1]]
    mistyped = len(values) == 1 and re.search(r"(?<!\w)\d", "".join(last[values[0] :][:1]))
    if mistyped and above[-1] - 1 in above and width > 1:
        return Heading(above[-2], None, above[-1])
    return Heading(above[-1], None, above[-1] + 1)


def _are_units(rows: Rows, upper: int, lower: int, values: list[int]) -> bool:
    """Whether the lower row gives units for the names in the upper one."""
    names, units = rows[upper], rows[lower]
    if lower != upper + 1 or len(names) < len(units) or _filled(names) < _filled(units):
        return False
    cells = [units[i] for i in values if i < len(units) and units[i]]
    known = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
    return 2 * known >= max(len(cells), 1) and (len(names) > 1 or " " not in names[0])


def _first_data(rows: Rows, width: int, values: list[int]) -> int:
    """The first row of values, passing over details such as ``Rate,100`` above the names."""
    start, named, widest = None, False, 0
    few = max(2, width // 3)
    for number, row in rows.items():
        kinds = _kinds(row, values)
        if kinds[Kind.TEXT] == len(values) and _filled(row) >= min(width, 2):
            apart = number - 1 not in rows and _filled(row) >= width - 1
            if start is not None and widest <= few and (_filled(row) > few or apart) and not named:
                start = None
            named = named or len(row) == width == _filled(row)
        elif start is None and kinds[Kind.VALUE] > max(kinds[Kind.TEXT] - named, 0):
            all_numbers = len(row) > 1 and all(map(is_number, row[:_COLUMNS_SEEN]))
            start = number if len(row) == width or named or all_numbers else None
        widest = max(widest, _filled(row))
        if start is not None and (named or widest > few or number > start + 30):
            break
    return next(n for n in rows if len(rows[n]) == width) if start is None else start


def _is_gap(row: list[str], width: int, values: list[int], *, named: bool) -> bool:
    """Whether a row just above the first values is data whose values are missing."""
    if len(row) != width or _kinds(row, values)[Kind.TEXT]:
        return False
    if set(row) <= {"", "-"}:
        return not named
    if values == [0] and _filled(row) == width - 1 > 0 and not (row[0] or named):
        return False  # pandas leaves the name of its index empty.
    return named or _filled(row) > 1 or width == 1


def _recurs_below(rows: Rows, number: int, values: list[int]) -> bool:
    """Whether a row's words stand among other rows' values too, as "control" among 1 and 2."""
    row = rows[number]
    words = [i for i in values if i < len(row) and kind_of(row[i]) is Kind.TEXT]
    later = (other for n, other in rows.items() if n > number and len(other) == len(row))
    return bool(words) and any(b != row and all(b[i] == row[i] for i in words) for b in later)


def _could_name(row: list[str], width: int, filled: int) -> bool:
    """Names may lack a last empty cell, or the first one, which R leaves out above row names."""
    padded_title = _filled(row) == 1 < filled and not row[-1]
    return len(row) >= width - 1 and not any(row[width:]) and not padded_title


def _numbers_as_names(rows: list[list[str]]) -> bool:
    """Whether the first row counts from 0, counts years or repeats the first column."""
    corner, *names = rows[0]
    if not names or len(rows) < 2:
        return False
    if corner == "" and len(names) > 1 and names[:3] == [row[0] for row in rows[1:4]]:
        return True
    if not all(name.isdecimal() and len(name) < 9 for name in names):
        return False
    first = int(names[0])
    if [int(name) for name in names] != list(range(first, first + len(names))):
        return False
    if corner == str(first - 1) and (first == 1 or 1800 < first < 2200):
        return all(re.search(r"[.,]\d", row[0]) for row in rows[1:6])
    if corner == "":
        return first <= 1 or len(names) > 2
    return len(names) > 2 and kind_of(corner) is Kind.TEXT


def _above_text(rows: Rows, width: int, recurs: Callable[[str], bool]) -> Heading:
    """With no values to go by, names are usual words, or the only cells that never recur."""
    full = [n for n, row in rows.items() if len(row) == width and _filled(row) >= min(width, 2)]
    full = full or [n for n, row in rows.items() if len(row) == width]
    for number in full[:10]:
        names = [cell for cell in rows[number] if cell]
        usual = [bool(_NAME.fullmatch(name)) for name in names]
        signs = [all(usual), number == full[0], any(usual) and not any(map(recurs, names[:4]))]
        if sum(signs) > 1:
            return Heading(number, None, number + 1)
    first, *rest = full
    seen = Counter(cell for number in rest for cell in rows[number])
    lonely = sum(all(seen[cell] == 1 for cell in rows[number]) for number in rest)
    if (not rest or lonely < 0.1 * len(rest)) and not any(map(recurs, rows[first][:4])):
        return Heading(first, None, first + 1)
    return Heading(None, None, first)


def is_footer(row: list[str], width: int, values: list[int], *, apart: bool) -> bool:
    """Whether one of the last rows is a note. It is `apart` after an empty row."""
    words = [cell for cell in row if kind_of(cell) is Kind.TEXT]
    if not words or words[0] != next(filter(None, row)):
        return False
    if apart and _filled(row) == 1 < width and re.search("[ :]", words[0]):
        return True
    if len(row) != width:
        return 0 in values or len(words) == _filled(row)
    return width > 1 and 0 in values and not _kinds(row, values)[Kind.VALUE]
