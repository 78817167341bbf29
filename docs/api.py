"""A MkDocs hook: list every public name on the API page, for mkdocstrings to describe."""

from importlib import import_module
from importlib.resources import files

import planted


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "api.md":
        return markdown
    packages = [name for name in planted.__all__ if (files(planted) / name).is_dir()]
    parts = {name: import_module(f"planted.{name}").__all__ for name in packages}
    elsewhere = {"__version__", *parts, *(name for names in parts.values() for name in names)}
    lines = [markdown, "## Shared by all parts"]
    lines += [f"::: planted.{name}" for name in planted.__all__ if name not in elsewhere]
    for part, names in parts.items():
        lines += [f"## planted.{part}", *(f"::: planted.{part}.{name}" for name in names)]
    return "\n\n".join(lines)
