"""Fill an output folder all at once or not at all, without harming what a user keeps there.

Files are written to a hidden folder. One rename marks them complete, and they are then moved into
place; if a kill interrupts that, the next save or load finishes it. A list of checksums tells which
files are ours and untouched; only those are replaced unasked.
"""

import hashlib
import json
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from os import PathLike
from pathlib import Path

from planted.core.errors import PlantedError, unwritable

MANIFEST = ".planted.json"
_COMPLETE = ".planted-complete"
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
        abandoned = [path for path in folder.glob(".planted-*") if path.is_dir()]
        with tempfile.TemporaryDirectory(prefix=".planted-", dir=folder) as scratch:
            new = Path(scratch, "new")
            new.mkdir()
            yield new
            checksums = {path.name: _checksum(path) for path in sorted(new.iterdir())}
            check_folder(folder, checksums, overwrite=overwrite)
            (new / MANIFEST).write_text(json.dumps(checksums, indent=1))
            for path in filter(Path.exists, abandoned):
                path.rename(Path(scratch, path.name))
            try:
                new.rename(folder / _COMPLETE)
                settle(folder)
            finally:
                settle(folder)  # Ctrl-C must not stop it halfway.
    except OSError as error:
        raise unwritable(folder, error) from error
    finally:
        if created:
            with suppress(OSError):  # Succeeds only if nothing was written.
                folder.rmdir()


def check_folder(
    folder: Path, names: Iterable[str] = RESULT_FILES, *, overwrite: bool = False
) -> None:
    """Refuse to write `names` over a user's files, or to a folder that takes none."""
    try:
        with suppress(FileNotFoundError):
            if not stat.S_ISDIR(folder.stat().st_mode):
                raise PlantedError(
                    f"{folder}: is a file, not a folder. Choose another name for the output."
                )
        nearest = next(filter(os.path.lexists, [folder, *folder.parents]))
        tempfile.TemporaryFile(dir=nearest).close()
        settle(folder)
        ours = _own_files(folder)
    except OSError as error:
        raise unwritable(folder, error) from error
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


def settle(folder: Path) -> None:
    """Move a complete result into place, if one is waiting. Any step may be done again."""
    complete = folder / _COMPLETE
    if complete.is_symlink() or not complete.is_dir():
        return
    if (complete / MANIFEST).exists():
        names = json.loads((complete / MANIFEST).read_bytes())
        for name in _own_files(folder).difference(names):
            (folder / name).unlink()
        for path in sorted(complete.iterdir(), key=lambda path: path.name == MANIFEST):
            path.replace(folder / path.name)
    complete.rmdir()
