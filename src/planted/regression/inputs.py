"""Turn a user's table and response into clean arrays, and record what that took."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from planted.core.errors import PlantedError

MAX_CELLS = 500_000_000
MAX_LEVELS = 50
_LARGEST = 1e100


@dataclass(frozen=True)
class Data:
    """Complete rows of numbers.

    `columns` has a row for each column of `X`: its ``feature`` name, the ``source`` column of the
    user's table and, for an indicator, the ``level`` of that column. `y` may still be text.
    """

    X: np.ndarray
    y: np.ndarray
    columns: pd.DataFrame
    notes: list[str]


def prepare(X: Any, y: Any, fewest_rows: int) -> Data:
    """Expand text columns to indicators, and leave out incomplete rows."""
    table, response = as_table(X), _as_response(y)
    if len(response) != len(table):
        raise PlantedError(f"X has {len(table):,} rows but y has {len(response):,}. Match them.")
    columns, notes = _plan(table)
    matrix = encode(table, columns)
    complete = ~np.isnan(matrix).any(axis=1) & response.notna().to_numpy()
    if not complete.all():
        notes.append(f"{np.sum(~complete):,} rows with an empty cell were left out.")
        matrix, response = matrix[complete], response[complete]
    if len(matrix) < fewest_rows:
        raise PlantedError(
            f"There are {len(matrix)} complete rows (n_samples={len(matrix)}), and this needs "
            f"{fewest_rows}. Add rows, or leave out columns with many empty cells."
        )
    values = response.to_numpy(float if _is_number(response) else str)
    numeric = (matrix, values) if _is_number(response) else (matrix,)
    if any(max(array.max(), -array.min()) > _LARGEST for array in numeric):
        raise PlantedError("The data holds infinite or enormous values. Empty those cells.")
    return Data(matrix, values, columns, notes)


def as_table(X: Any) -> pd.DataFrame:
    """A table with text for its column names; an array's are x0, x1, ..."""
    if not isinstance(X, pd.DataFrame):
        if np.prod(getattr(X, "shape", 0), dtype=float) > MAX_CELLS:
            raise PlantedError(f"X has over {MAX_CELLS:,} cells. Use fewer rows or columns.")
        try:
            array = np.asarray(X.toarray() if hasattr(X, "toarray") else X, dtype=_real(X))
        except (TypeError, ValueError) as error:
            raise PlantedError("X must be a DataFrame or a matrix of real numbers.") from error
        if array.ndim not in (1, 2):
            raise PlantedError(f"X must have a row for each sample, not shape {array.shape}.")
        array = array[:, None] if array.ndim == 1 else array
        return pd.DataFrame(array, columns=[f"x{i}" for i in range(array.shape[1])], copy=False)
    table = X.rename(columns=str).infer_objects()
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise PlantedError(f"Two columns are named {twice!r}. Rename one.")
    return table


def encode(table: pd.DataFrame, columns: pd.DataFrame) -> np.ndarray:
    """The matrix that `columns` describes, with NaN for empty cells."""
    if len(table) * len(columns) > MAX_CELLS:
        raise PlantedError(f"X has over {MAX_CELLS:,} cells. Use fewer rows or columns.")
    plain = columns["level"].isna().to_numpy()
    numbers = table[columns["source"][plain]].to_numpy(float, na_value=np.nan)
    if plain.all():
        return numbers
    matrix = np.empty((len(table), len(columns)))
    matrix[:, plain] = numbers
    for source, levels in columns[~plain].groupby("source")["level"]:
        cells = _text(table[source])
        for position, level in levels.items():
            matrix[:, position] = (cells == level).astype(float).mask(cells.isna())
    return matrix


def _plan(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    rows: list[tuple[str, str, str | None]] = []
    notes = []
    for name, dtype in table.dtypes.items():
        if dtype.kind in "biuf":
            rows.append((name, name, None))
            continue
        cells = _text(table[name])
        if not isinstance(dtype, pd.CategoricalDtype):
            _refuse_typos(f"Column {name!r}", cells)
        counts = cells.value_counts().sort_index()
        if not 1 < len(counts) <= min(MAX_LEVELS, len(table) / 2):
            notes.append(
                f"{name!r} was left out: it is text with {len(counts):,} different values."
            )
            continue
        # Each level is compared with the commonest.
        rows += [(f"{name}={level}", name, level) for level in counts.index.drop(counts.idxmax())]
    if not rows:
        raise PlantedError("X has no column of numbers or categories. Check the table.")
    return pd.DataFrame(rows, columns=["feature", "source", "level"], dtype="str"), notes


def _as_response(y: Any) -> pd.Series:
    array = np.asarray(y)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or array.dtype.kind in "cmM":
        raise PlantedError("y must be one column of real numbers or labels.")
    response = pd.Series(array, index=y.index if isinstance(y, pd.Series) else None).infer_objects()
    if _is_number(response):
        return response
    response = _text(response)
    numbers = pd.to_numeric(response, errors="coerce")
    if numbers.count() == response.count():
        return numbers
    _refuse_typos("The response", response)
    return response


def _refuse_typos(what: str, cells: pd.Series) -> None:
    """Text that is mostly numbers is a column of numbers with a slip in it."""
    values = cells.dropna()
    odd = values[pd.to_numeric(values.str.replace(",", "."), errors="coerce").isna()]
    if len(odd) < len(values) / 2 and values.nunique() > 5:
        cause = f"has {odd.iloc[0]!r} in row {odd.index[0]}" if len(odd) else "holds them as text"
        raise PlantedError(f"{what} looks like numbers but {cause}. Mend or empty such cells.")


def _text(cells: pd.Series) -> pd.Series:
    text = cells.astype("str").str.strip()
    return text.mask(text == "")


def _is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def _real(X: Any) -> type:
    if np.iscomplexobj(X):
        raise TypeError("complex numbers")
    return float
