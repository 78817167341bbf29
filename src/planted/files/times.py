"""Time in a table: spread over several columns, or a bare number such as 202401311200."""

import re
from contextlib import suppress

import pandas as pd

from planted.core.errors import PlantedError
from planted.core.strings import TEXT
from planted.files.cells import as_numbers
from planted.files.columns import find_column, words_of
from planted.files.dates import clock_seconds, expand_years, parse_dates

_PARTS = {
    "date": "date|datum|fecha",
    "year": "year|yr|yyyy|yy|jahr",
    "month": "month|mo|mon|mn|mm|monat",
    "quarter": "quarter|qtr|quartal",
    "day": "day|dy|da|dd|tag",
    "yday": "doy|yday|jday|day of year|julian day",
    "hour": "hour|hr|hh|stunde|time|zeit|uhrzeit|hhmm",
    "minute": "minute|min|mn|mm|mi",
    "second": "second|sec|ss",
}
_CLOCK_TIME = r"(?i)([01]?\d|2[0-4]):[0-5]\d(:[\d.,]+)? ?([ap]m)?"
_ZONE = re.compile("UTC?|GMT|CES?T|LST|(A|AK|C|E|H|M|P)[SD]T")


def join_times(
    table: pd.DataFrame, day_first: bool | None = None, without: str | None = None
) -> tuple[pd.Series, list[str]] | None:
    """The times that several columns give together, and those columns; None if there are none."""
    found: dict[str, str] = {}
    for name in table.columns.drop(without or []):
        fitting = (
            part for part, words in _PARTS.items() if re.fullmatch(words, words_of(str(name)))
        )
        if part := next((part for part in fitting if part not in found), None):
            found[part] = name
    ways = [
        ["date"],
        ["year", "month", "day"],
        ["year", "yday"],
        ["year", "month"],
        ["year", "quarter"],
        ["month", "day"],
        ["day"],
        ["yday"],
        [],
    ]
    used = next(way for way in ways if found.keys() >= {*way})
    if not used:
        return None
    if "hour" not in found and (name := _unnamed_clock(table, found, used, without)):
        found["hour"] = name
    clock = {} if used[-1] in ("month", "quarter") else _time_of_day(table, found)
    if len(used) + len(clock) < 2:
        return None
    column = {part: table[found[part]] for part in used}
    names, first = [*(found[part] for part in used), *clock], column[used[0]]
    if used[0].endswith("day") and first.dtype.kind in "iuf":  # Days since some start.
        return (first + sum(clock.values()) / 86400).rename(first.name), names
    if used[0].endswith("day") and not first.astype(TEXT).str.contains(r"\d").all():  # Monday.
        return None
    dates = parse_dates(first, day_first=day_first) if len(used) == 1 else _days(column)
    if (dates.dropna() != dates.dropna().dt.normalize()).any():  # It has its own time of day.
        return None
    times = dates + pd.to_timedelta(sum(clock.values()), "s")
    return times.rename(found.get("date", "date")), names


def _unnamed_clock(
    table: pd.DataFrame, found: dict[str, str], used: list[str], without: str | None
) -> str | None:
    """The column after the day's, if it is a time of day that tells a day's rows apart."""
    days, rows = [found[part] for part in used], table.head(1000)
    shared = rows.duplicated(days).sum()
    name = next(iter(rows.columns[max(map(list(rows).index, days)) + 1 :]), None)
    if not shared or name in (None, without):
        return None
    given = rows[name].dropna()
    if given.dtype.kind == "O":
        clock = given.astype(TEXT).str.fullmatch(_CLOCK_TIME).all()
    else:
        clock = given.dtype.kind == "i" and _ZONE.fullmatch(str(name)) and given.max() >= 100
    return name if clock and 2 * rows.duplicated([*days, name]).sum() <= shared else None


def _days(column: dict[str, pd.Series]) -> pd.Series:
    month = column.get("month", 1)
    if "quarter" in column:
        month = 3 * as_numbers(column["quarter"].astype(TEXT).str.strip("Qq")) - 2
    if isinstance(month, pd.Series) and month.dtype.kind == "O":
        month = parse_dates("1 " + month + " 2000").dt.month
    if "year" in column:
        year = expand_years(as_numbers(column["year"]))
    else:  # As with clock times, the start is 1970; or the next leap year, if one is needed.
        leap = ((month == 2) & (column["day"] == 29)).any()
        year = 1970 + 2 * leap + (pd.Series(month).diff() == -11).cumsum()
    days = pd.DataFrame({"year": year, "month": month, "day": column.get("day", 1)}).dropna()
    text = {part: as_numbers(cells).astype(int).astype(TEXT) for part, cells in days.items()}
    spelled = text["year"] + "-" + text["month"] + "-" + text["day"]
    dates = parse_dates(spelled.rename(year.name)).reindex(year.index)
    return dates + pd.to_timedelta(as_numbers(column["yday"]) - 1 if "yday" in column else 0, "D")


def _time_of_day(table: pd.DataFrame, found: dict[str, str]) -> dict[str, pd.Series]:
    """The seconds that each column adds. A "time" or "min" that is a measurement adds none."""
    if "hour" not in found:
        return {}
    name, hours = found["hour"], table[found["hour"]]
    if hours.dtype.kind == "O":
        seconds = clock_seconds(hours.astype(TEXT))
        return {name: seconds} if 0 < seconds.count() == hours.count() else {}
    shared = "year" in found or ("date" in found and not table[found["date"]].is_unique)
    daily = words_of(name) == "time" and not shared
    if hours.dtype.kind not in "iuf" or daily or hours.min() < 0 or hours.max() > 2400:
        return {}
    if hours.max() > 24:  # 1330 for 13:30.
        return {name: hours // 100 * 3600 + hours % 100 * 60} if (hours % 100).max() < 60 else {}
    added = {name: 3600 * hours}
    for part, unit in ("minute", 60), ("second", 1):
        if part not in found:
            break
        counts = table[found[part]]
        measured = words_of(str(counts.name)) == "min" and find_column(table, "max")
        if counts.dtype.kind not in "iuf" or measured or counts.min() < 0 or counts.max() > 60:
            break
        added[found[part]] = unit * counts
    return added


def as_coordinate(column: pd.Series, day_first: bool | None = None) -> pd.Series:
    """A column as dates, where it is text or compact stamps; or else as numbers."""
    if column.dtype.kind == "M":
        return column
    if column.dtype.kind not in "biuf":
        if not column.dropna().head(1000).str.fullmatch(r"[-+]?\d+[.,]?\d*").mean() > 0.5:
            return parse_dates(column, day_first=day_first)
        column = as_numbers(column)
    given = column.dropna()
    if len(given) and given.min() >= 10**5 and given.max() < 10**14 and not (given % 1).any():
        with suppress(PlantedError):  # Then they are plain numbers after all.
            dates = parse_dates(column)
            named = re.search("dat|month|stamp|yy", words_of(str(column.name)))
            # A counter could pass for a few months or hours, and Unix time for the 1700s.
            likely = dates.dt.year.min() >= 1800 and (
                given.max() > 10**7 or dates.dt.year.nunique() > 1
            )
            if (named and given.max() < 10**8) or (likely and dates.dt.year.max() < 2200):
                return dates
    return column
