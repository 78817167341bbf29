"""Which column of a table is which: found by name, or known for what it holds."""

import re
import unicodedata

import pandas as pd

from planted.core.strings import TEXT

_COUNTERS = r"(.* )?id|index|(row|record) ?(names?|numbers?|no|id)?"


def folded(name: object) -> str:
    """A name without its letter case and surrounding spaces."""
    return unicodedata.normalize("NFC", str(name)).strip().casefold()


def words_of(name: str) -> str:
    """A column's name as words in lower case, without its unit in brackets."""
    return re.sub(r"[\s_.#-]+", " ", re.sub(r"[(\[].*", "", name)).strip().casefold()


def find_column(table: pd.DataFrame, *names: str) -> str | None:
    """The first of `names` that the table has, whatever its letter case, as the table spells it."""
    columns = {folded(column): column for column in table.columns[::-1]}
    for name in names:
        if name in table.columns:
            return name
        if folded(name) in columns:
            return columns[folded(name)]
    return None


def row_numbers(table: pd.DataFrame) -> list[str]:
    """The columns that only count the rows, such as the unnamed index that pandas and R save."""

    def counts(name: str) -> bool:
        unnamed = str(name).startswith("Unnamed: 0")
        words = words_of(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)))
        if not unnamed and not re.fullmatch(_COUNTERS, words):
            return False
        whole = table[name].astype(TEXT).str.fullmatch(r"\d+(\.0)?").all()
        return bool(whole and (unnamed or table[name].is_unique))

    return list(filter(counts, table.columns))


def with_clock(table: pd.DataFrame) -> pd.DataFrame:
    """The table, with a time that is spread over several columns joined in its column "date"."""
    from planted.files.times import join_times

    joined = join_times(table)
    return table if joined is None else table.assign(**{str(joined[0].name): joined[0]})
