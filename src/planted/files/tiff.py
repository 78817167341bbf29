"""TIFF stacks: plain, ImageJ and OME.

tifffile reads what it can of a damaged file, and fills the rest with zeros or leaves it out. So
the header's claims are compared with the file's length here, before any pixel is read.
"""

import logging
import math
import re
import struct
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from planted.core.errors import PlantedError
from planted.core.threads import thread_map
from planted.files.frames import Reader
from planted.files.stack import Stack, check_shape, microns, raw_reader, seconds, truncated

logging.getLogger("tifffile").addHandler(logging.NullHandler())

_PRINT_DPI = (1, 2.54, 72, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 360, 400, 600, 1200)
_MOST_OME_PLANES = 10**7


def open_tiff(path: Path) -> Stack:
    """Read the header of a TIFF file."""
    file = tifffile.TiffFile(path)
    try:
        stack = _open(path, file)
    except BaseException:
        file.close()
        raise
    weakref.finalize(stack.read, file.close)
    return stack


def _open(path: Path, file: Any) -> Stack:
    _check_header(file)
    page = file.pages.first
    series = [item for item in file.series if item.keyframe.shape == page.shape]
    stored = tuple(page.shape)
    depth = len(series[0].shape) - len(stored)
    sizes: tuple[int, ...]
    if len(series) > 1 and not file.is_ome:  # Written a frame or a batch at a time.
        axes, sizes = "Q", (sum(item.size for item in series) // page.size,)
    else:
        axes, sizes = series[0].axes[:depth], tuple(series[0].shape[:depth])
        series = [item for item in series if item.shape == series[0].shape]
        axes, sizes = "P" + axes, (len(series), *sizes)
    count = sum(item.size for item in series) // page.size
    if count != math.prod(sizes):  # A page one pixel high or wide loses an axis.
        axes, sizes = "Q", (count,)
    claimed = (file.imagej_metadata or {}).get("images", 0)
    if file.is_shaped and len(series) == 1:
        claimed = _shaped_size(page) // page.size
    if claimed > count:
        raise truncated(f"{count:,} of its {claimed:,} images are there")
    check_shape(sizes, (page.imagelength, page.imagewidth))
    if len(series) == 1 and series[0].dataoffset is not None and series[0].parent is file:
        dtype = page.dtype.newbyteorder(file.byteorder)
        read = raw_reader(path, series[0].dataoffset, count, stored, dtype)
    else:
        read = _page_reader([frame for item in series for frame in item.pages], count)
    axes = re.sub("[^TZCP]", "Q", axes.replace("R", "P"))
    left = len(file.series) - len(series)
    notes = (f"Left out {left} image(s) of another size in the same file.",) if left else ()
    axes, sizes, plane, read = _arrange_samples(page, axes, sizes, read)
    return Stack(axes, sizes, plane, page.dtype, read, notes=notes, **_calibration(file))


def _check_header(file: Any) -> None:
    if not file.pages:
        raise truncated("no image is there")
    page = file.pages.first
    check_shape((page.imagedepth,), (page.imagelength, page.imagewidth, page.samplesperpixel))
    for tag in re.findall(r"<(?:\w+:)?Pixels\b[^>]*>", file.ome_metadata or ""):
        planes = math.prod(map(int, re.findall(r"Size[TZC]=[\"'](\d+)", tag)))
        if planes > _MOST_OME_PLANES:
            raise PlantedError(
                f"claims {planes:,} planes, past the limit of {_MOST_OME_PLANES:,} for OME-TIFF. "
                "Check that it is whole, or split it."
            )
    # In a whole file, the last page points to no further one.
    file.filehandle.seek(file.pages.next_page_offset)
    pointer = file.filehandle.read(file.tiff.offsetsize)
    if len(pointer) < file.tiff.offsetsize or struct.unpack(file.tiff.offsetformat, pointer)[0]:
        raise truncated(f"it breaks off after page {len(file.pages):,}")


def _shaped_size(page: Any) -> int:
    """The number of values that tifffile's own description claims."""
    shape = re.search(r'"shape": \[([\d, ]+)\]', page.shaped_description or "")
    return math.prod(map(int, shape[1].split(","))) if shape else 0


def _page_reader(pages: list[Any], count: int) -> Reader:
    present = [page for page in pages if page is not None]
    if len(present) < count:
        raise truncated(f"{len(present):,} of its {count:,} images are there")
    for number, page in enumerate(pages, 1):
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        few = len(page.dataoffsets) < math.prod(page.keyframe.chunked)
        if few or max(ends) > page.parent.filehandle.size:
            raise truncated(f"the pixels of page {number:,} are not all there")
    handles = {id(page.parent): page.parent.filehandle for page in pages}.values()
    for handle in handles:
        handle.open()  # The other files of an OME series are closed until now.
        handle.set_lock(True)
    first = pages[0].keyframe

    def read(positions: np.ndarray) -> np.ndarray:
        out = np.empty((len(positions), *first.shape), first.dtype)
        thread_map(lambda i: pages[positions[i]].asarray(out=out[i], maxworkers=1), range(len(out)))
        return out

    return read


def _arrange_samples(
    page: Any, axes: str, sizes: tuple[int, ...], read: Reader
) -> tuple[str, tuple[int, ...], tuple[int, ...], Reader]:
    """Keep colour as a plane's last axis, and make any other axis within a page a stack's axis."""
    inner = page.axes.replace("Y", "").replace("X", "")
    if not inner:
        return axes, sizes, page.shape, read
    if len(inner) > 1:
        raise PlantedError("holds colour volumes within one page. Export one channel as a stack.")
    place = page.axes.index(inner)
    count, picture = page.shape[place], (page.imagelength, page.imagewidth)
    # tifffile stores an array of three or four frames as the colours of one page.
    few_frames = place == 0 and page.is_shaped and math.prod(sizes) == 1
    if inner == "S" and not few_frames and (count == 2 or page.photometric.name != "MINISBLACK"):
        return axes, sizes, (*picture, count), lambda at: np.moveaxis(read(at), place + 1, -1)

    def read_inner(positions: np.ndarray) -> np.ndarray:
        pages, which = np.unique(positions // count, return_inverse=True)
        return np.moveaxis(read(pages), place + 1, 1)[which, positions % count]

    label = "Q" if few_frames else inner.replace("S", "C")
    return axes + label, (*sizes, count), picture, read_inner


def _calibration(file: Any) -> dict[str, Any]:
    """The fields of a `Stack` that come from metadata."""
    if file.is_ome:
        return _ome_calibration(file.ome_metadata)
    page, imagej = file.pages.first, file.imagej_metadata or {}
    unit = imagej.get("unit") or {2: "inch", 3: "cm", 4: "mm", 5: "um"}.get(page.resolutionunit)
    across, down = (1 / count if count else None for count in page.resolution)
    down_unit = imagej.get("yunit", unit)
    height, width = _length(down, down_unit), _length(across, unit)
    interval = seconds(imagej.get("finterval"), imagej.get("tunit", "s"))
    return {
        "pixel_size": (height, width),
        "frame_interval": interval or seconds(down, down_unit),
        "still": bool(height and width and math.isclose(height, width, rel_tol=0.01)),
    }


def _length(value: float | None, unit: object) -> float | None:
    """A resolution for screens or printers is no calibration."""
    size = microns(value, unit)
    if size and unit in ("inch", "cm"):
        dpi = 25400 / size
        return (
            None if any(math.isclose(dpi, usual, rel_tol=0.015) for usual in _PRINT_DPI) else size
        )
    return size


def _ome_calibration(xml: str) -> dict[str, Any]:
    pixels = _listed(tifffile.xml2dict(xml)["OME"]["Image"])[0]["Pixels"]
    height, width = (
        microns(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "YX"
    )
    interval = seconds(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    stamped = [
        plane
        for plane in _listed(pixels.get("Plane", []))
        if "DeltaT" in plane and not plane.get("TheZ") and not plane.get("TheC")
    ]
    if interval is None and len(stamped) > 1:
        steps = np.diff(sorted(float(plane["DeltaT"]) for plane in stamped))
        interval = seconds(float(np.median(steps)), stamped[0].get("DeltaTUnit", "s"))
    names = [str(item["Name"]) for item in _listed(pixels.get("Channel", [])) if "Name" in item]
    return {
        "pixel_size": (height, width),
        "frame_interval": interval,
        "channels": tuple(names),
        "still": bool(height and height == width),
    }


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
