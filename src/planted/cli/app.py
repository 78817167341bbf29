"""The list of verbs. Each loads only when it is run, so that ``planted --help`` is quick."""

import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from planted.core import progress
from planted.core.errors import PlantedError
from planted.core.version import __version__

app = App(
    name="planted",
    help="Find faint signals in noise, say how sure, and say when they cannot be found.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    result_action="return_none",
)
simulate = App(name="simulate", help="Plant a known signal in noise; write the data and the truth.")
limit = App(name="limit", help="Say what the best possible method could achieve.")
app.command(simulate)
app.command(limit)


def _add(parent: App, name: str, function: str, summary: str) -> None:
    parent.command(f"planted.cli.{function}", name=name, help=summary)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake is one line on standard error, and exit code 2."""
    try:
        with progress.shown():
            app(arguments, exit_on_error=False, print_error=False)
    except (PlantedError, CycloptsError) as error:
        print("planted:", " ".join(str(error).split()), file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("planted: out of memory. Try a part of the data.", file=sys.stderr)
        sys.exit(2)
