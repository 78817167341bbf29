"""From a file, a compressed file or standard input to text."""

import bz2
import gzip
import io
import lzma
import re
import sys
from os import PathLike, fspath
from pathlib import Path

import charset_normalizer

from planted.core.errors import PlantedError, reading

MAX_BYTES = 4 * 2**30

_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]
_PACKERS = {rb"\x1f\x8b": gzip, rb"BZh\d1AY&SY": bz2, rb"\xfd7zXZ\0": lzma}


def read_bytes(source: str | PathLike[str]) -> bytes:
    """The content of a file, unpacked if it is gzip, bzip2 or xz. ``"-"`` is standard input."""
    with reading(source, "a file"):
        if fspath(source) == "-":
            content = sys.stdin.buffer.read()
        else:
            check_size(source, Path(source).stat().st_size)
            content = Path(source).read_bytes()
        packer = next((_PACKERS[mark] for mark in _PACKERS if re.match(mark, content)), None)
        if packer is None:
            return content
        unpacked = io.BytesIO()
        with packer.open(io.BytesIO(content)) as file:
            while piece := file.read(2**24):
                unpacked.write(piece)
                check_size(source, unpacked.tell())
        return unpacked.getvalue()


def check_size(source: str | PathLike[str], size: int) -> None:
    """Refuse more text than `MAX_BYTES`."""
    if size > MAX_BYTES:
        raise PlantedError(f"{source}: holds over {MAX_BYTES >> 30} GB of text. Use a part of it.")


def decode(content: bytes, source: str | PathLike[str]) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252. Every kind of line end becomes ``\\n``."""
    # The library's own ranking and threshold are made for prose, and misjudge tables.
    matches = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=100)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    text = "" if match is None else str(match)
    controls = re.findall("[\0-\x08\x0e-\x19]", (text or content[:4096].decode("latin-1"))[:4096])
    if "\0\0\0" in text[:4096] or "\0" in text[:4] or len(controls) > 40 or (controls and not text):
        raise PlantedError(
            f"{source}: is of an unknown kind: not text, nor any format that is read here. "
            "Export it as CSV or TIFF."
        )
    if match is None:
        raise PlantedError(f"{source}: is text in an unknown encoding. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_text(source: str | PathLike[str]) -> str:
    """The text that `read_bytes` gives, with ``\\n`` line ends."""
    return decode(read_bytes(source), source)
