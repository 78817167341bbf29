"""Matrices, from NumPy, SciPy and Matrix Market files or from a table."""

import io
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from planted.core.errors import PlantedError, reading
from planted.files.table import as_numbers, read_table
from planted.files.text import read_bytes, read_text

BINARY_SUFFIXES = (".npy", ".npz")
MATRIX_SUFFIXES = (*BINARY_SUFFIXES, ".mtx", ".mm")
MOST_ROWS = 200_000_000


def most_rows(size: int) -> int:
    """How many rows or nodes a text of `size` bytes may declare. Empty ones take memory too."""
    return min(10_000_000 + size, MOST_ROWS)


def suffix(path: str | PathLike[str]) -> str:
    """The ending that names a file's format, in lower case and without ``.gz``."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def read_matrix(path: str | PathLike[str]) -> np.ndarray | sparse.coo_array | pd.DataFrame:
    """Read ``.npy``, SciPy's ``.npz``, Matrix Market, or a table of numbers.

    A table comes back as a DataFrame, indexed by its row names if it has them; its ``attrs`` are
    those of `read_table`.
    """
    if suffix(path) == ".npy":
        with reading(path, "a NumPy array"):
            # Mapping checks the header's claim against the file's size before any allocation.
            mapped = np.load(path, mmap_mode="r", allow_pickle=False)
            return np.array(mapped, mapped.dtype.newbyteorder("="))
    if suffix(path) == ".npz":
        with reading(path, "a SciPy sparse matrix"):
            content = read_bytes(path)
            if "format" not in np.load(io.BytesIO(content), allow_pickle=False):
                raise PlantedError(
                    f"{path}: holds no SciPy sparse matrix. Save a dense matrix with numpy.save, "
                    "or a sparse one with scipy.sparse.save_npz."
                )
            return sparse.coo_array(sparse.load_npz(io.BytesIO(content)))
    if suffix(path) in MATRIX_SUFFIXES:
        return _read_matrix_market(path)
    table = read_table(path, text=[0])
    try:
        return table_as_matrix(table)
    except PlantedError as error:
        raise PlantedError(f"{path}: {error}") from error


def table_as_matrix(table: pd.DataFrame) -> pd.DataFrame:
    """The numbers of a table. A first column that names the rows becomes the index."""
    names = table.iloc[:, 0].astype("str")
    labelled = table.attrs.get("header") and names.tolist() == list(table.columns[1:])
    words = pd.to_numeric(names.str.replace(",", "."), errors="coerce").isna().all()
    named = labelled or words or str(table.columns[0]).startswith("Unnamed")
    cells = table.iloc[:, 1:] if named else table
    matrix = pd.DataFrame({name: as_numbers(cells[name]) for name in cells.columns})
    matrix.index = pd.Index(names.to_numpy()) if named else pd.RangeIndex(len(matrix))
    matrix.attrs = table.attrs
    return matrix


def _read_matrix_market(path: str | PathLike[str]) -> np.ndarray | sparse.coo_array:
    from scipy.io import mminfo, mmread

    content = read_text(path).strip().encode() + b"\n"
    with reading(path, "Matrix Market"):
        rows, columns, entries, *_ = mminfo(io.BytesIO(content))
        if max(rows, columns) > MOST_ROWS:
            raise PlantedError(
                f"{path}: claims {rows:,} by {columns:,}, and the limit is {MOST_ROWS:,} each way. "
                "Check its size line."
            )
        if rows > most_rows(len(content)):
            raise PlantedError(
                f"{path}: claims {rows:,} rows, nearly all of them empty. Check its size line."
            )
        if entries > 2 * len(content):
            raise PlantedError(
                f"{path}: claims {entries:,} entries but is too short for them. Get the whole file."
            )
        return mmread(io.BytesIO(content), spmatrix=False)
