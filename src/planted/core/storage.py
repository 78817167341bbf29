"""The saved form of a result: CSV for tables, NPZ for arrays, JSON for the rest. No pickle.

A spreadsheet runs a cell that starts with ``=``, ``+``, ``-`` or ``@`` as a formula. Such text is
written behind an apostrophe, which reading takes off again.
"""

import json
import math
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from planted.core.errors import PlantedError, reading
from planted.core.strings import EXACT, TEXT
from planted.core.version import __version__

FORMAT_VERSION = 1

_NEEDS_GUARD = r"^$|^'|^(?!-\d+(?:\.\d+)?$)\s*[=+\-@]|^[\t\r]"


def plain(value: Any) -> Any:
    """Convert to what strict JSON holds. NaN and infinity become None."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, PathLike):
        return fspath(value)
    return value if value is None or isinstance(value, int | str) else str(value)


def write(folder: Path, kind: str, values: dict[str, Any]) -> None:
    """Write a result's fields into an empty folder."""
    summary, settings = values.pop("summary"), values.pop("settings")
    tables, arrays, others = {}, {}, {}
    for name, value in values.items():
        if isinstance(value, pd.DataFrame):
            write_table(value, folder / f"{name}.csv")
            tables[name] = [[str(column), str(dtype)] for column, dtype in value.dtypes.items()]
        elif isinstance(value, np.ndarray):
            arrays[name] = value
        else:
            others[name] = plain(value)
    if arrays:
        np.savez(folder / "arrays.npz", allow_pickle=False, **arrays)
    stored = {"kind": kind, "tables": tables, "arrays": list(arrays), "values": others}
    document = summary | {
        "settings": settings,
        "format_version": FORMAT_VERSION,
        "planted_version": __version__,
        "stored": stored,
    }
    (folder / "summary.json").write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


def read_summary(folder: Path) -> dict[str, Any]:
    """The summary of the result in `folder`, without its tables and arrays."""
    return _read_document(folder)[0]


def _read_document(folder: Path) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    with reading(folder / "summary.json", "a saved result"):
        summary = json.loads((folder / "summary.json").read_bytes())
        version, writer = summary.pop("format_version"), summary.pop("planted_version")
        if version > FORMAT_VERSION:
            raise PlantedError(f"{folder}: saved by planted {writer}. Upgrade to open it.")
        return summary, summary.pop("settings"), summary.pop("stored")


def read(folder: Path) -> tuple[str, dict[str, Any]]:
    """Return the kind and the fields of the result that `write` left in `folder`."""
    summary, settings, stored = _read_document(folder)
    with reading(folder / "summary.json", "a saved result"):
        kind, tables, arrays = stored["kind"], stored["tables"], stored["arrays"]
        values = stored["values"] | {"summary": summary, "settings": settings}
    for name, columns in tables.items():
        with reading(folder / f"{name}.csv", "a saved table"):
            values[name] = _read_table(folder / f"{name}.csv", dict(columns))
    if arrays:
        path = folder / "arrays.npz"
        with reading(path, "saved arrays"), np.load(path) as file:
            values |= {name: file[name] for name in arrays}
    return kind, values


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a CSV in which text stays text when a spreadsheet opens it."""
    guarded = table.copy(deep=False)
    for column, dtype in table.dtypes.items():
        if dtype.kind not in "biufM":
            guarded[column] = _guard(table[column])
    guarded.columns = _guard(table.columns.to_series())
    guarded.to_csv(path, index=False, lineterminator="\r\n")


def _guard(cells: pd.Series) -> pd.Series:
    text = cells.astype(TEXT)
    return text.mask(text.str.contains(_NEEDS_GUARD, na=False), "'" + text)


def _read_table(path: Path, dtypes: dict[str, str]) -> pd.DataFrame:
    if not dtypes:
        return pd.DataFrame()
    numeric = {name for name, d in dtypes.items() if pd.api.types.pandas_dtype(d).kind in "biuf"}
    table = pd.read_csv(
        path,
        header=0,
        names=list(dtypes),
        dtype={name: dtype if name in numeric else TEXT for name, dtype in dtypes.items()},
        keep_default_na=False,
        na_values=[""],
        **EXACT,
    )
    for name in dtypes.keys() - numeric:
        text = table[name].str.removeprefix("'")
        table[name] = text.astype(object).astype(dtypes[name]).where(text.notna())
    return table
