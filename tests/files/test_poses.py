"""Pose graphs from g2o files and tables."""

import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from planted import PlantedError, read_poses
from planted.files.g2o import parse_g2o, write_g2o

INFORMATION = "1 0 0 0 0 0 1 0 0 0 0 1 0 0 0 2 0 0 4 0 4"
SPACE = f"""VERTEX_SE3:QUAT 7 1 2 3 0 0 0 1
VERTEX_SE3:QUAT 698958662167900979 0 0 0 0 0 0 1
FIX 7
EDGE_SE3:QUAT 7 30 1.5 0 0 0 0 3 4 {INFORMATION}
EDGE_SE3:QUAT 30 698958662167900979 0 1 0 0.6 0 0 0.8 {INFORMATION}
"""


def read(tmp_path, content, name="graph.g2o"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_poses(tmp_path / name)


@pytest.mark.parametrize(
    "content",
    [
        SPACE,
        "\ufeff# Title\n\n" + SPACE.replace("\n", " \r\n").replace(" 0 ", "\t0  "),
        SPACE.replace(".", ",").lower().rstrip(),
        SPACE.encode("utf-16"),
        gzip.compress(SPACE.encode(), mtime=0),
    ],
    ids=["plain", "windows", "commas", "utf-16", "gzip"],
)
def test_g2o_in_space(tmp_path, content):
    graph = read(tmp_path, content)
    assert graph.nodes.tolist() == [7, 30, 698958662167900979]
    assert (graph.sources.tolist(), graph.targets.tolist(), graph.fixed) == ([0, 1], [1, 2], (0,))
    np.testing.assert_allclose(graph.rotations, [[0, 0, 0.6, 0.8], [0.6, 0, 0, 0.8]])
    np.testing.assert_allclose(graph.translations, [[1.5, 0, 0], [0, 1, 0]])
    np.testing.assert_allclose(graph.weights, 3 / (2 * (1 / 2 + 1 / 4 + 1 / 4)))
    assert np.isnan(graph.guesses[:, 0]).tolist() == [False, True, False]


def test_g2o_in_the_plane_notes_what_it_leaves(tmp_path):
    graph = read(tmp_path, "VERTEX_XY 9 1 1\nEDGE_SE2 a b 1 2 0.5 10 0 0 10 0 70\n", "plane.txt")
    assert (graph.dimensions, graph.nodes.tolist(), graph.weights[0]) == (2, ["a", "b"], 70)
    assert graph.notes == ("Lines not used: 1 of VERTEX_XY.",)


def test_what_is_written_reads_back(tmp_path):
    graph = read(tmp_path, SPACE)
    write_g2o(tmp_path / "copy.g2o", graph)
    copy = read_poses(tmp_path / "copy.g2o")
    assert copy.nodes.equals(graph.nodes)
    for name in "sources", "targets", "rotations", "translations", "information", "guesses":
        np.testing.assert_allclose(getattr(copy, name), getattr(graph, name))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SPACE[:-9], "line 5 is cut off"),
        (SPACE + "EDGE_SE", "line 6 is cut off"),
        (SPACE + "EDGE_SE3:QUAT", "line 6 is cut off"),
        (SPACE.replace("0 0 3 4", "0 0 0 0"), "line 4 has a zero quaternion"),
        (SPACE.replace("1.5", "nan"), "line 4 has a number that is missing"),
        (SPACE.replace("1.5", "1.5m"), "line 4: '1.5m' is not a number"),
        (SPACE.replace("4 0 4", "4 0 -4"), "line 4 has an information matrix"),
        (SPACE + "EDGE_SE2 1 2 0 0 0 1 0 0 1 0 1", "lines 4 and 6 mix"),
        (SPACE + SPACE, "line 6 gives a vertex for the second time"),
        ("VERTEX_SE2 0 0 0 0", "has no EDGE"),
    ],
)
def test_a_fault_in_g2o_is_placed(tmp_path, content, message):
    with pytest.raises(PlantedError, match=f"graph.g2o: {message}"):
        read(tmp_path, content)


@settings(max_examples=150)
@given(st.integers(0, len(SPACE)), st.integers(0, 40), st.text("0 1.e-,\n#EDG_nf\t", max_size=6))
def test_damaged_g2o_is_read_or_refused(place, length, text):
    try:
        graph = parse_g2o(SPACE[:place] + text + SPACE[place + length :])
    except PlantedError as error:
        assert "\n" not in str(error)
    else:
        np.testing.assert_allclose(np.linalg.norm(graph.rotations, axis=1), 1)
        assert np.isfinite(graph.weights).all()


@pytest.mark.parametrize(
    "content",
    [
        "source,target,angle\n007,b,1.5707963\nb,c,-0.5235988\n",
        "Angle (deg);To;From\n90;b;007\n-30,0;c;b\n",
        "i\tj\tdegrees\n007\tb\t90\nb\tc\t-30\n",
    ],
)
def test_a_table_of_angles(tmp_path, content):
    graph = read(tmp_path, content, "pairs.csv")
    assert graph.nodes[graph.sources].tolist() == ["007", "b"]
    np.testing.assert_allclose(np.degrees(graph.rotations), [[90], [-30]], atol=1e-4)


def test_quaternions_go_by_name_and_matrices_by_rows(tmp_path):
    turn = Rotation.from_rotvec([0.3, -0.2, 1])
    names = ",".join(f"r{row}{column}" for row in "123" for column in "123")
    for header, numbers in (
        ("qw,qx,qy,qz", turn.as_quat(scalar_first=True)),
        (names, turn.as_matrix().ravel()),
    ):
        content = f"i,j,weight,{header}\n1,2,5,{','.join(map(str, numbers))}\n"
        graph = read(tmp_path, content, "pairs.csv")
        np.testing.assert_allclose(graph.rotations[0], turn.as_quat())
        assert graph.weights.tolist() == [5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("i,j,angle\n1,2,0.1\n2,3,170\n", "line 3 has an angle of over two turns"),
        ("i,j,angle\n1,2,0.1\n2,3,\n", "line 3 has a number that is missing"),
        ("i,j,angle\n1,2,0.1\n2,,1\n", "line 3 lacks an id"),
        ("i,j,angle,weight\n1,2,0.1,-1\n", "line 2 has a negative weight"),
        ("i,j,qx,qy,qz,qw\n1,2,0,0,0,1\n2,3,0,0,0,0\n", "line 3 has a zero quaternion"),
        ("i,j,qx,qy,qz\n1,2,0,0,0\n", "no column qw"),
        ("1,2,0,0,0,1\n2,3,0,0,0,1\n", "no column of rotations"),
    ],
)
def test_a_fault_in_a_table_is_placed(tmp_path, content, message):
    with pytest.raises(PlantedError, match=message):
        read(tmp_path, content, "pairs.csv")
