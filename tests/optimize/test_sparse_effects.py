"""Couplings are found from gradients and factorised as dense linear algebra would have them."""

import jax
import numpy as np
import pytest
from scipy import sparse

from langevin_ppl.optimize.effects import cholesky
from langevin_ppl.optimize.effects.couplings import find_couplings
from langevin_ppl.optimize.effects.elimination import plan_elimination


def precision(kind, size):
    """Of a band, of a grid, or of groups that all meet one coefficient."""
    index, random = np.arange(size), np.random.default_rng(0)
    distance = abs(index[:, None] - index)
    pattern = {
        "band": distance <= 3,
        "grid": np.isin(distance, [1, int(size**0.5)]),
        "arrow": (index[:, None] * index == 0) | (index[:, None] // 2 == index // 2),
        "dense": distance > 0,
    }[kind]
    below = np.tril(pattern * random.uniform(-1, 1, pattern.shape), -1)
    return below + below.T + np.diag(1 + abs(below + below.T).sum(1))


@pytest.mark.parametrize("kind", ["band", "grid", "arrow"])
def test_a_sparse_hessian_is_measured_with_few_gradients(kind):
    matrix = precision(kind, 900)
    found = find_couplings(lambda moves: moves @ matrix, np.zeros(900, int))
    moves = np.arange(found.colours.max() + 1)[:, None] == found.colours
    assert len(moves) < 16
    np.testing.assert_allclose(found.curvature(moves @ matrix, np.ones(900)).toarray(), matrix)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("kind", "size"), [("grid", 400), ("dense", 60)])
def test_a_factor_gives_the_mean_the_determinant_and_its_gradient(kind, size):
    matrix, (pull, white) = precision(kind, size), np.random.default_rng(1).normal(size=(2, size))
    plan = plan_elimination(sparse.csr_array(matrix != 0), np.arange(size), np.inf)
    schedule, values = plan.schedule(), np.r_[np.diag(matrix), pull, matrix[plan.entries], 0]

    def solved(values):
        factor = cholesky.factorised(schedule, values, size)
        drawn = cholesky.coloured(schedule, factor, jax.numpy.asarray(white))
        return factor.log_determinant, (drawn, cholesky.whitened(schedule, factor, drawn))

    both = jax.jit(jax.value_and_grad(solved, has_aux=True))
    (log_determinant, (drawn, back)), gradient = both(values)
    away = drawn - np.linalg.solve(matrix, pull)
    assert away @ matrix @ away == pytest.approx(white @ white)
    assert log_determinant == pytest.approx(-np.linalg.slogdet(matrix)[1] / 2)
    np.testing.assert_allclose(back, white, atol=1e-9)
    np.testing.assert_allclose(gradient[:size], -np.diag(np.linalg.inv(matrix)) / 2)


def test_a_band_costs_in_proportion_to_its_length_and_a_dear_plan_is_refused():
    def plan(size, limit=np.inf):
        band = sparse.diags_array([1.0] * 7, offsets=range(-3, 4), shape=(size, size))
        return plan_elimination(band.tocsr(), np.arange(size), limit)

    cost = plan(200).cost
    assert plan(2000).cost < 15 * cost
    assert plan(200, cost / 2) is None


@pytest.mark.parametrize(("rows", "is_low"), [(1, True), (150, True), (3000, False)])
def test_a_design_with_fewer_rows_than_effects_is_of_low_rank(rows, is_low):
    design = 1 + np.random.default_rng(0).normal(size=(rows, 700))
    found = find_couplings(lambda moves: moves @ design.T @ design, np.zeros(700, int))
    assert found.is_low_rank == is_low
