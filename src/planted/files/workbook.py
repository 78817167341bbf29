"""One sheet of an Excel workbook as tab-separated text, so that it is read like any table."""

import csv
import datetime
import io
import warnings
import zipfile
from os import PathLike

import openpyxl

from planted.core.errors import PlantedError, reading
from planted.files.text import check_size


def sheet_as_text(
    content: bytes, source: str | PathLike[str], sheet: str | None
) -> tuple[bytes, list[str]]:
    """The named sheet, or the first visible one with a table, and a note. Line n is row n."""
    with reading(source, "an .xlsx workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They concern styles and charts.
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(source, sum(member.file_size for member in archive.infolist()))
            if "[Content_Types].xml" not in archive.namelist():
                raise PlantedError(
                    f"{source}: is a ZIP archive, but no .xlsx workbook. Unpack it, or save the "
                    "table as .xlsx or CSV."
                )
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        if sheet is not None and sheet not in book.sheetnames:
            names = ", ".join(book.sheetnames)
            raise PlantedError(f"{source}: has no sheet {sheet!r}. Choose one of: {names}.")
        shown = [page for page in book.worksheets if page.sheet_state == "visible"]
        rows, title = list[list[str]](), None
        for page in shown if sheet is None else [book[sheet]]:
            page.reset_dimensions()  # Some programs write a wrong size.
            cells = list(page.iter_rows(values_only=True))
            filled = [[cell for cell in row if cell is not None] for row in cells]
            prose = all(len(row) < 2 and all(isinstance(c, str) for c in row) for row in filled)
            if not prose or (title is None and any(filled)):
                rows, title = [list(map(_spell, row)) for row in cells], page.title
            if not prose:
                break
    others = ", ".join(page.title for page in shown if page.title != title)
    notes = (
        [f"Read sheet {title}; --sheet picks another ({others})."] if others and not sheet else []
    )
    width = max(map(len, rows), default=0)
    check_size(source, width * len(rows))
    text = io.StringIO()
    padded = (row + [""] * (width - len(row)) if any(row) else [] for row in rows)
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(padded)
    return text.getvalue().encode(), notes


def _spell(value: object) -> str:
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else " ".join(str(value).splitlines())
