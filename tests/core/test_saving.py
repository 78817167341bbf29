import itertools
import json
import os
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planted
from planted.core import report, storage
from planted.core.folder import protecting

NAMES = ["=1+1", "007", "", "NA", "'quoted", "-5", "<script>alert(1)</script>", "a,b\n", "$x_$"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Example(planted.Result):
    kind = "Example"
    title = "Example"
    grid: np.ndarray
    note: str | None = None

    def describe(self):
        return ["Found <b>it</b>."]

    def draw(self, figure):
        figure.subplots().set_title(report.literal(NAMES[-1]))

    def sections(self):
        return [report.Section("Names", draw=self.draw, size=(2, 1), table=self.table)]


@pytest.fixture
def result(monkeypatch):
    monkeypatch.setattr(planted, "Example", Example, raising=False)
    table = pd.DataFrame({"name": NAMES, "=value": np.linspace(0, 1, 9) ** 0.5, "kept": True})
    table["day"] = pd.date_range("2020-01-01", periods=9, freq="90min")
    return Example(table=table, summary={"found": np.True_, "gap": np.nan}, grid=np.eye(2))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_saved_result_loads_unchanged(result, tmp_path):
    loaded = planted.load(result.save(tmp_path / "out"))
    pd.testing.assert_frame_equal(loaded.table, result.table, check_exact=True)
    assert loaded.summary == {"found": True, "gap": None}
    assert (loaded.grid == np.eye(2)).all()


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_any_text_survives_and_none_becomes_a_formula(tmp_path_factory, names):
    folder = tmp_path_factory.mktemp("text")
    table = pd.DataFrame({"name": [*names, "=1", "@A", "+B1", "-A1"]})
    storage.write(folder, "Example", {"table": table, "summary": {}, "settings": {}})
    assert storage.read(folder)[1]["table"]["name"].tolist() == table["name"].tolist()
    assert pd.read_csv(folder / "table.csv")["name"].tolist()[-4:] == ["'=1", "'@A", "'+B1", "'-A1"]


def test_users_text_stays_text_in_the_page(result, tmp_path):
    page = (result.save(tmp_path) / "report.html").read_text()
    assert "<script>" not in page
    assert "<b>" not in page
    assert "&lt;script&gt;alert" in page


def test_only_our_own_untouched_files_are_replaced(result, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    result.save(tmp_path)
    result.save(tmp_path)
    (tmp_path / "table.csv").write_text("edited")
    with pytest.raises(planted.PlantedError, match=r"table\.csv.*overwrite"):
        result.save(tmp_path)
    with protecting(tmp_path / "table.csv"), pytest.raises(planted.PlantedError, match="input"):
        result.save(tmp_path, overwrite=True)
    assert (tmp_path / "table.csv").read_text() == "edited"
    result.save(tmp_path, overwrite=True)
    assert len(planted.load(tmp_path).table) == 9
    assert (tmp_path / "notes.txt").read_text() == "mine"


class Killed(BaseException):
    pass


@pytest.mark.parametrize("stop", [KeyboardInterrupt, Killed])
@pytest.mark.parametrize("failing_step", range(7))
def test_a_stop_leaves_the_old_result_or_the_new(result, tmp_path, monkeypatch, stop, failing_step):
    monkeypatch.setattr(Example, "sections", lambda _: [])
    result.save(tmp_path)
    newer, steps = Example(table=result.table[:2], summary={}, grid=np.eye(3)), itertools.count()

    def failing(action):
        def step(*arguments, **options):
            number = next(steps)  # After a kill nothing more happens, not even clearing up.
            if number == failing_step or (number > failing_step and stop is Killed):
                raise stop
            return action(*arguments, **options)

        return step

    with monkeypatch.context() as patch, pytest.raises(stop):
        for name in "rename", "replace", "rmdir":
            patch.setattr(os, name, failing(getattr(os, name)))
        newer.save(tmp_path)
    if stop is KeyboardInterrupt:
        assert len(contents(tmp_path)) == 5
    loaded = planted.load(tmp_path)
    assert (len(loaded.table), len(loaded.grid)) == ((2, 3) if failing_step else (9, 2))
    assert len(contents(newer.save(tmp_path))) == 5


@pytest.mark.parametrize("output", ["file/below", "x" * 300, "link"])
def test_an_unusable_folder_is_one_line_before_any_work(command, tmp_path, output):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    for inputs in ["absent.csv"], ["a.csv", "b.csv"]:
        code, _, errors = command("regress", *inputs, "-o", tmp_path / output)
        assert (code, errors.count("\n")) == (2, 1)
        assert "cannot write there" in errors


def test_a_full_disk_leaves_nothing(result, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(planted.PlantedError, match="No space left"):
        result.save(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_newer_format_or_a_foreign_kind_is_refused(result, tmp_path):
    path = result.save(tmp_path) / "summary.json"
    saved = json.loads(path.read_text())
    path.write_text(json.dumps(saved | {"format_version": 99}))
    with pytest.raises(planted.PlantedError, match="Upgrade"):
        planted.load(tmp_path)
    path.write_text(json.dumps(saved | {"stored": saved["stored"] | {"kind": "PlantedError"}}))
    with pytest.raises(planted.PlantedError, match="unknown kind"):
        planted.load(tmp_path)
