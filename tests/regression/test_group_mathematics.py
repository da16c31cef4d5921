"""The model with group terms, against the same density written plainly with dense matrices."""

from functools import partial

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from grouped import simulated
from scipy import linalg, optimize, special, stats

from langevin_ppl.density import LogDensity
from langevin_ppl.regression.model.covariances import covariance_priors
from langevin_ppl.regression.model.default_priors import default_priors
from langevin_ppl.regression.model.families import find_family
from langevin_ppl.regression.model.program import Specification, approximate
from langevin_ppl.regression.multilevel.checks import doubts_about
from langevin_ppl.regression.multilevel.equations import Equations, sparse_design
from langevin_ppl.regression.multilevel.fitting import program_for
from langevin_ppl.regression.multilevel.laplace import Laplace
from langevin_ppl.regression.multilevel.layout import Multilevel
from langevin_ppl.regression.multilevel.quadrature import Quadrature
from langevin_ppl.regression.multilevel.scores import log_likelihood
from langevin_ppl.regression.observations import observe
from langevin_ppl.tables.options import ReadOptions

pytestmark = pytest.mark.usefixtures("float64")
TABLE = simulated(160).assign(row=range(160), yes=lambda table: (table["y"] > 0) * 1)


def model_of(formula, family="gaussian", weights=None):
    family = find_family(family)
    design, rows, _ = observe(formula, TABLE, family, "drop", ReadOptions(), weights)
    family = family.for_design(design)
    rough = approximate(family, rows, "y")
    priors = default_priors(family, rows, rough, True)
    covariances, _ = covariance_priors(design, family, rows.groups, rows.weights, 1.0, None)
    names = tuple(family.coefficient_names(design.names))
    return Multilevel(
        Specification(family, rows, rough, priors, names), design.groupings, covariances
    )


def dense_designs(model):
    """For each grouping, a column for each effect and level."""
    pairs = zip(model.fixed.data.groups, model.groupings, strict=True)
    return [
        np.hstack([np.eye(each.num_levels)[rows.codes] * x[:, None] for x in rows.values.T])
        for rows, each in pairs
    ]


def plain_log_density(program, values):
    model, data, priors = program.model, program.model.fixed.data, program.model.fixed.priors
    shifted = priors.mixing @ values["coefficients"]
    total, covariances = stats.norm(priors.loc, priors.scale).logpdf(shifted).sum(), []
    for each, (_, count) in zip(model.covariances, model.shapes, strict=True):
        sds, matrix = np.array([values[x] for x in each.sd_names]), np.eye(len(each.effects))
        for name, _, column, row in each.pairs():
            matrix[row, column] = matrix[column, row] = values[name]
        total += stats.halfnorm(scale=each.scales).logpdf(sds).sum()
        # LKJ(2) is proportional to the determinant.
        total += np.linalg.slogdet(matrix)[1]
        covariances.append(np.kron(matrix * np.outer(sds, sds), np.eye(count)))
    eta, designs = data.X @ values["coefficients"], dense_designs(model)
    for site, block in program.effect_sites.items():
        covariance = linalg.block_diag(*(covariances[at] for at in block))
        total += stats.multivariate_normal(cov=covariance).logpdf(values[site])
        eta = eta + np.hstack([designs[at] for at in block]) @ values[site]
    if "sigma" not in values:
        return total + stats.poisson(np.exp(eta)).logpmf(data.y) @ data.counts
    covariance = values["sigma"] ** 2 * np.eye(len(eta))
    if (at := model.integrated) is not None:
        covariance += designs[at] @ covariances[at] @ designs[at].T
    total += stats.expon(scale=priors.unit[0]).logpdf(values["sigma"])
    return total + stats.multivariate_normal(eta, covariance).logpdf(data.y)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("formula", "family", "weights"),
    [
        ("y ~ x + (x | g) + (1 | h) + (1 | a)", "gaussian", None),
        pytest.param("k ~ x + (x | g) + (1 | h) + (x | a)", "poisson", "w", marks=pytest.mark.slow),
        pytest.param("y ~ x + (x * z | g) + (1 | b)", "gaussian", None, marks=pytest.mark.slow),
    ],
)
def test_the_coordinates_leave_the_posterior_as_it_is(formula, family, weights, monkeypatch):
    """Even if the pilot's equations are far from solved, as for loosely crossed groups."""
    monkeypatch.setattr("langevin_ppl.regression.multilevel.equations._MOST_ITERATIONS", 2)
    program = program_for(model_of(formula, family, weights))
    density = LogDensity(program, jacobian=True)
    slopes = jax.jit(jax.jacfwd(lambda x: density.layout.flatten(density.values(x))))
    gaps = []
    for position in np.random.default_rng(0).normal(size=(3, density.dimension)):
        values = jax.device_get(density.constrain(position))
        plain = plain_log_density(program, values) + np.linalg.slogdet(slopes(position))[1]
        gaps.append(float(density(position)) - plain)
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-7)
    np.testing.assert_allclose(density.unconstrain(values), position, atol=1e-7)


@pytest.mark.parametrize("family", ["bernoulli", "categorical", "ordinal"])
def test_a_response_of_two_levels_is_logistic(family):
    fixed, eta = model_of("yes ~ x + (1 | g)", family).fixed, TABLE[["eta"]].to_numpy()
    exact = stats.bernoulli(special.expit(TABLE["eta"])).logpmf(TABLE["yes"]).sum()
    assert log_likelihood(fixed.setup(), fixed.data, eta, []) == pytest.approx(exact)


@pytest.mark.parametrize(
    ("response", "family", "is_doubted"),
    [
        ("yes", "bernoulli", True),
        ("k", "ordinal", True),
        ("f", "categorical", True),
        ("cbind(yes, 1 - yes)", "binomial", True),
        ("cbind(yes, w)", "binomial", False),
        ("k", "poisson", False),
    ],
)
def test_a_group_for_each_label_is_questioned(response, family, is_doubted):
    doubts = doubts_about(model_of(f"{response} ~ x + (1 | row)", family))
    assert any("unidentified" in doubt for doubt in doubts) == is_doubted


def test_the_equations_are_solved_for_crossed_and_nested_groupings():
    model, rng = model_of("y ~ x + (x | g) + (1 | h) + (x | a)"), np.random.default_rng(0)
    data, weights = model.fixed.data, rng.uniform(0.1, 9, len(TABLE))
    designs = [sparse_design(x, n, 1) for x, (_, n) in zip(data.groups, model.shapes, strict=True)]
    priors = [np.eye(width) + 0.3 for width, _ in model.shapes]
    equations = Equations([data.X], designs[::-1], weights[:, None, None], np.eye(2), priors[::-1])
    A = np.hstack([data.X, *dense_designs(model)[::-1]])
    blocks = [np.kron(x, np.eye(n)) for x, (_, n) in zip(priors, model.shapes, strict=True)]
    matrix = A.T @ (weights[:, None] * A) + linalg.block_diag(np.eye(2), *blocks[::-1])
    right = rng.normal(size=(len(matrix), 2))
    solved = np.vstack(equations.solve(right[:2], right[2:]))
    np.testing.assert_allclose(solved, np.linalg.solve(matrix, right), atol=1e-4)


def test_laplaces_method_is_exact_for_normal_noise():
    model = model_of("y ~ x + (x | g) + (1 | h)")
    scorer, data = program_for(model).scorer, model.fixed.data
    roots, coefficients = (
        [np.array([[0.8, 0], [0.2, 0.4]]), np.array([[0.3]])],
        np.array([0.1, 0.6]),
    )
    found = Laplace(model, scorer)(coefficients, roots, np.zeros(1), False)
    covariance = model.fixed.rough.noise**2 * np.eye(len(TABLE))
    for Z, root, (_, count) in zip(dense_designs(model), roots, model.shapes, strict=True):
        covariance += Z @ np.kron(root @ root.T, np.eye(count)) @ Z.T
    exact = stats.multivariate_normal(data.X @ coefficients, covariance).logpdf(data.y)
    assert found.value == pytest.approx(exact, abs=1e-8)


@pytest.mark.parametrize(
    ("formula", "family", "method"),
    [
        ("k ~ x + (x | g)", "negative_binomial", Laplace),
        ("f ~ x + (x | g)", "categorical", Laplace),
        ("k ~ x + (1 | g)", "negative_binomial", partial(Quadrature, fineness=2)),
        pytest.param(
            "f ~ x + (1 | g)",
            "categorical",
            partial(Quadrature, fineness=2),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_gradient_of_laplaces_method(formula, family, method):
    model = model_of(f"{formula} + (1 | a)", family)
    scorer, widths = program_for(model).scorer, [width for width, _ in model.shapes]
    laplace, ends = method(model, scorer), np.cumsum([len(model.fixed.names), *np.square(widths)])

    def at(point):
        coefficients, *roots, position = np.split(point, ends)
        return laplace(
            coefficients,
            [x.reshape(n, n) for x, n in zip(roots, widths, strict=True)],
            position,
            True,
        )

    point = np.random.default_rng(0).normal(0, 0.4, ends[-1] + scorer.size)
    found = at(point)
    gradient = np.concatenate([found.coefficients, *map(np.ravel, found.roots), found.position])
    up, down = (
        optimize.approx_fprime(point, lambda x: at(x).value, step) for step in (2e-4, -2e-4)
    )
    np.testing.assert_allclose(gradient, (up + down) / 2, atol=2e-3)


def test_quadrature_on_many_axes_adds_nothing_under_normal_noise():
    model = model_of("y ~ x + (x * z | g) + (1 | a)")
    scorer, roots = program_for(model).scorer, [np.tri(width) / 2 for width, _ in model.shapes]
    exact, found = (
        method(np.ones(2), roots, np.zeros(1), False)
        for method in (Laplace(model, scorer), Quadrature(model, scorer, 1))
    )
    for first, second in zip(jax.tree.leaves(exact), jax.tree.leaves(found), strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-6, atol=1e-6)


@pytest.mark.slow
def test_a_prior_draw_of_correlations_is_numpyros_lkj():
    program = program_for(model_of("y ~ (x + z | a)"))
    keys = jax.random.split(jax.random.key(0), 4000)

    def draw(key):
        from numpyro import handlers

        trace = handlers.trace(handlers.seed(program, key)).get_trace()
        return [site["value"] for name, site in trace.items() if name.startswith("cor(")]

    reference = np.asarray(dist.LKJ(3, 2.0).sample(jax.random.key(1), (4000,)))[:, 0, 1]
    for correlations in jax.jit(jax.vmap(draw))(keys):
        assert stats.ks_2samp(correlations, reference).pvalue > 1e-3
