"""``planted regress`` and ``planted learning-curve``: one column of a table against the others."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from cyclopts import Parameter

from planted import regression
from planted.cli.batch import many_inputs
from planted.cli.shared import Output, Overwrite, keywords_of, naming, run
from planted.core.errors import PlantedError
from planted.core.result import Result
from planted.files.table import describe_skipped, find_column, read_table

File = Annotated[Path, Parameter(help="A table with a row for each sample.")]
Target = Annotated[
    str | None,
    Parameter(help="The column to predict. By default y, target or response, or else the last."),
]
Ignore = Annotated[
    list[str] | None,
    Parameter(help="Columns to leave out, such as an identifier.", consume_multiple=True),
]


@many_inputs
@keywords_of(regression.regress, without=("prior",))
def regress(
    file: File,
    /,
    *,
    target: Target = None,
    ignore: Ignore = None,
    channel: Annotated[
        Literal["linear", "logistic", "probit"] | None,
        Parameter(help="By default logistic if the target has two values, and otherwise linear."),
    ] = None,
    output: Output = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Fit a sparse regression, with error bars and inclusion probabilities."""
    options["channel"] = channel
    run(lambda: _apply(regression.regress, file, target, ignore, options), output, overwrite, file)


@many_inputs
@keywords_of(regression.learning_curve)
def learning_curve(
    file: File,
    /,
    *,
    target: Target = None,
    ignore: Ignore = None,
    samples: Annotated[
        list[int] | None,
        Parameter(help="Numbers of rows, up to eight times the table's.", consume_multiple=True),
    ] = None,
    output: Output = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Predict the error that kernel ridge regression would reach with more rows."""
    verb, options["samples"] = regression.learning_curve, samples
    run(lambda: _apply(verb, file, target, ignore, options), output, overwrite, file)


def _apply(
    verb: Callable[..., Result],
    file: Path,
    target: str | None,
    ignore: list[str] | None,
    options: dict[str, Any],
) -> Result:
    table = read_table(file, codes=True)
    notes = describe_skipped(table)
    with naming(file):
        table = table.drop(columns=[_column(table, name) for name in ignore or []])
        if table.shape[1] < 2:
            raise PlantedError("needs a column to predict and at least one other. Check the table.")
        usual = find_column(table, "y", "target", "response") or table.columns[-1]
        name = usual if target is None else _column(table, target)
        result = verb(table.drop(columns=name), table[name], **options)
    if target is None:
        notes.append(f"The column predicted is {name!r}; --target chooses another.")
    summary = result.summary | {"target": name, "notes": result.summary["notes"] + notes}
    return replace(result, summary=summary)


def _column(table: pd.DataFrame, name: str) -> str:
    found = find_column(table, name)
    if found is None:
        known = ", ".join(map(str, table.columns[:12])) + (", ..." if table.shape[1] > 12 else "")
        raise PlantedError(f"has no column {name!r}. Choose from {known}.")
    return found
