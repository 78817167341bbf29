"""The file is walked as TrackMate's TmXmlReader walks it."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from planted.files.trackmate import write_trackmate

TRACKS = pd.DataFrame(
    {
        "frame": [3, 0, 1, 1, 2, 2],
        "y": [1.0, 2, 3, 4, 5, 6],
        "x": [10.5, 20, 30, 40, 50, 60],
        "particle": [7, 7, 7, 2, 2, 9],
        "presence": 0.9,
        "amplitude": [np.nan, 1, 1, 1, 1, 1],
    }
)


def written(tmp_path, table, **options):
    write_trackmate(table, tmp_path / "tracks.xml", radius=2, **options)
    return ElementTree.parse(tmp_path / "tracks.xml").getroot()


def test_links_join_each_particles_spots_in_physical_units(tmp_path):
    root = written(tmp_path, TRACKS, pixel_size=0.5, frame_interval=0.1, image='a "&" b.tif')
    spots = {spot.get("ID"): spot for spot in root.findall("Model/AllSpots/SpotsInFrame/Spot")}

    def place(edge, end):
        spot = spots[edge.get(f"SPOT_{end}_ID")]
        return tuple(float(spot.get(f"POSITION_{axis}")) for axis in "TYX")

    links = {
        track.get("TRACK_ID"): [(place(edge, "SOURCE"), place(edge, "TARGET")) for edge in track]
        for track in root.findall("Model/AllTracks/Track")
    }
    assert links == {
        "2": [((0.1, 2, 20), (0.2, 2.5, 25))],
        "7": [((0, 1, 10), (0.1, 1.5, 15)), ((0.1, 1.5, 15), (0.3, 0.5, 5.25))],
    }
    assert [item.get("TRACK_ID") for item in root.find("Model/FilteredTracks")] == ["2", "7"]
    assert root.find("Model").attrib == {"spatialunits": "micron", "timeunits": "sec"}
    assert root.find("Settings/ImageData").get("filename") == 'a "&" b.tif'
    declared = {item.get("feature") for item in root.find(".//SpotFeatures")}
    assert all(set(spot.attrib) == declared | {"ID"} for spot in spots.values())
    assert {spot.get("AMPLITUDE") for spot in spots.values()} == {"1", "NaN"}


@pytest.mark.parametrize("rows", [0, 6])
def test_kymographs_and_empty_results(tmp_path, rows):
    root = written(tmp_path, TRACKS.drop(columns="y")[:rows])
    assert [spot.get("POSITION_Y") for spot in root.iter("Spot")] == ["0"] * rows
    assert root.find("Settings/ImageData").get("height") == "1"
