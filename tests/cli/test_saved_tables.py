"""What pandas, R and spreadsheets add to a table must not change a command's result."""

import numpy as np
import pandas as pd
import pytest

import planted
from planted.files.table import parse_dates

RANDOM = np.random.default_rng(0)
TRIAL = pd.DataFrame({"dose": RANDOM.uniform(0, 9, 60).round(2), "site": ["Ås", "Bonn"] * 30})
TRIAL = TRIAL.assign(y=(2 * TRIAL["dose"] + RANDOM.normal(size=60)).round(2)).sort_values("y")
TRIAL = TRIAL.reset_index(drop=True)
LINKS = pd.DataFrame(RANDOM.choice([f"n{k}" for k in range(20)], (80, 2)), columns=["from", "to"])
DAYS = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=60).astype("str")})
DAYS["depth"] = RANDOM.normal(size=60).cumsum().round(2)


@pytest.fixture
def run(command, tmp_path):
    def go(verb, text, *flags):
        (tmp_path / "in.csv").write_text(text, encoding="utf-8")
        code, _, errors = command(verb, tmp_path / "in.csv", *flags, "-o", tmp_path / "out")
        assert code == 0, errors
        return planted.load(tmp_path / "out").table

    return go


@pytest.mark.parametrize(
    ("verb", "table", "footer"),
    [
        ("regress", TRIAL.iloc[:, [1, 0, 2]], "Mean,4,9\nSD,2,5\nN,60,60\n"),
        ("stream", TRIAL, ",,\nSource: lab book,,\n"),
        ("communities", LINKS, ",\nSource: lab book,\n"),
        ("reconstruct", DAYS, "\nMean,3\nMax,9\n"),
    ],
    ids=["regress", "stream", "communities", "reconstruct"],
)
def test_a_saved_index_or_a_footer_changes_nothing(verb, table, footer, run):
    clean = run(verb, table.to_csv(index=False))
    pd.testing.assert_frame_equal(run(verb, table.to_csv()), clean)
    pd.testing.assert_frame_equal(run(verb, table.to_csv(index=False) + footer), clean)


@pytest.mark.parametrize("verb", ["regress", "stream"])
def test_levels_keep_their_spelling_and_padded_codes_are_levels(verb, run):
    table = TRIAL.assign(site=["Bonn", "Bonn", "Ås"] * 20, lot=["003", "012", "003", "120"] * 15)
    names = run(verb, table.to_csv(index=False), "--target", "y").iloc[:, 0]
    assert {"site=Ås", "lot=012", "lot=120"} <= set(names)


def test_a_level_runs_forwards_however_its_times_are_written(run):
    hours = pd.date_range("2024-01-01", periods=60, freq="6h")
    apart = {"Date": hours.strftime("%Y-%m-%d"), "Time": hours.strftime("%H:%M")}
    flags = "--model", "local-level"
    clean = run("stream", DAYS.to_csv(index=False), *flags)
    for times in apart, {"Datum": DAYS["date"].str.replace("-", "")}:
        newest_first = pd.DataFrame(times | {"depth": DAYS["depth"]})[::-1]
        pd.testing.assert_frame_equal(
            run("stream", newest_first.to_csv(index=False), *flags), clean
        )


@pytest.mark.parametrize("heading", ["", "node,label\n,\n"])
def test_a_word_among_numbers_is_a_label_and_no_header(heading, tmp_path):
    (tmp_path / "t.csv").write_text(heading + "a,control\nb,1\nc,2\nd,control\ne,1\nf,2\n")
    assert planted.read_table(tmp_path / "t.csv", text=True).iloc[:, 0].tolist() == list("abcdef")


def test_a_last_row_called_max_is_data(tmp_path):
    (tmp_path / "t.csv").write_text("name,age\nAnn,3\nBo,4\nMax,5\n")
    assert planted.read_table(tmp_path / "t.csv")["age"].tolist() == [3, 4, 5]


def test_months_with_points_are_dates(tmp_path):
    (tmp_path / "t.csv").write_text("date;depth\n09.2020;1,5\n10.2020;2,5\n11.2020;3\n")
    table = planted.read_table(tmp_path / "t.csv")
    assert parse_dates(table["date"]).dt.month.tolist() == [9, 10, 11]
    assert table["depth"].tolist() == [1.5, 2.5, 3]


def test_a_short_year_that_may_come_first_is_refused():
    days = pd.date_range("2024-01-01", periods=40)
    with pytest.raises(planted.PlantedError, match="year first or last"):
        parse_dates(pd.Series(days.strftime("%y-%m-%d")))
    for spelling in "%d-%m-%y", "%m/%d/%y":
        assert parse_dates(pd.Series(days.strftime(spelling))).tolist() == days.tolist()


def test_a_size_line_of_empty_rows_is_refused(tmp_path):
    text = "%%MatrixMarket matrix coordinate real symmetric\n199000000 199000000 1\n2 1 1\n"
    (tmp_path / "t.mtx").write_text(text)
    with pytest.raises(planted.PlantedError, match="nearly all of them empty"):
        planted.read_graph(tmp_path / "t.mtx")
