"""The readers beside the libraries under them, which are told the layout. Needs 4.5 GB of disk.

Each job runs in a new process, so that its peak memory is its own. The second of two runs
is shown, so that no reader pays for filling the system's cache.
"""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from timing import python

MEASURE = """
import time, numpy as np, pandas as pd, tifffile
from planted import read_movie, read_table
from planted.files.trackmate import write_trackmate
start = time.process_time()
{}
print(time.process_time() - start)
"""
JOBS = {
    "10^7 edges, read_table": "read_table('edges.txt')",
    "10^7 edges, pandas": "pd.read_csv('edges.txt', sep=' ', header=None)",
    "1000 x 4000 matrix, read_table": "read_table('wide.csv')",
    "1000 x 4000 matrix, pandas": "pd.read_csv('wide.csv', header=None)",
    "0.2 GB TIFF, read_movie": "read_movie('small.tif')",
    "0.2 GB TIFF, tifffile": "tifffile.imread('small.tif')",
    "4.5 GB TIFF, every frame": (
        "frames = read_movie('large.tif').frames\n"
        "for at in range(0, len(frames), 32): frames[at : at + 32]"
    ),
    "10^6 spots, write_trackmate": "write_trackmate(pd.read_pickle('spots'), 't.xml', radius=2)",
}


def write_inputs(folder: Path) -> None:
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(rng.integers(0, 10**6, (10**5, 2)))
    (folder / "edges.txt").write_text(edges.to_csv(sep=" ", header=False, index=False) * 100)
    matrix = pd.DataFrame(rng.normal(size=(40, 4000)).round(4))
    (folder / "wide.csv").write_text(matrix.to_csv(header=False, index=False) * 25)
    imagej = {"imagej": True, "truncate": True, "byteorder": ">", "metadata": {"axes": "TYX"}}
    for name, count in {"small.tif": 400, "large.tif": 8600}.items():
        tifffile.imwrite(folder / name, shape=(count, 512, 512), dtype="u2", **imagej)
    spots = pd.DataFrame(rng.random((10**6, 4)), columns=["x", "y", "presence", "amplitude"])
    spots.assign(frame=spots.index % 1000, particle=spots.index // 1000).to_pickle(folder / "spots")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_inputs(Path(folder))
        for name, job in JOBS.items():
            run = [python("-c", MEASURE.format(job)) for _ in range(2)][-1]
            print(f"{name}: {float(run.lines[0]):.2f} s, {run.megabytes:.0f} MB", flush=True)
