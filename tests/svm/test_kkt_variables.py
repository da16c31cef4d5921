import tomllib
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from langevin_ppl.svm import check_kkt

TARGET = np.array([[3.0, 1.0], [1.0, -2.0]])


@pytest.mark.parametrize(
    ("constraints", "diagonal"),
    [
        (lambda x: [], [3, -2]),
        (lambda x: [cp.trace(x) == 3], [4, -1]),
        (lambda x: [x >= 0], [3, 0]),
        (lambda x: [x <= 1], [1, -2]),
        (lambda x: [x >> 0], [3, 0]),
        (lambda x: [cp.diag(x) >= 0], [3, 0]),
    ],
)
@pytest.mark.filterwarnings("ignore:Reading from a sparse")
@pytest.mark.parametrize("shape", [{"diag": True}, {"sparsity": ([0, 1], [0, 1])}], ids=str)
def test_a_diagonal_variable(shape, constraints, diagonal):
    x = cp.Variable((2, 2), name="x", **shape)
    report = check_kkt(cp.Problem(cp.Minimize(cp.sum_squares(x - TARGET)), constraints(x)))
    assert report.ok
    np.testing.assert_allclose(report.point["x"], np.diag(diagonal), atol=1e-6)
    assert "KKT conditions hold" in str(report)


def test_a_wrong_diagonal_is_found_out_and_left_as_it_was():
    x = cp.Variable((2, 2), diag=True)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - TARGET)), [cp.trace(x) == 3])
    problem.solve()
    x.value = sparse.diags_array([2.0, 1.0])
    assert not check_kkt(problem).ok
    assert x.value.diagonal().tolist() == [2, 1]


def test_clarabel_has_a_floor_at_which_it_takes_max_threads():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    assert "clarabel>=0.10" in project["project"]["dependencies"]
