"""``planted polymer``: one command for each experiment on the planted polymer."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from planted import polymer
from planted.cli.shared import Output, Overwrite, keywords_of, run
from planted.core import progress, sweeping
from planted.core.folder import check_folder
from planted.core.result import Result
from planted.polymer.model import Signals

app = App(
    name="polymer",
    help="Run the planted directed polymer.",
    default_parameter=Parameter(consume_multiple=True),
)


def _add(verb: Callable[..., Result], like: Callable[..., Result]) -> None:
    """Make `verb` a command. Settings that it does not describe take their help from `like`."""

    def command(*, output: Output = None, overwrite: Overwrite = False, **options: Any) -> None:
        run(lambda: verb(**options), output, overwrite)

    described = functools.wraps(verb)(lambda: None)
    described.__doc__ = f"{inspect.getdoc(verb)}\n\n{inspect.getdoc(like)}"
    summary = described.__doc__.splitlines()[0].replace("`", "")
    name = verb.__name__.replace("_", "-")
    app.command(keywords_of(described)(command), name=name, help=summary)


for _verb in ("ensemble", "run", "phase_diagram", "exponents", "profiles", "finite_size"):
    _add(getattr(polymer, _verb), polymer.ensemble)
for _verb in ("tree", "sample_tree", "fkpp", "monitored_particle"):
    _add(getattr(polymer, _verb), polymer.tree)


@app.command
@keywords_of(polymer.ensemble, without=("rng",))
def sweep(
    *,
    signal: list[float],
    assumed_signal: list[float] | None = None,
    repeats: int = 1,
    rng: int | None = None,
    scheduler: str | None = None,
    output: Annotated[Path | None, Parameter(name=["--output", "--folder", "-o"])] = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Run independent ensembles over a grid of signals: resumable, here or on a cluster.

    Parameters
    ----------
    signal
        The teachers' signals.
    assumed_signal
        The students' signals; by default, each teacher's own.
    repeats
        Independent ensembles at each point.
    rng
        The seed.
    scheduler
        The address of a Dask scheduler, such as tcp://127.0.0.1:8786.
    output
        Folder for the result, and for the finished points from which a rerun resumes.
    """
    over = {"signal": signal} | ({"assumed_signal": assumed_signal} if assumed_signal else {})
    noises = {name: options[name] for name in ("noise", "assumed_noise") if name in options}
    for extreme in (min, max):  # Refuse now what would otherwise fail hours later.
        Signals.checked(**{name: extreme(values) for name, values in over.items()}, **noises)
    if output is not None:
        check_folder(output, overwrite=overwrite)
    defaults = polymer.ensemble.__kwdefaults__ or {}
    changed = {name: value for name, value in options.items() if value != defaults[name]}
    function = functools.partial(polymer.ensemble, **changed)
    table = sweeping.sweep(
        function, over, repeats=repeats, rng=rng, scheduler=scheduler, folder=output
    )
    settings = defaults | changed | over | {"repeats": repeats, "rng": rng}
    result = polymer.Sweep(table=table, summary={"ensembles": len(table)}, settings=settings)
    progress.say(result.listing(30 if output else None))
    run(lambda: result, output, overwrite)
