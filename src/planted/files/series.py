"""Read a series or scattered samples: a table of any layout, or a light curve in FITS.

Columns are recognised by their usual names. Where that leaves a doubt, the reader asks.
"""

import itertools
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from os import PathLike, fspath
from pathlib import Path

import numpy as np
import pandas as pd

from planted.core.errors import PlantedError, reading
from planted.files.columns import row_numbers, with_clock
from planted.files.image import Measurements, is_fits
from planted.files.table import as_numbers, describe_skipped, find_column, parse_dates, read_table

_TIMES = r"(date ?time|time ?stamp|dates?|times?|t|[bhm]?jd|bt?k?jd|epoch|days?|year|datum)"
_PLANES = (
    ("x", "y"),
    *itertools.product(("lon", "long", "lng", "longitude"), ("lat", "latitude")),
    ("east", "north"),
    ("easting", "northing"),
    ("ra", "dec"),
)
_VALUES = (
    "pdcsap_flux",
    "flux",
    "sap_flux",
    "value",
    "mag",
    "magnitude",
    "rate",
    "rv",
    "mnvel",
    "signal",
    "y",
)
_ERRORS = r"(e|err|errvel|errors?|sigma|sig|sd|std|stddev|unc|uncertainty|noise)"
_FLAGS = ("quality", "sap_quality")


def read_series(
    source: str | PathLike[str],
    *,
    column: str | None = None,
    coordinates: Sequence[str] | None = None,
    errors: str | None = None,
    day_first: bool | None = None,
    covariates: Sequence[str] | None = None,
) -> Measurements:
    """Read values with their coordinates and error bars.

    Rows without a coordinate are left out, and those with a quality flag become gaps. A wide table
    of bare numbers is an image.

    Parameters
    ----------
    source : path
        A table that `read_table` takes, or FITS with a table.
    column, errors : str, optional
        The columns of the values and of their sd. ``errors="none"`` ignores the file's.
    coordinates : list of str, optional
        The column of the times, or the two or three of the positions.
    day_first : bool, optional
        Whether 01/02/2024 is in February, if no date in the file settles it.
    covariates : list of str, optional
        Columns of numbers or labels that may explain the values.
    """
    start = b""
    if fspath(source) != "-" and Path(source).is_file():
        with reading(source, "a table"), Path(source).open("rb") as file:
            start = file.read(8)
    table = _read_fits(source) if is_fits(Path(source), start) else read_table(source)
    try:
        named = table.attrs.get("header", True)
        if not named and table.shape[1] > 4 and column is None:
            grid = np.column_stack([as_numbers(table[name]) for name in table]).astype(float)
            return Measurements(
                grid, origin={"format": "matrix"}, notes=tuple(describe_skipped(table))
            )
        asked = [coordinates] if isinstance(coordinates, str) else coordinates
        aside = table[[_named(table, name) for name in covariates or ()]]
        table = table.drop(columns=aside.columns)
        return _measurements(table, *_roles(table, column, asked, errors), day_first, aside)
    except PlantedError as error:
        raise PlantedError(f"{source}: {error}") from error


def read_coordinates(
    source: str | PathLike[str],
    *,
    like: pd.DataFrame | None,
    day_first: bool | None = None,
    covariates: Sequence[str] = (),
) -> pd.DataFrame:
    """Read further points for the coordinates `like`: the same columns, or just as many.

    Those of the `covariates` that the file has follow them.
    """
    table = read_table(source)
    found = {name: table.pop(own) for name in covariates if (own := find_column(table, name))}
    wanted = ["index"] if like is None else list(like.columns)
    names = [find_column(table, name) for name in wanted]
    if None in names and table.shape[1] != len(wanted):
        raise PlantedError(f"{source}: must have the column(s) {', '.join(wanted)}. Name them.")
    chosen = table if None in names else table[names]
    points = pd.DataFrame({name: _coordinate(chosen[name], day_first) for name in chosen})
    return points.set_axis(wanted, axis="columns").assign(**found)


def _read_fits(source: str | PathLike[str]) -> pd.DataFrame:
    from astropy.io import fits

    with (
        reading(source, "FITS"),
        warnings.catch_warnings(action="ignore"),
        fits.open(source) as file,
    ):
        unit = next((unit for unit in file if not unit.is_image), None)
        if unit is None:
            raise PlantedError(
                f"{source}: holds no table or image. Check that it is the right file."
            )
        arrays = {name: unit.data[name] for name in unit.columns.names}
        table = pd.DataFrame(
            {
                n: np.array(a, float)
                for n, a in arrays.items()
                if a.ndim == 1 and a.dtype.kind in "iuf"
            }
        )
        unit.verify("silentfix+ignore")
        table.attrs["units"] = {item.name: item.unit for item in unit.columns}
        table.attrs["fits"] = {"format": "light curve", "header": unit.header.tostring()}
    return table


def _words(name: str) -> str:
    """A column's name in lower case, without its unit in brackets."""
    return re.sub(r"[\s_.-]+", " ", re.sub(r"[(\[].*", "", name)).strip().casefold()


def _named(table: pd.DataFrame, name: str) -> str:
    found = find_column(table, name)
    if found is None:
        raise PlantedError(f"has no column {name!r}. Choose from {', '.join(table.columns[:20])}.")
    return found


def _roles(
    table: pd.DataFrame, column: str | None, coordinates: Sequence[str] | None, errors: str | None
) -> tuple[list[str], str, str | None]:
    """The columns of the coordinates, the values and the error bars."""
    value = None if column is None else _named(table, column)
    error = None if errors is None or errors.casefold() == "none" else _named(table, errors)
    free = [
        n
        for n in table
        if n not in (value, error, find_column(table, *_FLAGS)) and table[n].notna().any()
    ]
    bars = [
        n
        for n in free
        if re.fullmatch(rf"(.* |[xy]|flux|mag)?{_ERRORS}|{_ERRORS} .*|dy", _words(n))
    ]
    free = [name for name in free if name not in bars]
    # A saved index is the coordinate only where no other column can be.
    if len(free) > 1 + (value is None) and _words(free[1]) not in map(_words, _VALUES):
        free = free[1:] if row_numbers(table[free[:1]]) else free
    if coordinates is not None:
        axes = [_named(table, name) for name in coordinates]
    else:
        axes = _axes(table, free, spare=int(value is None))
    free = [name for name in free if name not in axes]
    if not table.attrs.get("header", True) and value is None and len(free) == 2 and errors is None:
        first, last = table[axes[0]], as_numbers(table[free[1]])
        if not (
            (first.dtype.kind == "O" or first.is_monotonic_increasing) and (last.dropna() > 0).all()
        ):
            raise PlantedError(
                "has three columns without names. Name them time, value, error, or x, y, value."
            )
        return axes, free[0], free[1]
    if value is None:
        numeric = [name for name in free if table[name].dtype.kind in "biuf"] or free
        words = {_words(name): name for name in numeric}
        usual = [words[_words(name)] for name in _VALUES if _words(name) in words]
        if not free:
            raise PlantedError("has no column of values, or an empty one. Name it with --column.")
        if not usual and (len(numeric) > 1 or _is_mistyped(table, set(free) - set(numeric))):
            raise PlantedError(
                f"could hold its values in {', '.join(free[:20])}. Choose with --column."
            )
        value = (usual or numeric)[0]
    if errors is None:
        stem = re.escape(_words(value))
        own = [
            n
            for n in bars
            if re.fullmatch(rf"{stem} ?{_ERRORS}|{_ERRORS} {stem}|d{stem}", _words(n))
        ]
        plain = [name for name in bars if re.fullmatch(rf"y? ?{_ERRORS}", _words(name))]
        error = next(iter(own + plain), None)
    return axes, value, error


def _is_mistyped(table: pd.DataFrame, texts: set[str]) -> bool:
    """Whether a column of text is mostly numbers, and so may be the values with a slip in them."""
    return any(table[name].str.fullmatch(r"[-+\d.,eE]+").mean() > 0.5 for name in texts)


def _axes(table: pd.DataFrame, free: list[str], spare: int) -> list[str]:
    """Choose coordinates among the `free` columns, leaving `spare` for the values."""
    words = {_words(name): name for name in free}
    if len(free) <= spare:
        return []
    times = [name for word, name in words.items() if re.fullmatch(rf"{_TIMES}( .*)?", word)]
    if {"year", "month"} <= words.keys() and "date" not in words:
        raise PlantedError(
            "gives the year and the month apart. Join them in one column, as 2024-01."
        )
    if {"date", "time"} <= words.keys() and table[words["time"]].dtype.kind == "O":
        pair = table[[words["date"], words["time"]]].rename(columns=_words)
        table[words["date"]] = with_clock(pair)["date"]
        return [words["date"]]
    if times:
        return [words["date"]] if "date" in words else times[:1]
    for pair in _PLANES:
        if words.keys() >= {*pair} and len(free) >= 2 + spare:
            depth = ["z"] if "z" in words and len(free) >= 3 + spare else []
            return [words[word] for word in (*pair, *depth)]
    return free[:1]


def _coordinate(column: pd.Series, day_first: bool | None) -> pd.Series:
    if column.dtype.kind not in "biuf":
        if column.str.fullmatch(r"[-+]?\d+[.,]?\d*").mean() > 0.5:
            return as_numbers(column)
        return parse_dates(column, day_first=day_first)
    given = column.dropna()
    dated = "dat" in _words(str(column.name)) and given.between(100001, 299912).all()
    if len(given) and (dated or given.between(10000101, 29991231).all()) and (given % 1 == 0).all():
        with suppress(PlantedError):  # Then they are plain numbers after all.
            return parse_dates(column)
    return column


def _measurements(
    table: pd.DataFrame,
    axes: list[str],
    value: str,
    error: str | None,
    day_first: bool | None,
    aside: pd.DataFrame,
) -> Measurements:
    notes = describe_skipped(table)
    where = pd.DataFrame({name: _coordinate(table[name], day_first) for name in axes}, table.index)
    placed = where.notna().all(axis="columns").to_numpy()
    values = as_numbers(table[value]).to_numpy(float, na_value=np.nan)[placed]
    against = f" against {', '.join(axes)}" if axes else ""
    notes.append(f"Read column {value}{against}" + (f", with the sd in {error}." if error else "."))
    if not placed.all():
        notes.append(f"Left out {np.count_nonzero(~placed):,} row(s) without a coordinate.")
    flags = find_column(table, *_FLAGS)
    if flags is not None and table[flags].dtype.kind in "iuf" and (table[flags] == 0).any():
        flagged = (table[flags].to_numpy()[placed] != 0) & np.isfinite(values)
        values[flagged] = np.nan
        if flagged.any():
            notes.append(
                f"{np.count_nonzero(flagged):,} value(s) flagged in {flags} count as gaps."
            )
    noise = None
    if error is not None:
        noise = as_numbers(table[error]).to_numpy(float, na_value=np.nan)[placed]
        if count := np.count_nonzero(~(noise > 0) & np.isfinite(values)):
            notes.append(f"{count:,} value(s) without a positive error bar count as gaps.")
        noise[~(noise > 0)] = np.nan
    units = table.attrs.get("units", {})
    origin = table.attrs.get("fits", {"format": "table"}) | {
        "name": value,
        "unit": units.get(value),
    }
    origin["coordinate_units"] = [units.get(name) for name in axes]
    if not table.attrs.get("header", True):
        where.columns = pd.Index(["time"] if len(axes) == 1 else list("xyz"[: len(axes)]))
    elif "fits" in table.attrs:
        where = where.rename(columns=str.lower)
    coordinates = where[placed].reset_index(drop=True) if axes else None
    covariates = aside[placed].reset_index(drop=True) if aside.shape[1] else None
    return Measurements(values, noise, coordinates, origin, tuple(notes), covariates)
