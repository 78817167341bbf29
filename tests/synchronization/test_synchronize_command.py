"""The commands, and what they save."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

import planted
from planted.synchronization import simulate


@pytest.mark.parametrize(
    ("flags", "file", "said"),
    [
        (["--snr", 3], "matrix.npy", "Found signs"),
        (["--snr", 0], "matrix.npy", "Nothing found"),
        (["--group", "rotations", "--wrong", 0.1], "pairs.csv", "certified optimal"),
    ],
)
def test_simulate_solve_and_load(command, tmp_path, flags, file, said):
    command("simulate", "synchronize", "--nodes", 150, "--rng", 0, *flags, "-o", tmp_path)
    code, out, err = command("synchronize", tmp_path / file, "-o", tmp_path / "out")
    assert (code, err) == (0, "")
    assert said in out
    loaded, direct = planted.load(tmp_path / "out"), planted.synchronize(tmp_path / file)
    pd.testing.assert_frame_equal(loaded.table, direct.table)
    assert repr(loaded) == repr(direct)


def test_a_matrix_reads_the_same_from_every_format(tmp_path):
    matrix = simulate(nodes=20, snr=4, rng=0).measurements
    names = [f"n{number}" for number in range(20)]
    np.savetxt(tmp_path / "plain.txt", matrix)
    labelled = pd.DataFrame(matrix, names, names)
    labelled.to_csv(tmp_path / "named.csv", sep=";", decimal=",")
    labelled.to_csv(tmp_path / "headed.csv", index=False)
    pd.DataFrame(matrix).to_csv(tmp_path / "numbered.csv")
    io.mmwrite(tmp_path / "dense.mtx", matrix)
    io.mmwrite(tmp_path / "sparse.mtx", sparse.coo_array(matrix))
    expected = planted.synchronize(matrix).table
    for path in tmp_path.iterdir():
        table = planted.synchronize(path).table
        assert (table["node"].tolist() == names) == (path.stem in ("named", "headed"))
        pd.testing.assert_frame_equal(table.iloc[:, 1:], expected.iloc[:, 1:], atol=1e-5)


def test_the_saved_g2o_holds_the_solution(command, tmp_path):
    edges = [(i, j, j - i, 2.0 * ((i, j) == (1, 4))) for j in range(1, 8) for i in range(1, j)]
    lines = ["VERTEX_SE2 3 10 20 1.5707963267949", "FIX 3"]
    lines += [f"EDGE_SE2 {i} {j} {x} 0 {angle} 5 0 0 5 0 9" for i, j, x, angle in edges]
    (tmp_path / "in.g2o").write_text("\n".join(lines))
    code, out, _ = command("synchronize", tmp_path / "in.g2o", "-o", tmp_path / "out")
    assert code == 0
    assert "as wrong: 1 of" in out
    written, result = planted.read_poses(tmp_path / "out/poses.g2o"), planted.load(tmp_path / "out")
    expected = [[10, 17 + node, np.pi / 2] for node in range(1, 8)]
    np.testing.assert_allclose(written.guesses, expected, atol=1e-6)
    np.testing.assert_allclose(written.weights, result.weights, rtol=1e-9)
    assert written.fixed == (2,)
    assert result.wrong[["source", "target", "line"]].to_numpy().tolist() == [[1, 4, 6]]
    result.write_g2o(tmp_path / "again.g2o")
    np.testing.assert_allclose(planted.read_poses(tmp_path / "again.g2o").guesses, written.guesses)


def test_a_mistake_is_one_line(command, tmp_path):
    (tmp_path / "m.csv").write_text(",a,b,c\na,0,1,1\nb,1,0,-1\nc,1,1,0\n")
    code, _, err = command("synchronize", tmp_path / "m.csv")
    assert (code, err.count("\n")) == (2, 1)
    assert "m.csv: The matrix is not symmetric: row b, column c" in err


def test_limit(command):
    assert "at least 0.721" in command("limit", "synchronize", "--snr", 0.8)[1]
    assert "without bound" in command("limit", "synchronize", "--snr", 1)[1]
    assert "0.692" in command("limit", "synchronize", "--snr", 1.5)[1]
    out = command("limit", "synchronize", "--within", 15, "--between", 3, "--json")[1]
    assert json.loads(out)["snr"] == pytest.approx(2)


def test_the_saved_g2o_has_whole_ids_in_the_order_of_the_table(command, tmp_path):
    rows = "kf_a,kf_b,2.09,1,0\nkf_b,kf_c,2.1,1,0\nkf_c,kf_a,2.09,1,0\n"
    (tmp_path / "in.csv").write_text("source,target,angle,x,y\n" + rows)
    assert command("synchronize", tmp_path / "in.csv", "-o", tmp_path / "out")[0] == 0
    written, result = planted.read_poses(tmp_path / "out/poses.g2o"), planted.load(tmp_path / "out")
    assert written.nodes.tolist() == [0, 1, 2]
    np.testing.assert_allclose(written.guesses, result.table[["x", "y", "angle"]], atol=1e-9)
