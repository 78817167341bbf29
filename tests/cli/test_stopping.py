"""A run over many files, when a worker is killed or the run is stopped, with real signals."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import distributed
import pandas as pd
import psutil
import pytest

VERB = """
import json, os, pathlib, signal, time
from planted.cli.batch import many_inputs
from planted.core import progress
from planted.core.folder import writing

@many_inputs
def work(file, /, *, output=None, overwrite=False):
    pathlib.Path(f"{file}.begun").touch()
    if "fatal" in file.name:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(600 * ("slow" in file.name))
    with writing(output) as folder:
        summary = {"format_version": 1, "planted_version": "", "settings": {}, "stored": {}}
        (folder / "summary.json").write_text(json.dumps(summary))
    progress.say("Done.\\nReport")
"""
RUN = "import pathlib, verb; verb.work(pathlib.Path('*.in'), output=pathlib.Path('out'), workers=2)"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "verb", raising=False)
    Path("verb.py").write_text(VERB)
    return lambda *names: [Path(f"{name}.in").touch() for name in names]


def only_the_fatal_file_fails(**options):
    import verb

    with pytest.raises(ValueError, match=r"1 of 4 files failed.*killed"):
        verb.work(Path("*.in"), output=Path("out"), **options)
    assert pd.read_csv("out/index.csv")["failure"].notna().tolist() == [False, True, False, False]


def test_a_killed_worker_costs_only_its_file(files):
    files("a", "b-fatal", "c", "d")
    only_the_fatal_file_fails(workers=1)


def test_on_a_cluster_too(files):
    files("a", "b-fatal", "c", "d")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(
        n_workers=1, scheduler_kwargs={"allowed_failures": 0}, **local
    ) as cluster:
        only_the_fatal_file_fails(scheduler=cluster.scheduler_address)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_run_and_no_further_file_starts(files, stop):
    files("a-slow", "b-slow", "c", "d")
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    with subprocess.Popen([sys.executable, "-c", listen + RUN], stderr=subprocess.PIPE) as run:
        while len(list(Path().glob("*.begun"))) < 2:
            assert run.poll() is None
            time.sleep(0.05)
        workers = psutil.Process(run.pid).children()
        os.kill(run.pid, stop)
        try:
            run.communicate(timeout=60)  # The pipe closes when the last worker has gone.
        except subprocess.TimeoutExpired:
            for worker in workers:
                worker.kill()
            raise
    assert len(list(Path().glob("*.begun"))) == 2
