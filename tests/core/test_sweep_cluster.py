"""Sweeps on a real Dask cluster of two processes, which the tests start on the loopback."""

import os
import signal
import socket
from functools import partial

import pandas as pd
import pytest

from planted import PlantedError, sweep
from planted.core import executors

distributed = pytest.importorskip("distributed")
identical = partial(pd.testing.assert_frame_equal, check_exact=True)


@pytest.fixture(scope="module")
def cluster():
    # Left to itself, Dask's status page would listen on every interface.
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as started:
        yield started


def test_the_command_gives_the_same_table_on_a_cluster(cluster, command, tmp_path):
    line = ["polymer", "sweep", "--signal", 0.5, 1, "--assumed-signal", 1, 2, "--steps", 16]
    assert command(*line, "-o", tmp_path / "here")[0] == 0
    assert (
        command(*line, "-o", tmp_path / "there", "--scheduler", cluster.scheduler_address)[0] == 0
    )
    assert (tmp_path / "here/table.csv").read_bytes() == (tmp_path / "there/table.csv").read_bytes()


def test_a_killed_worker_changes_no_digit(cluster, tmp_path):
    fuse, caller = tmp_path / "fuse", os.getpid()
    fuse.touch()

    def work(x, rng):
        if x == 7 and os.getpid() != caller and fuse.exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"value": rng.normal(x), "remote": os.getpid() != caller}

    with distributed.Client(cluster, set_as_default=False) as client:
        there = sweep(work, {"x": range(20)}, executor=client, folder=tmp_path / "kept")
    assert not fuse.exists()
    assert there["remote"].all()
    identical(there[["x", "value"]], sweep(work, {"x": range(20)})[["x", "value"]])
    identical(there, sweep(work, {"x": range(20)}, folder=tmp_path / "kept"))


def test_a_failure_on_a_worker_reaches_the_caller(cluster):
    with pytest.raises(ZeroDivisionError):
        sweep(lambda x, rng: {"y": 1 / x}, {"x": [1, 0, 2]}, scheduler=cluster.scheduler_address)


def test_a_silent_address_is_one_clear_error(monkeypatch):
    monkeypatch.setattr(executors, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(PlantedError, match="no Dask scheduler answers"):
            sweep(lambda rng: {}, {}, scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")
