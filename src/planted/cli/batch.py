"""Run one command on many files: side by side, past bad ones, and on from where it stopped.

Each file gets a folder of its own, just as if it had been run alone. A journal says which
input and options made it, so that a rerun can skip it.
"""

import collections
import functools
import glob
import inspect
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from planted.cli.index import Outcome, check_index, write_index
from planted.cli.shared import Command
from planted.core import executors, progress, storage, threads
from planted.core.errors import PlantedError, check_count
from planted.core.folder import MANIFEST, protecting
from planted.core.journal import resumed
from planted.core.version import __version__
from planted.files.names import matches

Together = Callable[[list[Path], dict[str, Any]], bool]

_JOURNAL = ".planted-files.jsonl"
_KILLED = Outcome(
    False, ["Its process was killed, perhaps for memory. Rerun with fewer --workers."]
)
_FLAGS = {
    "workers": Annotated[
        int | None, Parameter(help="With several files, how many at a time. By default one a core.")
    ],
    "scheduler": Annotated[
        str | None, Parameter(help="A Dask scheduler's address, whose workers see the same files.")
    ],
}


def many_inputs(command: Command, together: Together | None = None) -> Command:
    """Let a command of one file, with `output` and `overwrite`, take several.

    Where `together` says that the files are pieces of one input, the command gets their list.
    """
    first, *keywords = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def wider(
        *inputs: Any, workers: int | None = None, scheduler: str | None = None, **options: Any
    ) -> None:
        check_count("workers", workers)
        if not inputs and first.default is first.empty:
            raise PlantedError(f"Name the {first.name} to work on. --help says what it may be.")
        inputs = tuple(path for name in inputs for path in _expanded(name, together, options))
        if len(inputs) > 1 and together and together(list(inputs), options):
            command(list(inputs), **options)
        elif len(inputs) > 1 or (inputs and scheduler):
            _run_all(wider, inputs, workers, scheduler, options)
        else:
            command(*inputs, **options)

    parameters = [first.replace(kind=first.VAR_POSITIONAL, default=first.empty), *keywords]
    for name, flag in _FLAGS.items():
        parameters.append(
            inspect.Parameter(name, first.KEYWORD_ONLY, default=None, annotation=flag)
        )
    wider.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wider.__annotations__ = {item.name: item.annotation for item in parameters}
    return wider


def _expanded(name: Any, together: Together | None, options: dict[str, Any]) -> list[Any]:
    """The files of a pattern that the shell has left as it is, unless they make one input."""
    if glob.escape(str(name)) == str(name) or os.path.lexists(name):
        return [name]
    found = matches(Path(name))
    whole = not found or (len(found) > 1 and together and together(found, options))
    return [name] if whole else list(map(type(name), found))


def _run_all(
    command: Command,
    inputs: tuple[Any, ...],
    workers: int | None,
    scheduler: str | None,
    options: dict[str, Any],
) -> None:
    output = options.pop("output", None)
    if output is None:
        raise PlantedError("Several files need a folder for their results. Add -o FOLDER.")
    overwrite = options.pop("overwrite", False)
    paths = list({Path(name).resolve(): Path(name) for name in inputs}.values())
    with protecting(*paths):
        check_index(output, overwrite)
    folders = [output / name for name in _folder_names(paths)]
    stamps = [_stamp(command, path, options) for path in paths]

    def calls(waiting: list[int]) -> Iterator[tuple[int, Any]]:
        for k in waiting:
            given = options | {"output": folders[k], "overwrite": overwrite}
            if scheduler:  # Its workers have working folders of their own.
                given = {name: _absolute(value) for name, value in given.items()}
            yield (
                k,
                functools.partial(
                    _attempt, command, _absolute(paths[k]) if scheduler else paths[k], given
                ),
            )

    def keep(k: int, outcome: Outcome) -> None:
        outcomes[k] = outcome
        if outcome.done:
            made = {"stamp": stamps[k], "files": _listed(folders[k]), "outcome": outcome}
            journal.add(folders[k].name, json.dumps(made))
        progress.say(f"{paths[k]}: {'' if outcome.done else 'FAILED. '}{outcome.lines[0]}")
        advance()

    with resumed(output / _JOURNAL, {}) as journal:
        outcomes = {
            k: Outcome(*made["outcome"])
            for k, folder in enumerate(folders)
            if (made := journal.finished.get(folder.name))
            and (made["stamp"], made["files"]) == (stamps[k], _listed(folder))
        }
        waiting = [k for k in range(len(paths)) if k not in outcomes]
        if outcomes:
            progress.say(f"{len(outcomes):,} of {len(paths):,} files were done before.")
        with progress.stage("Files", len(waiting)) as advance:
            if scheduler and waiting:
                with executors.dask_client(scheduler) as client:
                    lost: list[int] = []
                    executors.run_on(client, calls(waiting), keep, lost.append)
                    for k in lost if len(lost) > 1 else ():  # Dask blames all that a worker held.
                        executors.run_on(client, calls([k]), keep, lambda _: None)
            elif waiting:
                cores = threads.thread_count()
                workers = min(workers or cores, len(waiting))
                share = {"PLANTED_THREADS": str(max(cores // workers, 1))}
                executors.run_in_processes(
                    workers, calls(waiting), keep, lambda k: keep(k, _KILLED), share
                )
    rows = [(paths[k], folders[k], outcomes.get(k, _KILLED)) for k in range(len(paths))]
    with protecting(*paths):
        page = write_index(output, command.__name__.replace("_", "-"), rows, overwrite)
    progress.say(f"Index: {page}")
    if failed := [(path, outcome) for path, _, outcome in rows if not outcome.done]:
        path, outcome = failed[0]
        raise PlantedError(
            f"{len(failed):,} of {len(rows):,} files failed; {page} lists them. "
            f"The first is {path}: {outcome.lines[0]}"
        )


def _folder_names(paths: list[Path]) -> list[str]:
    """A file's stem; or, where two share one, as much of their paths as tells them apart."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100  Links keep their names.
    stems = collections.Counter(path.stem.casefold() for path in whole)
    top = os.path.commonpath([path.parent for path in whole])
    names, taken = [], set()
    for path in whole:
        unique = stems[path.stem.casefold()] == 1
        name = path.stem if unique else "-".join(path.relative_to(top).parts).replace(".", "-")
        name = re.sub(r'[<>:"|?*\\]|^\.', "_", name) or "_"
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        names.append(name)
    return names


def _absolute(value: Any) -> Any:
    if isinstance(value, str) and Path(value).is_file():
        return str(Path(value).absolute())
    return value.absolute() if isinstance(value, Path) else value


def _stamp(command: Command, path: Path, options: dict[str, Any]) -> Any:
    """What a result depends on. A file counts as unchanged if its size and time are."""
    named = [_absolute(value) for value in options.values()]
    files = [Path(name) for name in named if isinstance(name, str | Path)]
    files += sorted(path.rglob("*")) if path.is_dir() else [] if path.exists() else matches(path)
    states = [
        (file.resolve(), file.stat().st_size, file.stat().st_mtime_ns)
        for file in [path, *files]
        if file.is_file()
    ]
    return storage.plain([__version__, command.__name__, options, states])


def _listed(folder: Path) -> Any:
    """The names and checksums of the result in a folder, unless a file of it is gone."""
    with suppress(OSError, ValueError):
        files = json.loads((folder / MANIFEST).read_bytes())
        return files if all((folder / name).exists() for name in files) else None
    return None


def _attempt(command: Command, path: Path, options: dict[str, Any]) -> Outcome:
    """Run one file, wherever this is called. Nothing that goes wrong stops the others."""
    try:
        with progress.collected() as lines:
            command(path, **options)
        summary = storage.read_summary(options["output"])
        return Outcome(True, lines[:-1], summary)  # The last line is the report's path.
    except Exception as error:
        cause = str(error) if isinstance(error, PlantedError) else repr(error)
        return Outcome(False, [" ".join(cause.removeprefix(f"{path}: ").split())])
