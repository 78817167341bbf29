"""The one page and one table that sum up a run over many files."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from planted.core import report, storage
from planted.core.folder import check_folder, writing

_PAGE, _TABLE = "index.html", "index.csv"


class Outcome(NamedTuple):
    """What became of one file: what was found in it, or why it failed."""

    done: bool
    lines: list[str]
    summary: dict[str, Any] | None = None


def check_index(output: Path, overwrite: bool) -> None:
    """Refuse, before any work, a folder in which the index could not be written."""
    check_folder(output, [_PAGE, _TABLE], overwrite=overwrite)


def write_index(
    output: Path, verb: str, rows: list[tuple[Path, Path, Outcome]], overwrite: bool
) -> Path:
    """Write the index of (input, its folder, its outcome) rows, and return the page's path."""
    records = []
    for path, folder, outcome in rows:
        record = {"file": str(path), "folder": folder.name if outcome.done else None}
        record["failure"] = None if outcome.done else outcome.lines[0]
        summary = (outcome.summary or {}).items()
        single = {key: value for key, value in summary if isinstance(value, int | float | str)}
        records.append(record | single | record)
    done = sum(outcome.done for _, _, outcome in rows)
    lines = [f"{done:,} of {len(rows):,} files are done. {_TABLE} has the figures of each."]
    listing = report.fill("planted.cli", "index.html", rows=rows)
    page = report.render(
        f"planted {verb}", lines, [report.Section("Files", widget=listing)], {}, {}
    )
    with writing(output, overwrite=overwrite) as staging:
        storage.write_table(pd.DataFrame(records).convert_dtypes(), staging / _TABLE)
        (staging / _PAGE).write_text(page, encoding="utf-8")
    return output / _PAGE
