"""Rows of totals and means under a table. Their names raise the question; their numbers decide."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from planted.core.errors import PlantedError
from planted.files.cells import as_numbers, is_number

_STATISTICS = {
    r"(grand )?totals?|sum|summe|gesamt": lambda x: [x.sum()],
    r"mean|average|avg|mittelwert": lambda x: [x.mean()],
    r"median": lambda x: [x.median()],
    r"s\.?d\.?|st\.? ?d(ev)?|standard deviation": lambda x: [x.std(), x.std(ddof=0)],
    r"s\.?e\.?|sem": lambda x: [x.sem()],
    r"var(iance)?": lambda x: [x.var(), x.var(ddof=0)],
    r"min(imum)?": lambda x: [x.min()],
    r"max(imum)?": lambda x: [x.max()],
    r"n|count": lambda x: [x.count()],
}
_ALSO_NAMES = re.compile(r"(min|max|n|count):?", re.I)


def label_of(row: list[str]) -> str | None:
    """The pattern of the statistic that a row's first word names."""
    word = next(filter(None, row), "").removesuffix(":")
    return next((pattern for pattern in _STATISTICS if re.fullmatch(pattern, word, re.I)), None)


def needs_company(row: list[str]) -> bool:
    """Whether the row counts only beside other statistics. Alone, Max may be a name."""
    return bool(_ALSO_NAMES.fullmatch(next(filter(None, row), "")))


def holds_statistic(row: list[str], table: pd.DataFrame) -> bool:
    """Whether half of a row's numbers are, to their digits, the named statistic of the table."""
    statistic, agree = _STATISTICS[label_of(row) or ""], []
    for cell, name in zip(row[:60], table.columns, strict=False):
        with suppress(PlantedError):
            if is_number(cell):
                column = as_numbers(table[name]).astype(float)
                mark = table.attrs.get("decimal") or "."
                stated = as_numbers(pd.Series([cell]), decimal=mark).iloc[0]
                digits = len(re.split(r"\D", cell.partition(mark)[2])[0])
                # The cells above may be rounded too.
                close = np.isclose(statistic(column), stated, rtol=2e-3, atol=0.51 * 10.0**-digits)
                agree.append(bool(close.any()))
    return 2 * sum(agree) >= len(agree)
