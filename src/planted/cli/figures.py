"""``planted figures``: redraw the figures of the theory."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from planted.cli.shared import Overwrite
from planted.core import progress
from planted.figures import gallery

_PARTS = f"Whose figures to draw; by default all of {', '.join(gallery.PARTS)}."


def figures(
    *parts: Annotated[str, Parameter(help=_PARTS)],
    quick: Annotated[bool, Parameter(negative=())] = False,
    output: Annotated[Path, Parameter(name=["--output", "-o"])] = Path("figures"),
    overwrite: Overwrite = False,
) -> None:
    """Draw the figures of the theory, as one page and as PNG files.

    Parameters
    ----------
    quick
        Use fewer samples and smaller systems.
    output
        Folder for the page and the pictures.
    """
    page = gallery.draw(output, parts=parts, quick=quick, overwrite=overwrite, say=progress.say)
    progress.say(f"Report: {page}")
