"""A GeoTIFF's place on the Earth and its no-data code, which the answer keeps."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from planted.files.image import Measurements

_PLACE = {33550: "d", 33922: "d", 34264: "d", 34735: "H", 34736: "d", 34737: "s"}
"""The types of the pixel scale, tie points, transformation, and coordinate system's keys."""
_METADATA, _NO_DATA = 42112, 42113


def georeferenced(path: Path, image: Measurements) -> Measurements:
    """The image read from the TIFF at `path`, with its map tags, and gaps for no data."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        codes = (*_PLACE, _METADATA, _NO_DATA)
        tags = {str(code): page.tags[code].value for code in codes if code in page.tags}
        stored = np.dtype(page.dtype)
    if not tags:
        return image
    values, notes = image.values, image.notes
    if str(_NO_DATA) in tags:
        code = float(tags[str(_NO_DATA)].replace(",", "."))
        # The code is text, often with fewer digits than the single-precision number it stands for.
        missing = np.isclose(values, code, rtol=1e-6 * (stored.kind == "f"), atol=0)
        values = np.where(missing, np.nan, values)
        if missing.any():
            notes += (f"{missing.sum():,} pixel(s) with the no-data code {code:g} count as gaps.",)
    return replace(image, values=values, origin={"format": "geotiff", "tags": tags}, notes=notes)


def write_geotiff(path: Path, values: np.ndarray, origin: dict[str, Any], *, spread: bool) -> None:
    """Write floats with the input's tags. A `spread` takes the input's scale but not its offset."""
    import tifffile

    tags = {int(code): value for code, value in origin["tags"].items()}
    if _METADATA in tags:
        stale = "STATISTICS_|OFFSET" if spread else "STATISTICS_"
        tags[_METADATA] = re.sub(rf'\s*<Item name="({stale}).*?</Item>', "", tags[_METADATA])
    extra = [
        (code, "s", 0, value.encode(), True)
        if isinstance(value, str)
        else (code, _PLACE[code], np.size(value), np.ravel(value).tolist(), True)
        for code, value in tags.items()
    ]
    tifffile.imwrite(
        path,
        np.atleast_2d(values).astype(np.float32),
        photometric="minisblack",
        planarconfig="separate" if values.ndim == 3 else None,
        extratags=extra,
        metadata=None,
    )
