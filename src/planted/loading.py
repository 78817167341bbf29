"""Open a saved result again."""

import re
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any

import planted
from planted.core import storage
from planted.core.errors import PlantedError, reading
from planted.core.folder import settle
from planted.core.result import Result


def load(folder: str | PathLike[str], **unsaved: Any) -> Any:
    """Open the result that ``save`` or a command wrote to `folder`.

    Parameters
    ----------
    folder : path
        The output folder.
    **unsaved
        What a result needs but no file can hold, such as a flow's ``log_likelihood``.
    """
    with reading(folder, "a saved result"):
        settle(Path(folder))
    kind, values = storage.read(Path(folder))
    with reading(folder, "a saved result"):
        public = re.fullmatch(r"([a-z]+\.)?[A-Z][A-Za-z]*", kind)
        result_type = attrgetter(kind)(planted) if public else None
        if not (isinstance(result_type, type) and issubclass(result_type, Result)):
            raise PlantedError(f"{folder}: holds an unknown kind of result, {kind!r}.")
        return result_type(**values, **unsaved)
