"""NetCDF files and xarray's labelled arrays, in and out.

Dimensions, coordinates and attributes are kept as plain values in `Measurements.origin`, so that
a result which was saved and loaded can still be given its labels back.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from planted.core.errors import PlantedError, import_extra
from planted.core.storage import plain
from planted.files.image import MOST_VALUES, Measurements

_OF_THE_DATA_ONLY = {"valid_range", "valid_min", "valid_max", "actual_range", "ancillary_variables"}


def is_netcdf(path: Path, start: bytes) -> bool:
    """Whether a file that begins with these bytes is NetCDF, classic or built on HDF5."""
    named = path.suffix.lower() in (".nc", ".nc4", ".cdf", ".netcdf")
    return named or start[:4] in (b"CDF\x01", b"CDF\x02")


def is_labelled(data: Any) -> bool:
    """Whether this is an xarray DataArray or Dataset, without importing xarray."""
    return type(data).__module__.startswith("xarray.")


def read_netcdf(path: Path, variable: str | None = None) -> Measurements:
    """Read the named variable, or else the one with the most dimensions."""
    xarray = import_extra("xarray", "geo")
    with (
        warnings.catch_warnings(action="ignore"),
        xarray.open_dataset(path, decode_coords="all", decode_timedelta=False) as dataset,
    ):
        return from_xarray(dataset, variable)


def from_xarray(data: Any, variable: str | None = None) -> Measurements:
    """The values of a DataArray or Dataset. Those along one dimension bring their coordinates."""
    array = _choose(data, variable) if hasattr(data, "data_vars") else data
    if array.size > MOST_VALUES or array.squeeze().ndim > 3:
        raise PlantedError(
            f"has the dimensions {dict(array.sizes)}. Select at most three, and "
            f"{MOST_VALUES:,} values."
        )
    if array.dtype.kind not in "biuf":
        raise PlantedError(f"holds {array.dtype} values. Give real numbers.")
    values = np.atleast_1d(np.array(array.squeeze(), float))
    described = array.encoding | array.attrs
    codes = [described[key] for key in ("_FillValue", "missing_value") if key in described]
    codes += [array.attrs["nodata"]] if "nodata" in array.attrs else []
    if array.attrs.keys() & {"_FillValue", "missing_value", "nodata"}:  # Not yet decoded.
        values[np.isin(values, np.hstack(codes).astype(array.dtype))] = np.nan
    # A packed variable's valid range is in the units in which it is stored.
    packed = (values - array.encoding.get("add_offset", 0)) / array.encoding.get("scale_factor", 1)
    low, high = described.get("valid_range", (-np.inf, np.inf))
    low, high = described.get("valid_min", low), described.get("valid_max", high)
    if np.asarray(low if np.isfinite(low) else high).dtype.kind == "f":
        packed = values
    slack = 1e-5 * np.abs(packed)
    values[(packed + slack < low) | (packed - slack > high)] = np.nan
    dropped = _OF_THE_DATA_ONLY | {"_FillValue", "missing_value"}
    origin = {
        "format": "netcdf",
        "name": "" if array.name is None else str(array.name),
        "unit": str(array.attrs.get("units", "")),
        "sizes": {str(name): size for name, size in array.sizes.items()},
        "attributes": {key: value for key, value in array.attrs.items() if key not in dropped},
        "coordinates": {str(name): _describe(axis) for name, axis in array.coords.items()},
        "no_data": np.hstack(codes)[0] if codes else None,
        "grid_mapping": described.get("grid_mapping"),
    }
    notes = (f"Read the variable {array.name}.",) if array is not data else ()
    return Measurements(values, None, _points(array.squeeze()), plain(origin), notes)


def to_xarray(mean: np.ndarray, sd: np.ndarray, origin: dict[str, Any]) -> Any:
    """A Dataset of ``mean`` and ``sd`` with the input's labels. Times are still encoded."""
    xarray = import_extra("xarray", "geo")
    sizes, described = origin["sizes"], origin["attributes"]
    placed = {"grid_mapping": origin["grid_mapping"]} if origin["grid_mapping"] else {}
    spread = {key: value for key, value in described.items() if key == "units"}
    variables = {
        name: (list(sizes), values.reshape(list(sizes.values())), attributes | placed)
        for name, values, attributes in (("mean", mean, described), ("sd", sd, spread))
    }
    coordinates = {
        name: (axis["dimensions"], np.array(axis["values"], axis["dtype"]), axis["attributes"])
        for name, axis in origin["coordinates"].items()
    }
    return xarray.Dataset(variables, coordinates)


def write_netcdf(path: Path, mean: np.ndarray, sd: np.ndarray, origin: dict[str, Any]) -> None:
    """Write both into one file, with the input's no-data code."""
    dataset = to_xarray(mean, sd, origin)
    for variable in dataset.variables.values():
        # An array in memory may have attributes that no file can hold.
        variable.attrs = {key: _storable(value) for key, value in variable.attrs.items()}
    code = np.nan if origin["no_data"] is None else float(origin["no_data"])
    encoding = {name: {"_FillValue": None} for name in dataset.coords}
    dataset.to_netcdf(path, encoding=encoding | {name: {"_FillValue": code} for name in dataset})


def _storable(value: Any) -> Any:
    numeric = np.asarray(value, object).ndim < 2 and all(
        type(item) in (int, float) for item in np.asarray(value, object).ravel()
    )
    return value if numeric else str(value)


def _choose(dataset: Any, variable: str | None) -> Any:
    names = [name for name, array in dataset.data_vars.items() if array.dtype.kind in "biuf"]
    if variable is None:
        most = max((dataset[name].ndim for name in names), default=0)
        chosen = names = [name for name in names if dataset[name].ndim == most]
    else:
        chosen = [name for name in names if str(name).casefold() == variable.casefold()]
    if not names:
        raise PlantedError("holds no variable of numbers. Check that it is the right file.")
    if len(chosen) != 1:
        cause = "has several variables" if variable is None else f"has no variable {variable!r}"
        listed = ", ".join(map(str, names[:20]))
        raise PlantedError(f"{cause}. Choose from {listed} with --variable.")
    return dataset[chosen[0]]


def _describe(axis: Any) -> dict[str, Any]:
    values, attributes = axis.to_numpy(), dict(axis.attrs)
    attributes.pop("bounds", None)
    if values.dtype.kind == "M" or hasattr(values.flat[0], "calendar"):
        from xarray.coding.times import encode_cf_datetime

        values, attributes["units"], attributes["calendar"] = encode_cf_datetime(values)
        values = np.asarray(values, float)
    elif values.dtype.kind == "m":
        values, attributes["units"] = values / np.timedelta64(1, "s"), "seconds"
    elif values.dtype.kind not in "biuf":
        values = values.astype(str)
    return {
        "dimensions": axis.dims,
        "values": values,
        "dtype": values.dtype.str,
        "attributes": attributes,
    }


def _points(array: Any) -> pd.DataFrame | None:
    """The times of a series, or the places of stations."""
    if array.ndim != 1:
        return None
    axes = {
        str(name): axis.to_numpy()
        for name, axis in array.coords.items()
        if axis.ndim == 1 and axis.dtype.kind in "iufMm"
    }
    own = {name: axes.pop(name) for name in map(str, array.dims) if name in axes}
    timed = any(axis.dtype.kind == "M" for axis in own.values())
    chosen = axes if 2 <= len(axes) <= 3 and not timed else own
    return pd.DataFrame(chosen) if chosen else None
