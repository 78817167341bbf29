"""Find what separates a table's cells: the mark that cuts its lines into equally many."""

import csv
import re
from collections import Counter
from typing import NamedTuple

from planted.core.errors import PlantedError
from planted.files.cells import is_number

SPACES = " "
ALIGNED = "  "
"""Two or more spaces, so that a cell may hold single ones."""
NONE = "\x1f"
"""The separator of a table with one column: a character that text does not hold."""


class _Fit(NamedTuple):
    width: int
    share: float
    """Of the lines, later ones counting more, that have this many cells."""
    fits_first: bool


def split(line: str, separator: str) -> list[str]:
    """Cut one line into cells."""
    if separator == ALIGNED:
        return re.split(r"\s{2,}|\t", line.strip())
    if separator == SPACES:
        line = line.replace("\t", " ").strip(" ")
    if '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = re.split(" +", line) if separator == SPACES else line.split(separator)
    return [cell.strip() for cell in cells]


def usual_width(rows: list[list[str]]) -> tuple[int, float]:
    """The commonest number of cells, and its share. Later rows count more: titles come first."""
    votes: Counter[int] = Counter()
    for weight, row in enumerate(rows, len(rows) // 4 + 1):
        votes[len(row)] += weight
    width, weight = max(votes.items(), key=lambda item: item[::-1])
    return width, weight / votes.total()


def find_separator(lines: dict[int, str], decimal: str | None) -> str:
    """Choose the separator from a sample of numbered lines."""
    text = list(lines.values())
    if _is_one_column_of_decimals(lines, decimal):
        return NONE
    fits = {mark: fit for mark in [*"\t;,|", SPACES, ALIGNED] if (fit := _fit(text, mark))}
    if not fits:
        return NONE
    best = max(fit.share for fit in fits.values())
    mark = next(mark for mark, fit in fits.items() if fit.share >= 0.5 * best)
    if mark == ";" and "," in fits and fits[","].share > fits[mark].share + 0.2:
        mark = ","
    if mark in ",\t" and SPACES in fits and _spaces_win(text, mark, fits[mark], fits[SPACES]):
        mark = SPACES
    if mark == SPACES and ALIGNED in fits and fits[ALIGNED].share > fits[SPACES].share:
        return ALIGNED
    return mark


def _fit(lines: list[str], mark: str) -> _Fit | None:
    rows = [split(line, mark) for line in lines]
    width, share = usual_width(rows)
    only_trailing_tabs = mark == "\t" and not any(any(row[1:]) for row in rows)
    if width == 1 or only_trailing_tabs:
        return None
    return _Fit(width, share, len(rows[0]) == width)


def _spaces_win(lines: list[str], mark: str, marked: _Fit, spaced: _Fit) -> bool:
    """Whether commas are decimal marks, or tabs mere padding, between spaced columns."""
    later = lines[len(lines) // 2 :]
    words = [word for line in later for word in line.split()[:50]]
    if spaced.share < marked.share or not all(is_number(w) for w in words if "," in w):
        return False
    if usual_width([split(line, mark) for line in later])[1] < 0.9 < spaced.share:
        return True
    if mark == "\t":
        return spaced.width > marked.width and all(map(is_number, words))
    side_by_side = all(re.search(r"\d\s+[-+]?\d", line) for line in later)
    return side_by_side or (spaced.fits_first and not marked.fits_first)


def _is_one_column_of_decimals(lines: dict[int, str], decimal: str | None) -> bool:
    """Tell ``1,5`` from the pair 1 and 5."""
    numeric = {n: line for n, line in lines.items() if re.fullmatch(r"-?\d+(,\d+)?", line.strip())}
    pairs = {n: line for n, line in numeric.items() if "," in line}
    if not pairs or len(numeric) < sum(n >= min(numeric) for n in lines) * 0.8:
        return False
    if decimal:
        return decimal == ","
    above = [line for n, line in lines.items() if n < min(numeric)]
    if above and re.search(r",(?! )|^\w+, \w+$", above[-1]):
        return False
    bare = [n for n in numeric if n not in pairs and min(numeric) < n < max(numeric)]
    if (above and bare) or len(bare) > 1:
        return True
    if any(re.search(r",0\d", line) for line in pairs.values()):
        return not any(re.match(r"0\d", line) for line in pairs.values())
    if min(numeric) - 1 in lines and not bare:
        number, line = next(iter(pairs.items()))
        raise PlantedError(
            f"line {number}: {line!r} may be one number with a decimal comma, or two numbers "
            "under a title. Write decimal points, or name both columns in the line above."
        )
    return False
