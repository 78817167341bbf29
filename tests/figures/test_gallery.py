import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from planted.core.report import Section
from planted.figures import gallery


def test_the_polymers_figures_are_drawn(command, tmp_path):
    code, out, err = command("figures", "polymer", "--quick", "-o", tmp_path)
    assert (code, err) == (0, "")
    pictures = sorted(tmp_path.glob("polymer-*.png"))
    assert out.startswith(f"polymer: {len(pictures)} figures.")
    assert pictures[0].name == "polymer-01-images-and-the-filter.png"
    assert all(path.stat().st_size > 10_000 for path in pictures)
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<img") == len(pictures)


@pytest.fixture
def two_parts(monkeypatch):
    """A part that draws one figure, and one whose extra is missing."""
    section = Section("A <b>line</b>", draw=lambda figure: figure.subplots().plot([0, 1]))
    part = SimpleNamespace(sections=lambda quick: [section])
    monkeypatch.setitem(sys.modules, "planted.figures.small", part)
    monkeypatch.setitem(sys.modules, "jax", None)
    monkeypatch.setattr(gallery, "PARTS", ("flow", "small"))


def test_a_part_without_its_extra_is_skipped_and_names_it(two_parts, command, tmp_path):
    code, out, _ = command("figures", "-o", tmp_path)
    assert code == 0
    assert out.startswith("flow: skipped.")
    assert 'pip install ".[flow]"' in out
    assert len(list(tmp_path.glob("small-01-*.png"))) == 1
    assert "<b>" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_users_page_is_not_replaced(two_parts, command, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert command("figures", "-o", tmp_path)[0] == 2
    assert (tmp_path / "report.html").read_text() == "mine"


def test_an_unknown_part_is_refused(command, tmp_path):
    code, _, err = command("figures", "polymers", "-o", tmp_path)
    assert code == 2
    assert "Choose from polymer" in err


def test_every_part_with_figures_is_listed():
    modules = Path(gallery.__file__).parent.glob("[a-z]*.py")
    assert {path.stem.split("_")[0] for path in modules} - {"gallery"} == set(gallery.PARTS)
