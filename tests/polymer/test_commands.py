import pytest

import planted


@pytest.mark.parametrize(
    "line",
    [
        "ensemble --signal 1 --steps 8 --samples 1 --kernel gaussian",
        "run --signal 2 --steps 8 --dimensions 2",
        "phase-diagram --signals 0 1 --assumed-signals 0.5 1 --steps 8 --samples 20",
        "exponents --assumed-signal 0 --steps 16 --samples 80",
        "profiles --signal 1 --steps 8 --samples 5",
        "finite-size --dimensions 2 --signals 1 2 --steps 16 --samples 40",
        "tree --signal 1.5 --depth 10",
        "tree --signal 0 --depth 10",
        "sample-tree --signal 1.5 --depth 5",
        "fkpp --signal 1.5 --depth 2",
        "monitored-particle --steps 5",
    ],
)
def test_each_command_saves_a_result_that_loads(line, command, tmp_path):
    code, out, err = command("polymer", *line.split(), "-o", tmp_path)
    assert (code, err) == (0, "")
    result = planted.load(tmp_path)
    assert out.startswith("\n".join(result.describe()))
    assert len(result.table)
    assert "data:image/png" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_flags_are_the_functions_keywords(command, tmp_path):
    command("polymer", "tree", "--signal", 3, "--noise", 2, "--assumed-noise", 1, "-o", tmp_path)
    expected = planted.polymer.tree(signal=1.5, assumed_signal=6).summary
    assert planted.load(tmp_path).summary == expected | {"threshold": 2 * expected["threshold"]}


def test_a_mistake_is_one_line(command):
    code, out, err = command("polymer", "ensemble", "--signal", 1, "--noise", 0)
    assert (code, out, err) == (2, "", "planted: noise must be a positive number, not 0.0.\n")


def test_a_sweep_resumes_and_refuses_other_settings(command, tmp_path):
    line = ["polymer", "sweep", "--signal", 1, 2, "--steps", 8, "--repeats", 2, "-o", tmp_path]
    first = command(*line)
    journal = (tmp_path / "sweep.jsonl").read_bytes()
    assert planted.load(tmp_path).table["signal"].tolist() == [1, 1, 2, 2]
    assert command(*line, "--noise", 1) == first
    code, _, err = command(*line, "--samples", 7)
    assert code == 2
    assert "other settings (function argument samples)" in err
    assert (tmp_path / "sweep.jsonl").read_bytes() == journal
