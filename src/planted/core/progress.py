"""Progress bars. The library is silent unless a caller, such as the command line, asks."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")

_display: ContextVar["Progress | None"] = ContextVar("display", default=None)
_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Show the progress of the work inside, if standard error is a terminal."""
    if not sys.stderr.isatty() or _display.get() is not None:
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


@contextmanager
def stage(label: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Name a piece of work. Call what this yields, from any thread, after each of `total` steps."""
    display = _display.get()
    if display is None:
        yield lambda: None
        return
    task = display.add_task(label, total=total)
    try:
        yield lambda: display.advance(task)
    finally:
        display.remove_task(task)


def steps(items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Iterate under a progress bar."""
    with stage(label, len(items) if isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance()


@contextmanager
def collected() -> Iterator[list[str]]:
    """Gather the lines that the work inside would `say`, and print none."""
    lines: list[str] = []
    token = _heard.set(lines)
    try:
        yield lines
    finally:
        _heard.reset(token)


def say(text: str) -> None:
    """Print to standard output without tearing a bar that is on show."""
    if (lines := _heard.get()) is not None:
        lines += text.splitlines()
        return
    display = _display.get()
    if display is not None:
        display.refresh()
    print(text, flush=True)
