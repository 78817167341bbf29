"""Gather each part's figures into one page, and a picture file for each."""

import dataclasses
import importlib
import re
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

from planted.core import progress, report
from planted.core.errors import PlantedError, import_extra
from planted.core.folder import check_folder, writing

PARTS = ("polymer", "networks", "synchronization", "fields", "flow", "replica")
"""Modules of this package, each with ``sections(quick)``."""
EXTRAS = {"flow": ("jax", "optax")}
"""What a part needs from the extra of its own name."""


def draw(
    folder: str | PathLike[str],
    *,
    parts: Sequence[str] | None = None,
    quick: bool = False,
    overwrite: bool = False,
    say: Callable[[str], None] = lambda line: None,
) -> Path:
    """Write ``report.html`` and a PNG of each figure to `folder`; return the page's path.

    Parameters
    ----------
    parts : list of str, optional
        Whose figures to draw; by default, every part's.
    quick : bool
        Use fewer samples and smaller systems.
    say : callable
        Is given a line as each part is drawn or skipped.
    """
    chosen = list(dict.fromkeys(name.casefold() for name in parts or PARTS))
    if unknown := [name for name in chosen if name not in PARTS]:
        raise PlantedError(
            f"There are no figures of {unknown[0]!r}. Choose from {', '.join(PARTS)}."
        )
    check_folder(Path(folder), ["report.html"], overwrite=overwrite)
    lines, sections = [], []
    pictures: dict[str, bytes] = {}
    for part in chosen:
        try:
            for module in EXTRAS.get(part, ()):
                import_extra(module, part)
        except PlantedError as missing:
            lines.append(f"{part}: skipped. {missing}")
        else:
            with progress.stage(f"Figures of {part}"):
                own = importlib.import_module(f"planted.figures.{part}").sections(quick)
                drawn = [_drawn(part, number, item, pictures) for number, item in enumerate(own, 1)]
            sections += drawn
            lines.append(f"{part}: {sum(item.draw is not None for item in own)} figures.")
        say(lines[-1])
    with writing(folder, overwrite=overwrite) as staging:
        for name, picture in pictures.items():
            (staging / name).write_bytes(picture)
        page = report.render("Figures of the theory", lines, sections, {}, {"quick": quick})
        (staging / "report.html").write_text(page, encoding="utf-8")
    return Path(folder, "report.html")


def _drawn(
    part: str, number: int, section: report.Section, pictures: dict[str, bytes]
) -> report.Section:
    """Draw a section once, for both its file, which is added to `pictures`, and the page."""
    section = dataclasses.replace(section, title=f"{part.capitalize()} {number}. {section.title}")
    if section.draw is None:
        return section
    picture = report.png(section.draw, section.size)
    words = re.findall(r"[a-z0-9]+", section.title.casefold())[2:]
    pictures["-".join([part, f"{number:02}", *words[:6]]) + ".png"] = picture
    image = report.fill("planted.figures", "picture.html", url=report.data_url(picture), of=section)
    return dataclasses.replace(section, draw=None, widget=image + section.widget)
