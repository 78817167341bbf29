"""How a sweep scales from one worker to two, on threads and on a local Dask cluster.

Needs the extra ``cluster``. Every route must give the same table.

    python benchmarks/sweeps.py
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pandas as pd
from distributed import Client, LocalCluster
from timing import race

import planted

OVER = {"signal": [0.5, 1.0, 1.5, 2.0], "assumed_signal": [0.5, 1.0, 1.5, 2.0]}
WORK = partial(planted.polymer.ensemble, steps=256, samples=2000)


def scaling(label, executors):
    tables = []

    def run(executor):
        tables.append(planted.sweep(WORK, OVER, executor=executor))

    one, two = race(3, one=partial(run, executors[0]), two=partial(run, executors[1])).values()
    print(f"{label}: one worker {one:.2f} s, two {two:.2f} s; {one / two:.2f}x", flush=True)
    return tables


def main():
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(2) as two:
        tables = scaling("Threads", [one, two])
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        first = client.get_executor(pure=False, workers=[min(client.nthreads())])
        tables += scaling("Dask", [first, client])
    for table in tables:
        pd.testing.assert_frame_equal(table, tables[0], check_exact=True)
    print(f"All {len(tables)} tables are identical.")

    with tempfile.TemporaryDirectory() as folder:
        for label in ("A call that does nothing, kept in a folder", "Resuming it"):
            start = time.perf_counter()
            planted.sweep(lambda x, rng: {"y": x}, {"x": range(20_000)}, folder=folder)
            print(f"{label}: {(time.perf_counter() - start) / 20_000 * 1e6:.0f} µs")


if __name__ == "__main__":
    main()
