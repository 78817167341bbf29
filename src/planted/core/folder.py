"""Fill an output folder all at once or not at all, without harming what a user keeps there.

Files are written to a hidden folder and then renamed into place. A list of checksums tells
the next run which files are ours and untouched; only those are replaced unasked.
"""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from os import PathLike
from pathlib import Path

from planted.core.errors import PlantedError

MANIFEST = ".planted.json"
RESULT_FILES = ("table.csv", "summary.json", "report.html")

_protected: ContextVar[frozenset[Path]] = ContextVar("protected", default=frozenset())


@contextmanager
def protecting(*inputs: Path | None) -> Iterator[None]:
    """Keep `writing` off these files, even if we wrote them or were told to overwrite."""
    token = _protected.set(frozenset(path.resolve() for path in inputs if path is not None))
    try:
        yield
    finally:
        _protected.reset(token)


@contextmanager
def writing(folder: str | PathLike[str], *, overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder, whose files replace the earlier output in `folder` on success."""
    folder = Path(folder)
    check_folder(folder, (), overwrite=overwrite)
    created = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".planted-", dir=folder) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            yield new
            checksums = {path.name: _checksum(path) for path in sorted(new.iterdir())}
            ours = check_folder(folder, checksums, overwrite=overwrite)
            (new / MANIFEST).write_text(json.dumps(checksums, indent=1))
            _swap(folder, new, old, ours | {*checksums, MANIFEST})
    except OSError as error:
        raise PlantedError(
            f"{folder}: cannot write there ({error.strerror or error}). "
            "Make room or choose another folder."
        ) from error
    finally:
        if created:
            with suppress(OSError):  # Succeeds only if nothing was written.
                folder.rmdir()


def check_folder(
    folder: Path, names: Iterable[str] = RESULT_FILES, *, overwrite: bool = False
) -> set[str]:
    """Refuse to write `names` over a user's files. Return the names of our own earlier files."""
    if folder.exists() and not folder.is_dir():
        raise PlantedError(
            f"{folder}: is a file, not a folder. Choose another name for the output."
        )
    ours = _own_files(folder)
    for name in {*names, *ours}:
        if (folder / name).resolve() in _protected.get():
            raise PlantedError(
                f"{folder / name}: saving would replace this input. Choose another folder."
            )
        if (folder / name).is_dir():
            raise PlantedError(f"{folder / name}: a folder is in the way. Choose another output.")
        if (folder / name).exists() and name not in ours and not overwrite:
            raise PlantedError(
                f"{folder / name}: exists, and planted did not write it or it was edited since. "
                "Choose another folder, or pass --overwrite (overwrite=True)."
            )
    return ours


def _own_files(folder: Path) -> set[str]:
    """The files in `folder` that an earlier run wrote and that have not changed since."""
    try:
        listed = dict(json.loads((folder / MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return set()
    present = (path for path in folder.iterdir() if path.name in listed and path.is_file())
    return {path.name for path in present if _checksum(path) == listed[path.name]}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _swap(folder: Path, new: Path, old: Path, replaced: set[str]) -> None:
    """Move the old files out and the new ones in; on any failure, move them all back."""
    moves = [(folder / name, old / name) for name in replaced if (folder / name).exists()]
    moves += [(path, folder / path.name) for path in new.iterdir()]
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(begun):
            if not source.exists():
                target.rename(source)
        raise
