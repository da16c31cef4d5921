"""Eight posteriors of the kinds for which users wait, on posteriordb's data."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax.experimental.ode import odeint
from numpyro import factor, plate, sample

from benchmarks.target import Formula, Target
from benchmarks.targets.hierarchies import centred, houses, vector
from benchmarks.targets.posteriordb import read

GROUPINGS = ["age", "edu", "age_edu", "state", "region_full"]


def election():
    """Votes in a poll, with five crossed groupings."""
    data = read("election88")
    black, female = data["black"], data["female"]
    X = np.column_stack([np.ones(len(black)), black, female, data["v_prev_full"], black * female])

    def model(X, y, *members):
        logits = X @ vector("beta", dist.Normal(0, 5), X.shape[1])
        for name, member in zip(GROUPINGS, members, strict=True):
            sd = sample(f"sigma_{name}", dist.HalfNormal(1))
            logits += centred(name, 0.0, sd, data[f"n_{name}"])[member]
        sample("y", dist.Bernoulli(logits=logits), obs=y)

    return Target(model, (X, data["y"], *(data[name] - 1 for name in GROUPINGS)))


def radon():
    """An intercept and a slope for each of 386 counties."""
    data = read("radon_all")

    def model(county, floor, y):
        mu, tau = vector("mu", dist.Normal(0, 10), 2), vector("tau", dist.HalfNormal(1), 2)
        level, drop = (
            centred(x, mu[k], tau[k], data["J"]) for k, x in enumerate(["alpha", "beta"])
        )
        sigma = sample("sigma", dist.HalfNormal(1))
        sample("y", dist.Normal(level[county] + drop[county] * floor, sigma), obs=y)

    return Target(model, houses(data))


def items():
    """Item responses, in which ability and discrimination multiply."""

    def model(y):
        sd = vector("sigma", dist.HalfCauchy(2), 3)
        ability, mu = centred("theta", 0.0, sd[0], y.shape[1]), sample("mu", dist.Normal(0, 5))
        with plate("item", len(y)):
            discrimination = sample("a", dist.LogNormal(0, sd[1]))
            difficulty = sample("b", dist.Normal(mu, sd[2]))
        logits = discrimination[:, None] * (ability - difficulty[:, None])
        sample("y", dist.Bernoulli(logits=logits), obs=y)

    return Target(model, (read("irt_2pl")["y"],))


def accidents(copies=1):
    """A BYM2 map of 1,921 areas, with the spatial prior as a factor. Copies touch at one area."""
    data = read("traffic_accident_nyc")
    offsets = data["N"] * np.arange(copies)
    edges = np.array([data["node1"], data["node2"]]) - 1
    edges = np.hstack([*(edges + offset for offset in offsets), [offsets[:-1], offsets[1:]]])

    def model(edges, exposure, y):
        base, sigma = sample("beta", dist.Normal()), sample("sigma", dist.HalfNormal())
        share, own = sample("rho", dist.Beta(0.5, 0.5)), vector("theta", dist.Normal(), len(y))
        field = sample("phi", dist.ImproperUniform(dist.constraints.real, (), y.shape))
        factor("neighbours", -jnp.sum((field[edges[0]] - field[edges[1]]) ** 2) / 2)
        factor("centring", dist.Normal(0, len(y) / 1000).log_prob(field.sum()))
        blend = jnp.sqrt(1 - share) * own + jnp.sqrt(share / data["scaling_factor"]) * field
        sample("y", dist.Poisson(exposure * jnp.exp(base + sigma * blend)), obs=y)

    return Target(model, (edges, np.tile(data["E"], copies), np.tile(data["y"], copies)))


def genes():
    """Logistic regression of 54 rows on 1,536 columns, under a regularised horseshoe."""
    data = read("ovarian")

    def model(X, y):
        tau, half_df = sample("tau", dist.HalfCauchy(2 * data["scale_global"])), data["slab_df"] / 2
        slab = data["slab_scale"] ** 2 * sample("slab", dist.InverseGamma(half_df, half_df))
        with plate("gene", X.shape[1]):
            z, scale = sample("z", dist.Normal()), tau * sample("lam", dist.HalfCauchy(1))
        slopes = z * scale / jnp.sqrt(1 + scale**2 / slab)
        sample(
            "y", dist.Bernoulli(logits=sample("intercept", dist.Normal(0, 5)) + X @ slopes), obs=y
        )

    return Target(model, (data["x"], data["y"]))


def helmets():
    """A crash test, with an approximate Gaussian process for its mean and for its log spread."""

    def process(name, basis, frequency):
        height = sample(f"sigma_{name}", dist.FoldedDistribution(dist.StudentT(3, 0, 36)))
        length = sample(f"length_{name}", dist.InverseGamma(1.124909, 0.0177))
        decay = jnp.exp(-((length * frequency) ** 2) / 4)
        amplitude = height * jnp.sqrt((2 * np.pi) ** 0.5 * length) * decay
        return basis @ (amplitude * vector(f"z_{name}", dist.Normal(), len(frequency)))

    def model(y, *bases):
        mean = sample("level", dist.StudentT(3, -13, 36)) + process("mean", *bases[:2])
        log_sd = sample("spread", dist.StudentT(3, 0, 10)) + process("spread", *bases[2:])
        sample("y", dist.Normal(mean, jnp.exp(log_sd)), obs=y)

    data, keys = read("mcycle_gp"), ["Y", "Xgp_1", "slambda_1", "Xgp_sigma_1", "slambda_sigma_1"]
    return Target(model, tuple(data[key].squeeze() for key in keys))


def lynx():
    """Lotka and Volterra's equations, through an adaptive solver."""

    def growth(animals, _, rates):
        hares, lynxes = animals
        return animals * jnp.stack([rates[0] - rates[1] * lynxes, rates[3] * hares - rates[2]])

    def model(years, pelts):
        typical, spread = np.tile([1, 0.05], 2), np.tile([0.5, 0.05], 2)
        rates = sample("rates", dist.TruncatedNormal(typical, spread, low=0))
        first = sample("first", dist.LogNormal(np.log(10), 1).expand([2]))
        animals = odeint(growth, first, years, rates, rtol=1e-6, atol=1e-5, mxstep=1000)
        sigma = sample("sigma", dist.LogNormal(-1, 1).expand([2]))
        sample("y", dist.LogNormal(jnp.log(animals), sigma), obs=pelts)

    data = read("hudson_lynx_hare")
    return Target(model, (np.append(0.0, data["ts"]), np.vstack([data["y_init"], data["y"]])))


def drivers(copies=1):
    """A structural time series: a level that walks, and a season that sums to about zero."""

    def model(petrol, law, y):
        sd = vector("sigma", dist.HalfNormal(0.2), 3)
        level = sample("start", dist.Normal(7, 2))
        level += sample("level", dist.GaussianRandomWalk(sd[0], len(y)))
        season = vector("season", dist.Normal(), len(y))
        factor("years", dist.Normal(0, sd[1]).log_prob(jnp.convolve(season, np.ones(12), "valid")))
        beta = vector("beta", dist.Normal(), 2)
        sample("y", dist.Normal(level + season + beta[0] * petrol + beta[1] * law, sd[2]), obs=y)

    data = read("uk_drivers")
    return Target(model, tuple(np.tile(data[key], copies) for key in "xwy"))


def formula(name, text, family):
    table = pd.DataFrame({key: x for key, x in read(name).items() if np.ndim(x)})
    return Target(Formula(text, table, family))


TARGETS = {
    x.__name__: x for x in (election, radon, items, accidents, genes, helmets, lynx, drivers)
}
TENFOLD = {f"{make.__name__}_tenfold": partial(make, 10) for make in (accidents, drivers)}
VOTES = "y ~ black * female + v_prev_full" + "".join(f" + (1 | {x})" for x in GROUPINGS)
RADON = "log_radon ~ floor_measure + (floor_measure || county_idx)"
FORMULAS = {
    "election_formula": partial(formula, "election88", VOTES, "bernoulli"),
    "radon_formula": partial(formula, "radon_all", RADON, "gaussian"),
}
