"""A Parquet file as the table that the same data would give as text."""

import io
from collections.abc import Callable

import pandas as pd

from planted.core.errors import import_extra
from planted.core.strings import TEXT


def parquet_table(content: bytes, as_text: Callable[[int, str], bool]) -> pd.DataFrame:
    """Numbers, dates in UTC, or text; text too where `as_text` says so of a position and name."""
    import_extra("pyarrow", "formats")
    table = pd.read_parquet(io.BytesIO(content))
    table = table.reset_index(drop=table.index.name is None and table.index.dtype.kind == "i")
    table = table.rename(columns=str).set_axis(pd.RangeIndex(1, len(table) + 1))
    for position, (name, column) in enumerate(table.items()):
        kind = "O" if as_text(position, str(name)) else column.dtype.kind
        if kind == "M":
            table[name] = pd.to_datetime(column, utc=True).dt.tz_localize(None)
        elif kind == "m":
            table[name] = column.dt.total_seconds()
        elif kind in "biuf" or (
            column.dtype == object and pd.api.types.infer_dtype(column) == "decimal"
        ):
            exact = kind in "biu" and not column.hasnans
            table[name] = column.to_numpy() if exact else column.astype(float)
        else:
            table[name] = column.astype(TEXT)
    table.attrs = {"header": True, "skipped": [], "units": {}, "notes": []}
    return table
