from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import pytest

import planted


@pytest.fixture
def movies(tmp_path, monkeypatch):
    """Three movies, two of them of one name, and one bad file among them."""
    monkeypatch.chdir(tmp_path)
    names = {"a/cell.npy": 1, "b/cell.npy": 2, "=1+1 <b>#.npy": 3}
    for name, particles in names.items():
        Path(name).parent.mkdir(exist_ok=True)
        save_movie(name, particles)
    Path("bad.npy").write_text("not a movie")
    return ["a/cell.npy", "bad.npy", "b/cell.npy", "=1+1 <b>#.npy"]


def save_movie(name, particles):
    options = {"snr": 5, "size": 128, "length": 12, "transient": 0, "rng": particles}
    np.save(name, planted.tracking.simulate(particles=particles, **options).frames)


def test_a_bad_file_stops_no_other_and_a_rerun_does_only_what_changed(command, movies):
    code, _, errors = command("track", *movies, "-o", "out")
    assert (code, errors.count("\n")) == (2, 1)
    assert "1 of 4 files failed" in errors
    index = pd.read_csv("out/index.csv")
    assert index["particles"].fillna(0).tolist() == [1, 0, 2, 3]
    assert index["file"][3] == "'=1+1 <b>#.npy"
    assert planted.load(Path("out", index["folder"][2])).summary["particles"] == 2
    page = Path("out/index.html").read_text()
    assert "<b>" not in page
    assert "./%3D1%2B1%20_b_%23/report.html" in page

    untouched = Path("out/b-cell-npy/table.csv").stat()
    save_movie("bad.npy", 4)
    save_movie("a/cell.npy", 5)
    code, said, _ = command("track", *movies, "-o", "out", "--workers", 1)
    assert code == 0
    assert "2 of 4 files were done before" in said
    assert pd.read_csv("out/index.csv")["particles"].tolist() == [5, 4, 2, 3]
    assert Path("out/b-cell-npy/table.csv").stat().st_ino == untouched.st_ino


def test_a_cluster_gives_the_same_and_other_options_start_anew(command, movies):
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        host="127.0.0.1", protocol="tcp", processes=False, **options
    ) as cluster:
        line = ["track", *movies[2:], "-o", "out", "--scheduler", cluster.scheduler_address]
        assert command(*line)[0] == 0
        assert pd.read_csv("out/index.csv")["particles"].tolist() == [2, 3]
        assert command(*line, "--particles", 1)[0] == 0
        assert pd.read_csv("out/index.csv")["particles"].tolist() == [1, 1]


def test_several_files_need_a_folder_and_never_replace_a_users_index(command, movies):
    assert "-o FOLDER" in command("track", *movies)[2]
    assert "Name the movie" in command("track")[2]
    Path("index.csv").write_text("mine")
    assert "--overwrite" in command("track", *movies, "-o", ".")[2]
    assert Path("index.csv").read_text() == "mine"
