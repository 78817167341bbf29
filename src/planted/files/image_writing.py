"""Write a mean and its sd in the format that `read_image` or `read_series` found."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from planted.files.geotiff import write_geotiff
from planted.files.netcdf import write_netcdf

_STALE = r"BSCALE|BZERO|BLANK|CHECKSUM|DATASUM|DATAMIN|DATAMAX|EXTNAME|EXTVER|INHERIT"
_TIME_CARDS = r"TIME.*|[BM]JDREF.?|OBJECT|TELESCOP|INSTRUME|RADESYS|EQUINOX|(RA|DEC)_OBJ"


def write_pair(folder: Path, mean: np.ndarray, sd: np.ndarray, origin: dict[str, Any]) -> None:
    """Write ``mean`` and ``sd``, each with the suffix of the format."""
    if origin["format"] == "netcdf":
        write_netcdf(folder / "mean.nc", mean, sd, origin)
        return
    for name, values in (("mean", mean), ("sd", sd)):
        if origin["format"] == "geotiff":
            write_geotiff(folder / f"{name}.tif", values, origin, spread=name == "sd")
        elif origin["format"] == "fits":
            _write_fits(folder / f"{name}.fits", values, origin)
        elif origin["format"] == "matrix":
            np.savetxt(folder / f"{name}.csv", values, delimiter=",", fmt="%.17g")
        elif origin["format"] == "npy":
            np.save(folder / f"{name}.npy", values)
        else:
            # A picture holds only whole grey levels, so it gets an exact TIFF beside it.
            _write_tiff(folder / f"{name}.tif", values, origin.get("pixel_size", [None]))
            if origin["format"] == "png" and values.ndim == 2:
                _write_png(folder / f"{name}.png", values, origin["bits"])


def write_light_curve(path: Path, table: pd.DataFrame, origin: dict[str, Any]) -> None:
    """Write the coordinates, MEAN and SD as a FITS table, in the input's units and time system."""
    from astropy.io import fits

    units = [*(origin["coordinate_units"] or [None]), origin["unit"], origin["unit"]]
    columns = [
        fits.Column(name.upper(), "26A", array=np.datetime_as_string(table[name].to_numpy(), "us"))
        if table[name].dtype.kind == "M"
        else fits.Column(name.upper(), "D", unit, array=table[name].to_numpy(float))
        for name, unit in zip(table.columns, units, strict=False)
    ]
    written = fits.BinTableHDU.from_columns(columns, name="LIGHTCURVE")
    cards = fits.Header.fromstring(origin["header"]).cards
    written.header.extend(card for card in cards if re.fullmatch(_TIME_CARDS, card.keyword))
    written.writeto(path, output_verify="silentfix+ignore")


def _write_fits(path: Path, values: np.ndarray, origin: dict[str, Any]) -> None:
    from astropy.io import fits

    with warnings.catch_warnings(action="ignore"):
        header = fits.Header.fromstring(origin["header"])
        dtype = np.float32 if header["BITPIX"] in (8, 16, -32) else np.float64
        for keyword in {keyword for keyword in header if re.fullmatch(_STALE, keyword)}:
            header.remove(keyword, remove_all=True)
        image = fits.PrimaryHDU(values.astype(dtype).reshape(origin["shape"]), header)
        image.header.add_history(f"Posterior {path.stem} from planted reconstruct")
        image.writeto(path, output_verify="silentfix+ignore")


def _write_tiff(path: Path, values: np.ndarray, pixel_size: list[float | None]) -> None:
    import tifffile

    options: dict[str, Any] = {"metadata": {"axes": "ZYX"[-max(values.ndim, 2) :]}}
    if all(pixel_size):
        options["resolution"] = [1 / size for size in reversed(pixel_size) if size]
        options["metadata"]["unit"] = "um"
    tifffile.imwrite(path, np.atleast_2d(values).astype(np.float32), imagej=True, **options)


def _write_png(path: Path, values: np.ndarray, bits: int) -> None:
    import imageio.v3 as imageio

    dtype = np.uint8 if bits <= 8 else np.uint16
    imageio.imwrite(path, np.clip(np.rint(values), 0, np.iinfo(dtype).max).astype(dtype))
