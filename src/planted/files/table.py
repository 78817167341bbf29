"""The one reader of tables: find the separator, the header and the decimal mark, then parse."""

import csv
import io
from collections import Counter
from collections.abc import Collection
from os import PathLike
from pathlib import Path

import charset_normalizer
import pandas as pd

from planted.core.errors import PlantedError, reading


def read_table(
    source: str | PathLike[str],
    *,
    header: bool | None = None,
    text: bool | Collection[str | int] = False,
) -> pd.DataFrame:
    """Read a table as people save it.

    Parameters
    ----------
    source : path
        The file.
    header : bool, optional
        Whether the first row names the columns. Without one, they are "0", "1", ...
    text : bool or collection
        Columns, by name or position, to keep exactly as typed (``007``); True keeps them all.

    Returns
    -------
    DataFrame
        Indexed by line number. ``attrs["skipped"]`` lists the lines left out, as (number, text).
    """
    with reading(source, "a table"):
        decoded = charset_normalizer.from_bytes(
            Path(source).read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"]
        ).best()
    lines = dict(enumerate(str(decoded or "").splitlines(), 1))
    body = {n: line for n, line in lines.items() if line.strip(",; \t")[:1] not in ("", "#", "%")}
    if not body:
        raise PlantedError(f"{source}: holds no table. Check that it is the right file.")
    last = body[max(body)]
    separator = next((mark for mark in "\t;," if mark in last), None)
    rows = {n: _split(line, separator) for n, line in body.items()}
    width = Counter(map(len, rows.values())).most_common(1)[0][0]
    start = min(n for n, row in rows.items() if len(row) == width)
    rows = {n: row for n, row in rows.items() if n >= start}
    for n, row in rows.items():
        if len(row) != width:
            raise PlantedError(f"{source}: line {n} has {len(row)} cells, not {width}. Mend it.")
    skipped = [(n, line) for n, line in lines.items() if n not in rows and line.strip()]
    table = pd.DataFrame(list(rows.values()), index=list(rows), dtype="str").rename(columns=str)
    if header is None:
        header = bool(_numbers(table.iloc[0]).isna().all())
    if header:
        table = table.iloc[1:].set_axis(rows[start], axis="columns")
    for position, name in enumerate(table.columns):
        kept = text if isinstance(text, bool) else name in text or position in text
        numbers = _numbers(table[name])
        if not kept and (numbers.notna() | (table[name] == "")).all():
            table[name] = numbers
    table.attrs["skipped"] = skipped
    return table


def find_column(table: pd.DataFrame, *names: str) -> str | None:
    """The first of `names` that the table has, whatever its letter case, as the table spells it."""
    columns = {str(column).strip().casefold(): column for column in table.columns}
    return next((columns[name.casefold()] for name in names if name.casefold() in columns), None)


def _split(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.split()
    return [cell.strip() for cell in next(csv.reader(io.StringIO(line), delimiter=separator))]


def _numbers(cells: pd.Series) -> pd.Series:
    return pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
