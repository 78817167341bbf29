"""The finished calls of a sweep or a run over many files. A kill loses only those under way.

The file has one line of JSON for the settings, then one for each call. Lines are only ever
appended, so the worst that a kill leaves is half a line, which the next run ignores.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from planted.core.errors import PlantedError, unwritable

STATE = "state"
"""The row that lists the settings which the calls themselves change, and so are not compared."""
_FORMAT = "planted sweep 1"


class Journal:
    """The outputs of each finished call, by its row."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self.finished: dict[int | str, dict[str, Any]] = {}
        self._file, self._heading, self._lock = file, b"", threading.Lock()

    def add(self, row: int | str, outputs: str) -> None:
        """Keep one call's outputs, which are JSON. Any thread may call this."""
        with self._lock:
            self.finished[row] = json.loads(outputs)
            if self._file is not None:
                line = f'{{"row": {json.dumps(row)}, "outputs": {outputs}}}\n'.encode()
                try:
                    self._file.write(self._heading + line)
                    self._file.flush()
                except OSError as error:
                    raise unwritable(Path(self._file.name).parent, error) from error
                self._heading = b""


@contextmanager
def resumed(path: Path | None, settings: dict[str, Any]) -> Iterator[Journal]:
    """Take up the calls in the file, if the same settings made them, and add to them."""
    if path is None:
        yield Journal()
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
    except OSError as error:
        raise unwritable(path.parent, error) from error
    try:
        journal, headings = Journal(file), []
        file.seek(0)
        for line in (lines := file.readlines()):
            with suppress(ValueError, KeyError, TypeError):
                if "row" in (entry := json.loads(line)):
                    journal.finished[entry["row"]] = dict(entry["outputs"])
                elif entry["format"] == _FORMAT:  # There are two if two runs began at once.
                    headings.append(dict(entry["settings"]))
        if lines and not headings:
            raise PlantedError(f"{path}: is not a sweep's record. Choose another folder.")
        for before in headings:
            names = (
                name for name in before | settings if name not in journal.finished.get(STATE, ())
            )
            if changed := [name for name in names if before.get(name) != settings.get(name)]:
                raise PlantedError(
                    f"{path.parent}: holds a sweep made with other settings "
                    f"({', '.join(changed)}). Restore them, or choose another folder."
                )
        # The heading goes with the first call, so that a sweep that fails at once binds no folder.
        heading = json.dumps({"format": _FORMAT, "settings": settings}).encode() + b"\n"
        journal._heading = b"\n" * (not lines[-1].endswith(b"\n")) if lines else heading
        yield journal
    finally:
        with suppress(OSError):  # Every line was flushed, or its failure already raised.
            file.close()
