import itertools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest

from planted import PlantedError, sweep

OVER = {"scale": [0.1, 2.0, 3.0], "name": ["a", "b"]}
identical = partial(pd.testing.assert_frame_equal, check_exact=True)


def draw(scale, name, rng, shift=0):
    time.sleep(rng.random() / 500)  # So that calls finish out of order.
    return {"value": scale * rng.normal() + shift, "count": rng.integers(9), "label": name.upper()}


def test_rows_are_tidy_ordered_and_independent():
    table = sweep(draw, over=OVER, repeats=3, rng=1)
    assert list(table) == ["scale", "name", "repeat", "value", "count", "label"]
    expected = list(itertools.product(*OVER.values(), range(3)))
    assert list(table[["scale", "name", "repeat"]].itertuples(index=False)) == expected
    assert (table["value"] / table["scale"]).round(9).is_unique
    assert not table["value"].isin(sweep(draw, over=OVER, repeats=3, rng=2)["value"]).any()


@pytest.mark.parametrize("workers", [1, 2])
def test_threads_change_no_digit(workers):
    with ThreadPoolExecutor(workers) as pool:
        identical(sweep(draw, OVER, repeats=4, executor=pool), sweep(draw, OVER, repeats=4))


def test_a_function_need_not_be_random():
    assert sweep(lambda x: {"y": 2 * x}, {"x": [1, 2]})["y"].tolist() == [2, 4]


def test_awkward_outputs_are_the_same_after_a_resume(tmp_path):
    def awkward(x, rng):
        values = {"x": x, "nan": np.nan, "inf": -np.inf, "single": np.float32(0.1), "none": None}
        return values | {
            "text": "a\n=é",
            "array": rng.random(2),
            "flag": np.True_,
            f"only{x}": 2**60,
        }

    first = sweep(awkward, {"x": np.arange(2)}, folder=tmp_path)
    identical(first, sweep(awkward, {"x": range(2)}, folder=tmp_path))
    assert first["inf"].tolist() == [-np.inf] * 2
    assert first["text"][0] == "a\n=é"


@pytest.mark.parametrize("own_executor", [False, True])
def test_a_failure_names_its_point_and_loses_nothing(tmp_path, own_executor):
    calls, broken = [], {3}

    def fragile(x, rng):
        if x in broken:
            time.sleep(0.1)
            raise RuntimeError("power cut")
        calls.append(x)
        return {"value": rng.random()}

    with ThreadPoolExecutor(1) as pool:
        run = partial(sweep, fragile, {"x": range(4)}, executor=pool if own_executor else None)
        with pytest.raises(RuntimeError, match="'x': 3"):
            run(folder=tmp_path)
        broken.clear()
        resumed = run(folder=tmp_path)
        assert sorted(calls) == [0, 1, 2, 3]
        identical(resumed, run())


def test_half_a_line_is_done_again(tmp_path):
    whole = sweep(draw, OVER, folder=tmp_path)
    journal = tmp_path / "sweep.jsonl"
    journal.write_bytes(journal.read_bytes()[:-20])
    identical(sweep(draw, OVER, folder=tmp_path), whole)
    mended = journal.read_bytes()
    identical(sweep(draw, OVER, folder=tmp_path), whole)
    assert journal.read_bytes() == mended


SCRIPT = """
import os, pathlib, signal, sys, planted

def work(x, rng):
    if x == 6 and pathlib.Path("kill").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    print(x, file=sys.stderr, flush=True)
    return {"value": rng.random()}

print(planted.sweep(work, {"x": range(10)}, rng=5, folder="kept")["value"].tolist())
"""


def test_a_killed_run_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTED_THREADS", "1")
    run = partial(subprocess.run, [sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True)
    (tmp_path / "kill").touch()
    assert run().returncode == -9
    (tmp_path / "kill").unlink()
    resumed = run(text=True)
    assert resumed.stderr.split() == ["6", "7", "8", "9"]
    unbroken = sweep(lambda x, rng: {"value": rng.random()}, {"x": range(10)}, rng=5)
    assert resumed.stdout.strip() == str(unbroken["value"].tolist())


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"rng": 1}, "rng"),
        ({"repeats": 2}, "repeats"),
        ({"over": OVER | {"scale": [0.1, 2.0, 3.5]}}, "scale"),
        ({"over": dict(reversed(OVER.items()))}, "over"),
        ({"function": partial(draw, shift=1)}, "shift"),
        ({"function": lambda scale, name, rng: {}}, "function"),
    ],
)
def test_other_settings_are_refused(tmp_path, change, named):
    settings = {"function": draw, "over": OVER, "folder": tmp_path}
    sweep(**settings)
    before = (tmp_path / "sweep.jsonl").read_bytes()
    with pytest.raises(PlantedError, match=f"other settings.*{named}"):
        sweep(**settings | change)
    assert (tmp_path / "sweep.jsonl").read_bytes() == before


SOURCE = """
import numpy as np
SIZE, DATA, calls, OPTIONS, cache = 5, np.ones(3), 0, {"powers": [7]}, {}
def remember(x):
    cache[x] = x
    return cache[x]
def helper(x):
    return remember(x) + 1 + OPTIONS["powers"][0]
def make(gain):
    def work(x, rng, bias=0.5):
        global calls
        calls += 1
        return {"y": gain * helper(x) * SIZE + DATA.sum() + bias}
    return work
work = make(2)
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [("5,", "6,"), ("ones", "zeros"), ("+ 1", "- 1"), ("(2)", "(3)"), ("0.5", "0.6"), ("7", "8")],
)
def test_an_edit_is_refused_but_a_comment_is_not(tmp_path, old, new):
    def run(source):
        module = {"__name__": "script"}
        exec(source, module)
        sweep(module["work"], {"x": [1]}, folder=tmp_path)
        return module["calls"]

    assert run(SOURCE) == 1
    assert run(SOURCE.replace("calls += 1", "\n        calls += 1  # Count.")) == 0
    assert run(SOURCE + "cache[9] = sum = 9") == 0
    with pytest.raises(PlantedError, match="other settings"):
        run(SOURCE.replace(old, new))


def test_a_cache_hides_no_other_edit(tmp_path):
    def run(source):
        exec(source.replace("return cache[x]", "return cache[x] * OPTIONS['powers'][0]"), module)
        sweep(module["work"], {"x": [1]}, folder=tmp_path)

    module = {"__name__": "script"}
    run(SOURCE)
    with pytest.raises(PlantedError, match="OPTIONS in remember"):
        run(SOURCE.replace("7", "8"))


def test_a_users_file_is_left_alone(tmp_path):
    (tmp_path / "sweep.jsonl").write_text('{"mine": 1}')
    with pytest.raises(PlantedError, match="not a sweep's record"):
        sweep(draw, OVER, folder=tmp_path)
    with pytest.raises(PlantedError, match="cannot write there"):
        sweep(draw, OVER, folder=tmp_path / "sweep.jsonl")
    assert (tmp_path / "sweep.jsonl").read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"function": 3}, "needs a function"),
        ({"over": [1, 2]}, "dict of lists"),
        ({"over": {"x": 1}}, "list of values"),
        ({"over": {"x": "abc"}}, "list of values"),
        ({"over": {"x": []}}, "is empty"),
        ({"over": {"rng": [1]}}, "cannot be named"),
        ({"over": dict.fromkeys("abc", range(1000))}, "at most"),
        ({"over": {"y": [1]}}, "does not fit"),
        ({"function": lambda x: {}, "repeats": 2}, "takes rng"),
        ({"repeats": 0}, "repeats must be"),
        ({"executor": "threads"}, "executor must be"),
        ({"function": lambda x, rng: 0.5}, "Return a dict"),
        ({"function": lambda x, rng: {"x": x + 1}}, "would hide"),
        ({"function": lambda x, rng: {"y": object()}}, "cannot keep"),
    ],
)
def test_mistakes_get_one_clear_error(settings, message):
    with pytest.raises(PlantedError, match=message):
        sweep(**{"function": lambda x, rng: {}, "over": {"x": [1]}} | settings)
