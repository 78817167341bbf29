"""Dates in the usual spellings. One spelling must fit a whole column, and only one may."""

import re
import warnings

import pandas as pd

from planted.core.errors import PlantedError
from planted.core.strings import TEXT
from planted.files.cells import locate

_COMPACT = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_REMEDY = "Write dates as 2024-01-31."


def parse_dates(column: pd.Series, *, day_first: bool | None = None) -> pd.Series:
    """Read a column of dates or times.

    Parameters
    ----------
    column : Series
        Text such as ``2024-01-31 12:00``, ``31.01.2024``, ``1/31/24`` or ``31 Jan 2024``, or
        whole numbers such as 20240131.
    day_first : bool, optional
        Whether 01/02/2024 is in February. Needed only if no date in the column settles it.

    Returns
    -------
    Series
        Of datetime64, with NaT for gaps. Times that name a zone are given in UTC.

    Examples
    --------
    >>> parse_dates(pd.Series(["01/02/2024", "13/02/2024"])).dt.month.tolist()
    [2, 2]
    """
    text = column.astype(TEXT).str.strip()
    if column.dtype.kind == "f":
        text = text.str.removesuffix(".0")
    text = text.mask(text == "")
    given = text.dropna()
    if given.empty:
        raise PlantedError(f"column {column.name} holds no dates. Check that it is the right one.")
    first = given.iloc[0]
    if re.fullmatch(r"[-\d]\d*(\.\d+)?", first):
        if len(first) not in _COMPACT or not first.isdecimal():
            raise PlantedError(
                f"{locate(text, first)} is a number, and no date like 20240131. If it counts days, "
                f"as spreadsheets do, format the cells as dates. {_REMEDY}"
            )
        readings = [_read(text, _COMPACT[len(first)])]
    elif parts := re.match(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)\b", first):
        if day_first is None and parts[1] == ".":
            day_first = True  # No country writes the month first with points.
        orders = [True, False] if day_first is None else [day_first]
        readings = [_read_in_order(text, order) for order in orders]
        if day_first is None and len(parts[2]) == 2:
            _refuse_year_first(text, readings)
    else:
        readings = [_read(text, "ISO8601")]
        if readings[0].count() < len(given):
            # Left alone, pandas would make up a year for "May" and a day for "12:30".
            dated = text.str.contains(r"^\d{4}|(?=.*[A-Za-z]{3}).*\d\d|^\d\d?/\d{4}$")
            readings.append(_read(text.where(dated), "mixed"))
    return _only_reading(text, readings)


def _read(text: pd.Series, spelling: str) -> pd.Series:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dates = pd.to_datetime(text, format=spelling, errors="coerce", utc=True)
    return dates.dt.tz_localize(None).where(dates.dt.year > 999)


def _read_in_order(text: pd.Series, day_first: bool) -> pd.Series:
    """Read the date strictly in one order, and add any time of day."""
    parts = text.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?:[ T,]+(.*))?$")
    day, month = (parts[0], parts[1]) if day_first else (parts[1], parts[0])
    century = parts[2].map(lambda year: "19" if year >= "69" else "20", na_action="ignore")
    year = parts[2].mask(parts[2].str.len() == 2, century + parts[2])
    valid = _read(year + "-" + month + "-" + day, "%Y-%m-%d")
    if parts[3].isna().all():
        return valid
    stamps = valid.dt.strftime("%Y-%m-%d ") + parts[3].fillna("00:00")
    dates = _read(stamps, "ISO8601")
    return dates if dates.count() == valid.count() else _read(stamps, "mixed")


def _refuse_year_first(text: pd.Series, readings: list[pd.Series]) -> None:
    """24-01-01, 24-01-02, ... is far likelier a run of days than one day in a run of years."""
    parts = text.str.extract(r"^(\d\d)[-/](\d\d)[-/](\d\d)\b")
    dates = _read(parts[0] + "-" + parts[1] + "-" + parts[2], "%y-%m-%d")
    spans = [other.max() - other.min() for other in readings if other.count() == text.count()]
    if dates.count() == text.count() and all(2 * (dates.max() - dates.min()) < s for s in spans):
        raise PlantedError(
            f"{locate(text, text.dropna().iloc[0])} may have the year first or last. {_REMEDY}"
        )


def _only_reading(text: pd.Series, readings: list[pd.Series]) -> pd.Series:
    best, *others = sorted(readings, key=lambda dates: -dates.count())
    failed = text[best.isna() & text.notna()]
    if len(failed):
        raise PlantedError(f"{locate(text, failed.iloc[0])} is not a date. {_REMEDY}")
    for other in others:
        differing = text[(other != best) & text.notna()]
        if other.count() == best.count() and len(differing):
            raise PlantedError(
                f"{locate(text, differing.iloc[0])} may have the day or the month first. {_REMEDY}"
            )
    return best.rename(text.name)
