"""From the tracker's records to the tables and figures that users get."""

import math
from typing import Any

import numpy as np
import pandas as pd

from planted.tracking import measures, motion
from planted.tracking import points as records
from planted.tracking.inputs import View
from planted.tracking.settings import Given


def strongest(points: np.ndarray, count: int | None) -> np.ndarray:
    """Number the tracks in order of appearance, keeping the `count` with the most evidence."""
    firsts = records.select(points, records.is_first(points))
    clarity = records.per_track(points, points["presence"] * points["strength"] ** 2)
    kept = np.sort(np.argsort(-clarity, kind="stable")[:count])
    names = np.full(len(firsts), -1)
    order = np.lexsort([firsts[name][kept].round(1) for name in ("x", "y", "frame")])
    names[kept[order]] = np.arange(len(kept))
    points["track"] = names[points["track"]]
    return records.arrange(points if len(kept) == len(names) else points[points["track"] >= 0])


def tabulate(points: np.ndarray, view: View, given: Given) -> tuple[dict[str, Any], dict[str, Any]]:
    """The result's tables, and the part of its summary that is about the particles."""
    length, height, _ = view.shape
    axes = "yx" if len(view.source.shape) == 3 else "x"
    dimensions = 2 if height > 1 else 1
    summary: dict[str, Any] = {"found": len(points) > 0, "particles": 0}
    summary |= dict.fromkeys(["psf", "step", "diffusion", "diffusion_interval", "amplitude"])
    variances, drift = np.zeros((2, 0)), np.zeros((length, 2))
    tables: dict[str, Any] = {"per_particle": None, "msd": None}
    if len(points):
        flow = motion.learn_flow(points, length)
        variances, drift = measures.position_variances(points, dimensions), flow.drift
        each, (diffusion, *interval) = measures.diffusion(points, flow, dimensions)
        each = pd.concat([_describe_particles(points, flow, axes), each], axis="columns")
        tables = {"per_particle": each, "msd": measures.mean_squared_displacement(points, drift)}
        step = given.step or math.sqrt(2 * diffusion)
        summary |= {
            "particles": len(each),
            "psf": given.psf or np.median(points["width"]),
            "step": step,
            "diffusion": step**2 / 2,
            "diffusion_interval": None if given.step else interval,
            "amplitude": np.median(each["amplitude"]),
        }
    summary["drift"] = drift[1:].mean(axis=0)[-len(axes) :]

    corner = {"y": view.rows.start, "x": view.columns.start}
    columns = {"frame": points["frame"].astype(np.int64)}
    columns |= {name: points[name] + corner[name] for name in axes}
    columns["particle"] = points["track"].astype(np.int64)
    columns |= {f"{name}_sd": np.sqrt(variances["yx".index(name)]) for name in axes}
    columns |= {f"{name}_sample": points[f"{name}_sample"] + float(corner[name]) for name in axes}
    columns |= {name: points[name] for name in ("presence", "amplitude", "width")}
    order = np.argsort(columns["frame"], kind="stable")
    for name, column in columns.items():
        # Five decimals keep the saved table short, and lose nothing that was measured.
        exact = column.dtype.kind == "i" or name == "amplitude"
        column = column[order].astype(np.result_type(column.dtype, np.int64))
        columns[name] = column if exact else column.round(5)
    tables |= {"table": pd.DataFrame(columns, copy=False)}
    return tables | {"drift": np.cumsum(drift, axis=0)[:, -len(axes) :]}, summary


def _describe_particles(points: np.ndarray, flow: motion.Flow, axes: str) -> pd.DataFrame:
    edges = records.bounds(points)
    columns = {
        "particle": np.arange(len(edges) - 1),
        "first_frame": points["frame"][edges[:-1]].astype(np.int64),
        "last_frame": points["frame"][edges[1:] - 1].astype(np.int64),
    }
    for name in "amplitude", "width":
        columns[name] = records.track_mean(points, points[name], points["presence"])
    velocity = flow.velocity + flow.drift[1:].mean(axis=0)
    return pd.DataFrame(columns | {f"v{name}": velocity[:, "yx".index(name)] for name in axes})


def add_units(tables: dict[str, Any], summary: dict[str, Any]) -> None:
    """Add columns and keys in µm and seconds, as far as the scales are known."""
    size, interval = summary["pixel_size"], summary["frame_interval"]
    table = tables["table"]
    if interval:
        table["time_s"] = table["frame"] * interval
    for name in table.columns.intersection(["y", "x"]) if size else []:
        table[f"{name}_um"] = table[name] * size
    if size and interval and summary["found"]:
        scale, known = size**2 / interval, summary["diffusion_interval"]
        summary["diffusion_um2_per_s"] = summary["diffusion"] * scale
        summary["diffusion_interval_um2_per_s"] = known and np.multiply(known, scale)
        tables["per_particle"]["diffusion_um2_per_s"] = tables["per_particle"]["diffusion"] * scale
        tables["msd"]["lag_s"] = tables["msd"]["lag"] * interval
        tables["msd"]["msd_um2"] = tables["msd"]["msd"] * size**2
