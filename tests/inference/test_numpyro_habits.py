"""What a user of NumPyro types out of habit works, or is answered with what to type instead."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, assert_moments, draws_of, run_mcmc
from numpyro.infer import AIES, DiscreteGibbs, Gibbs, Predictive, init_to_median, init_to_value

from langevin_ppl import (
    MALA,
    SGLD,
    ULA,
    InputError,
    Langevin,
    LogDensity,
    fit_map,
    load,
    sample_posterior,
    save,
)
from langevin_ppl.diagnostics import adapter
from langevin_ppl.optimize import stochastic_gradient_descent

S = numpyro.sample
X = np.column_stack([np.ones(40), np.linspace(-1, 1, 40)]).astype(np.float32)
Y = (X @ [1.0, 2.0] + np.random.default_rng(0).normal(size=40)).astype(np.float32)
COVARIANCE = np.linalg.inv(X.T @ X + np.eye(2))
MEAN, SD = COVARIANCE @ X.T @ Y, np.sqrt(np.diag(COVARIANCE))


def line(x, y=None):
    with numpyro.plate("term", 2):
        w = S("w", dist.Normal())
    with numpyro.plate("row", len(x)):
        S("y", dist.Normal(numpyro.deterministic("fitted", x @ w)), obs=y)


@pytest.fixture(scope="module")
def posterior():
    return sample_posterior(line, X, Y)


def test_get_samples_feeds_predictive(posterior):
    flat, by_chain = posterior.get_samples(), posterior.get_samples(group_by_chain=True)
    np.testing.assert_array_equal(flat["w"], np.concatenate(by_chain["w"]))
    drawn = Predictive(line, flat)(jax.random.key(0), X[:3])["y"]
    sd = np.sqrt(1 + np.diag(X[:3] @ COVARIANCE @ X[:3].T))
    assert_moments(drawn.reshape(4, -1, 3), X[:3] @ MEAN, sd)


def test_print_summary_is_numpyros_table_with_the_verdict(posterior, capsys):
    posterior.print_summary(prob=0.5)
    shown = capsys.readouterr().out
    assert all(word in shown for word in ("n_eff", "25.0%", "w[1]", "Verdict: OK"))
    assert "fitted" not in shown
    posterior.print_summary(exclude_deterministic=False)
    assert "fitted[39]" in capsys.readouterr().out
    with pytest.raises(InputError, match="prob=90"):
        posterior.print_summary(90)


def test_a_key_is_a_seed(posterior):
    for key in (jax.random.key(0), jax.random.PRNGKey(0)):
        again = sample_posterior(line, X, Y, seed=key)
        np.testing.assert_array_equal(again.samples["w"], posterior.samples["w"])
    keys = jax.random.split(jax.random.key(0))
    first, second = (sample_posterior(line, X, Y, seed=key) for key in keys)
    assert not np.isin(first.samples["w"], second.samples["w"]).all()
    assert not np.array_equal(*(posterior.predict(seed=key)["y"] for key in keys))
    with pytest.raises(InputError, match="one JAX key"):
        sample_posterior(line, X, Y, seed=keys)


def test_a_split_key_is_saved_with_the_result(tmp_path):
    result = sample_posterior(line, X, Y, seed=jax.random.split(jax.random.key(0))[0])
    save(result, tmp_path / "run.nc")
    again = sample_posterior(line, X, Y, seed=load(tmp_path / "run.nc").settings["seed"])
    np.testing.assert_array_equal(again.samples["w"], result.samples["w"])


def test_init_strategy_chooses_where_to_start():
    def two_modes():
        S(
            "x",
            dist.MixtureSameFamily(dist.Categorical(np.full(2, 0.5)), dist.Normal(X[::39, 1] * 40)),
        )

    found = sample_posterior(two_modes, init_strategy=init_to_value(values={"x": 39.0}))
    assert_moments(found.samples["x"], 40.0, 1.0)
    assert_moments(
        sample_posterior(line, X, Y, init_strategy=init_to_median).samples["w"], MEAN, SD
    )
    with pytest.raises(InputError, match="init_strategy='median'"):
        sample_posterior(line, X, Y, init_strategy="median", sampler="nuts")
    with pytest.raises(InputError, match="Give it to the kernel"):
        sample_posterior(line, X, Y, init_strategy=init_to_median, sampler=MALA)


@pytest.mark.parametrize(
    ("keyword", "equivalent"),
    [
        ("y", r"argument of the model: pass it as model_kwargs=\{'y': ...\}"),
        ("target_accept_prob", "tolerance"),
        ("max_tree_depth", "max_steps"),
        ("dense_mass", r"Langevin\(m, dense_mass=...\)"),
        ("rng_key", "seed="),
        ("num_chain", "Did you mean num_chains="),
    ],
)
def test_a_stray_keyword_gets_its_equivalent(keyword, equivalent):
    with pytest.raises(InputError, match=f"does not take {keyword}=.*{equivalent}"):
        sample_posterior(line, X, **{keyword: Y})


@pytest.mark.parametrize(
    ("kernel", "keyword", "equivalent"),
    [
        (Langevin, "target_accept_prob", "tolerance"),
        (Langevin, "max_tree_depth", "steps_per_draw"),
        (Langevin, "step_size", "ULA, MALA and SGLD"),
        (ULA, "adapt_step_size", "step_size"),
        (MALA, "y", r"mcmc.run\(key, y=...\)"),
        (SGLD, "regularize_mass_matrix", "Leave it out"),
    ],
)
def test_an_option_of_nuts_gets_its_equivalent(kernel, keyword, equivalent):
    with pytest.raises(
        InputError, match=f"{kernel.__name__} does not take.*{equivalent}"
    ) as caught:
        kernel(line, **{keyword: 0.9})
    assert isinstance(caught.value, TypeError)


def halved_by_a_loop(x):
    """x / 8, by a loop that JAX cannot run backwards."""
    return jax.lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] / 2), (0, x))[1]


def looped():
    S("y", dist.Normal(halved_by_a_loop(S("x", dist.Normal(0, 8).expand([2])))), obs=np.ones(2))


@pytest.mark.parametrize("sampler", [None, pytest.param("nuts", marks=pytest.mark.slow)])
def test_a_while_loop_needs_no_option(sampler):
    assert_moments(sample_posterior(looped, sampler=sampler).samples["x"], 4.0, np.sqrt(32))


def test_forward_mode_under_mcmc_and_in_a_fit():
    kernel = Langevin(looped, forward_mode_differentiation=True)
    assert_moments(draws_of(run_mcmc(kernel))["x"], 4.0, np.sqrt(32))
    np.testing.assert_allclose(fit_map(looped).params["x"], 4.0, rtol=1e-3)


def test_forward_mode_gives_the_same_gradient():
    density = LogDensity(line, X, Y, forward_mode_differentiation=True)
    np.testing.assert_allclose(density.gradient([0, 0]), X.T @ Y, rtol=1e-5)


def test_arviz_gets_the_data_and_the_plates(posterior):
    data = posterior.to_arviz(log_likelihood=True, coords={"term": ["level", "slope"]})
    np.testing.assert_array_equal(data["observed_data"]["y"], Y)
    assert data["observed_data"]["y"].dims == ("row",)
    assert data["log_likelihood"]["y"].dims == data["posterior"]["fitted"].dims
    slopes = data["posterior"]["w"].sel(term="slope")
    np.testing.assert_array_equal(slopes, posterior.samples["w"][..., 1])
    renamed = posterior.to_arviz(dims={"w": ["k"]}, coords={"k": [5, 7]})["posterior"]["w"]
    assert renamed.dims == ("chain", "draw", "k") and list(renamed["k"]) == [5, 7]


def test_arviz_gets_predictions_from_either_source(posterior):
    new = Predictive(line, posterior.get_samples())(jax.random.key(0), X[:3])
    data = posterior.to_arviz(
        posterior_predictive=True, predictions=new, coords={"row": np.arange(40) + 100}
    )
    np.testing.assert_array_equal(data["posterior_predictive"]["y"], posterior.predict()["y"])
    np.testing.assert_array_equal(np.concatenate(data["predictions"]["y"].values), new["y"])
    assert data["posterior_predictive"]["row"][0] == 100


@pytest.mark.slow
def test_a_plate_with_the_name_of_a_site_keeps_out_of_its_way():
    def model():
        with numpyro.plate("a/b", 2), numpyro.plate("chain", 3):
            S("x", dist.Dirichlet(np.ones(4)))

    draws = sample_posterior(model, target_ess=100).to_arviz()["posterior"]["x"]
    assert draws.dims == ("chain", "draw", "x_dim_0", "a.b", "x_dim_2")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"v": ["k"]}}, "'v', which is no site"),
        ({"dims": {"w": ["j", "k"]}}, r"shape is \(2,\)"),
        ({"dims": {"w": ["k"], "y": ["k"]}}, "Choose another name"),
        ({"coords": {"terms": [1, 2]}}, "'terms', which is no axis"),
        ({"coords": {"term": [1, 2, 3]}}, "3 labels for 'term', whose length is 2"),
        ({"predictions": {"y": np.zeros((7, 3))}}, r"shape \(7, 3\)"),
    ],
)
def test_labels_that_do_not_fit_are_refused(posterior, options, message):
    with pytest.raises(InputError, match=message):
        posterior.to_arviz(**options)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_usual_plots_of_arviz_run(posterior):
    arviz = adapter.import_arviz()
    data = posterior.to_arviz(posterior_predictive=True)
    if arviz.__version__.startswith("0."):
        arviz.plot_ppc(data, num_pp_samples=10)
    else:
        arviz.plot_ppc_dist(data, num_samples=10)
    arviz.plot_energy(data)
    arviz.plot_trace(data, var_names=["w"])
    arviz.plot_forest(data, var_names=["w"])
    assert len(plt.get_fignums()) == 4
    plt.close("all")


@pytest.mark.slow
def test_gibbs_takes_the_place_of_discrete_hmc_gibbs():
    def model():
        S("x", dist.Normal(1.0 * S("z", dist.Bernoulli(0.3))))

    kernel = Gibbs([(DiscreteGibbs(model), ["z"]), (Langevin(model), None)])
    draws = draws_of(run_mcmc(kernel, num_warmup=200))
    assert_mean(draws["z"], 0.3)
    assert_moments(draws["x"], 0.3, 1.1)


@pytest.mark.slow
def test_an_ensemble_sampler_runs():
    assert_moments(sample_posterior(line, X, Y, sampler=AIES, num_chains=8).samples["w"], MEAN, SD)
    with pytest.raises(InputError, match="even number of 4 or more"):
        sample_posterior(line, X, Y, sampler=lambda model: AIES(model), num_chains=5)


def subsampled():
    w = S("w", dist.Normal().expand([2]))
    with numpyro.plate("row", 40):
        x, y = numpyro.subsample(jnp.asarray(X), 1), numpyro.subsample(jnp.asarray(Y), 0)
        S("y", dist.Normal(x @ w), obs=y)


@pytest.mark.slow
def test_subsample_needs_no_subsample_size():
    posterior = sample_posterior(subsampled, sampler=lambda model: SGLD(model, batch_size=20))
    assert_moments(posterior.samples["w"], MEAN, SD, bias=0.05)
    run = stochastic_gradient_descent(LogDensity(subsampled), batch_size=20)
    np.testing.assert_allclose(run.params["w"], MEAN, atol=SD.min())


def test_an_empty_site_is_summarised_and_a_container_is_predicted(capsys):
    def model():
        w, _ = S("w", dist.Normal()), S("none", dist.Normal().expand([0]))
        numpyro.deterministic("parts", {"double": 2 * w})

    result = sample_posterior(model)
    result.print_summary()
    assert "n_eff" in capsys.readouterr().out
    np.testing.assert_array_equal(result.predict()["parts['double']"], 2 * result.samples["w"])
