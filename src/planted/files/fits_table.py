"""A FITS table, such as a light curve, as a DataFrame."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from planted.core.errors import PlantedError
from planted.core.strings import TEXT

_HARMFUL_BITS = {"KEPLER": 1130799, "K2": 1130799, "TESS": 17087}
"""The quality flags that spoil a measurement: lightkurve's default choice. The rest only inform."""
_TIME_SCALES = ("UTC", "TAI", "TT", "TDB", "TCB", "TCG", "UT1")
_MJD_ZERO = 2400000.5


def flagged(quality: np.ndarray, telescope: object) -> np.ndarray:
    """Which rows a column of quality flags condemns."""
    bits = _HARMFUL_BITS.get(str(telescope).strip().upper(), -1)
    return np.nan_to_num(quality).astype(np.int64) & bits != 0


def read_fits_table(path: Path) -> pd.DataFrame:
    """The first table's columns of single numbers or text. Null codes become NaN."""
    from astropy.io import fits

    with warnings.catch_warnings(action="ignore"), fits.open(path) as file:
        unit = next((unit for unit in file if not unit.is_image), None)
        if unit is None:
            raise PlantedError("holds no table or image. Check that it is the right file.")
        unit.verify("silentfix+ignore")
        header, columns, units, notes = unit.header.copy(), {}, {}, []
        for column in unit.columns:
            cells, units[column.name] = unit.data[column.name], column.unit
            if cells.shape[1:] == (2,) and column.coord_type in _TIME_SCALES:
                # A time in two parts. Astropy counts Julian days so.
                whole, part = np.array(cells, float).T
                if header.get("JDREF") == 0 and column.unit == "d":
                    whole, header["MJDREF"] = whole - _MJD_ZERO, 0.0
                    del header["JDREF"]
                columns[column.name] = whole + part
            elif cells.ndim == 1 and cells.dtype.kind in "SU":
                columns[column.name] = pd.Series(np.char.strip(cells.astype(str)), dtype=TEXT)
            elif cells.ndim == 1 and cells.dtype.kind in "iuf":
                columns[column.name] = values = np.array(cells, float)
                if isinstance(column.null, int):
                    null = values == column.null * (column.bscale or 1) + (column.bzero or 0)
                    values[null] = np.nan
                    notes += [
                        f"{null.sum():,} null value(s) in {column.name} count as gaps."
                    ] * bool(null.any())
        table = pd.DataFrame(columns)
        table.attrs = {"units": units, "notes": notes, "telescope": file[0].header.get("TELESCOP")}
        table.attrs["fits"] = {"format": "light curve", "header": header.tostring()}
    return table
