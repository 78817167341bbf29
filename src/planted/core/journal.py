"""A sweep's finished calls, kept so that a run that is killed loses only those under way.

The file has one line of JSON for the settings, then one for each call. Lines are only ever
appended, so the worst that a kill leaves is half a line, which the next run ignores.
"""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from planted.core.errors import PlantedError
from planted.core.fingerprint import describe_function, digest

FILE = "sweep.jsonl"
_FORMAT = "planted sweep 1"


class Journal:
    """The outputs of each finished call, by its row; after `resume`, also on disk."""

    def __init__(self) -> None:
        self.finished: dict[int, dict[str, Any]] = {}
        self._file: IO[bytes] | None = None
        self._heading = b""
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file is not None:
            with suppress(OSError):  # Every line was flushed, or its failure already raised.
                self._file.close()

    def resume(
        self,
        folder: Path,
        function: Callable[..., Any],
        grid: dict[str, list[Any]],
        repeats: int,
        entropy: list[int],
    ) -> None:
        """Take up the calls in `folder`, if the same sweep made them, and add to them."""
        settings = describe_function(function) | {
            "over": list(grid),
            **{f"over[{name!r}]": digest(values) for name, values in grid.items()},
            "repeats": int(repeats),
            "rng": entropy,
        }
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._file = (folder / FILE).open("a+b")
            self._file.seek(0)
            lines = self._file.readlines()
        except OSError as error:
            raise _unwritable(folder, error) from error
        if not lines:
            # Written with the first call, so that a sweep that fails at once binds no folder.
            self._heading = json.dumps({"format": _FORMAT, "settings": settings}).encode() + b"\n"
            return
        # There is a second heading if two runs began in this folder at once.
        for line in [lines[0], *(line for line in lines[1:] if line.startswith(b'{"format"'))]:
            _check_settings(folder, line, settings)
        self._heading = b"" if lines[-1].endswith(b"\n") else b"\n"
        for line in lines[1:]:
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                self.finished[entry["row"]] = dict(entry["outputs"])

    def add(self, row: int, outputs: str) -> None:
        """Keep one call's outputs, which are JSON. Any thread may call this."""
        with self._lock:
            self.finished[row] = json.loads(outputs)
            if self._file is None:
                return
            line = f'{{"row": {row}, "outputs": {outputs}}}\n'.encode()
            try:
                self._file.write(self._heading + line)
                self._file.flush()
            except OSError as error:
                raise _unwritable(Path(self._file.name).parent, error) from error
            self._heading = b""


def _check_settings(folder: Path, line: bytes, settings: dict[str, Any]) -> None:
    before = None
    with suppress(ValueError, KeyError, TypeError):
        heading = json.loads(line)
        before = dict(heading["settings"]) if heading["format"] == _FORMAT else None
    if before is None:
        raise PlantedError(f"{folder / FILE}: is not a sweep's record. Choose another folder.")
    changed = [name for name in before | settings if before.get(name) != settings.get(name)]
    if changed:
        raise PlantedError(
            f"{folder}: holds a sweep made with other settings ({', '.join(changed)}). "
            "Restore them, or choose another folder."
        )


def _unwritable(folder: Path, error: OSError) -> PlantedError:
    return PlantedError(
        f"{folder}: cannot write there ({error.strerror or error}). "
        "Make room or choose another folder."
    )
