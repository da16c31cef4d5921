"""Formulas written out as NumPyro models for NUTS. They share no code with `regress`.

The priors' sizes are those that a short fit prints, so store new answers when the defaults change.
"""

import re

import formulaic
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro import deterministic, sample

import langevin_ppl
from benchmarks.target import Target

INVERSES = {
    "logit": jax.nn.sigmoid,
    "probit": jax.scipy.special.ndtr,
    "cloglog": lambda eta: -jnp.expm1(-jnp.exp(eta)),
    "log": jnp.exp,
    "inverse": jnp.reciprocal,
    "identity": jnp.asarray,
}


def printed(text):
    kind, numbers = re.match(r"(\w+)\((.*?)\)", text).groups()
    return getattr(dist, kind)(*map(float, numbers.split(",")))


def short_fit(case):
    options = {"family": case.family, "link": case.link, "progress_bar": False}
    return langevin_ppl.regress(case.text, case.table, target_ess=100, **options)


def fixed_effects(fit, X, trials, suffix="", prefix=""):
    """Under Zellner's g-prior. Records the coefficients, and gives their part of eta."""
    prior, weights = (
        printed(fit.priors[f"{prefix}Intercept{suffix}"]),
        np.broadcast_to(trials, len(X)),
    )
    w = prior.scale * sample(f"{prefix}w{suffix}", dist.Normal().expand([X.shape[1]]))
    names, X, slopes = list(X)[1:], np.asarray(X, float)[:, 1:], w[1:]
    if names:
        covariance = np.atleast_2d(np.cov(X.T, fweights=weights))
        slopes = np.linalg.cholesky(np.linalg.inv(covariance)) @ slopes
    for at, name in enumerate(names):
        deterministic(f"{prefix}{name}{suffix}", slopes[at])
    intercept = prior.loc + w[0] - weights @ X / weights.sum() @ slopes
    return deterministic(f"{prefix}Intercept{suffix}", intercept) + X @ slopes


def likelihood(case, priors, eta, y, trials):
    inverse = INVERSES[case.link]
    if case.family == "categorical":
        return dist.CategoricalLogits(jnp.pad(eta, ((0, 0), (1, 0))))
    eta = eta[:, 0]
    if case.family == "ordinal":
        gaps = sample("gaps", printed(priors["gap[1]"]).expand([y.max() - 1]))
        cuts = jnp.pad(gaps.cumsum(), (1, 0))
        shares = inverse(deterministic("cuts", cuts - cuts.mean()) - eta[:, None])
        return dist.CategoricalProbs(jnp.diff(shares, prepend=0.0, append=1.0))
    mean = inverse(eta)
    if case.family == "gamma":
        shape = sample("shape", dist.LogNormal(1, 3))
        return dist.Gamma(shape, shape / mean)
    if case.family == "beta":
        return dist.BetaProportion(mean, sample("precision", dist.LogNormal(2, 3)))
    if case.family in ("bernoulli", "binomial"):
        return dist.BinomialProbs(mean, trials)
    gate = sample("zero_inflation", dist.Beta(1, 1))
    if case.family == "zero_inflated_poisson":
        return dist.ZeroInflatedPoisson(gate, mean)
    dispersion = sample("dispersion", dist.HalfCauchy(5))
    return dist.ZeroInflatedNegativeBinomial2(mean, 1 / dispersion, gate=gate)


def plain_family(case):
    fit, table, (left, right), trials = short_fit(case), case.table, case.text.split("~"), 1
    if case.family == "binomial":
        left, trials = "NABOVE", (table["NABOVE"] + table["NBELOW"]).to_numpy(int)
    y, X = formulaic.model_matrix(f"{left} ~ {right}", table)
    y = y.to_numpy(float if case.family in ("gamma", "beta") else int)[:, 0]
    suffixes = [f"[{k}]" for k in np.unique(y)[1:]] if case.family == "categorical" else [""]

    def model():
        eta = jnp.column_stack([fixed_effects(fit, X, trials, x) for x in suffixes])
        sample("y", likelihood(case, fit.priors, eta, y, trials), obs=y)

    def derive(draws):
        if "cuts" in draws:
            cuts = np.moveaxis(draws["cuts"], -1, 0) - draws["Intercept"]
            draws = draws | {f"cutpoint[{at}|{at + 1}]": cut for at, cut in enumerate(cuts)}
        return {name: draws[name] for name in fit.draws}

    return Target(model, derive=derive)


def group_effects(priors, data, slope, name):
    """Non-centred. The priors apply at the slope's mean, and the results at its zero."""
    codes, levels = pd.factorize(data[name], sort=True)
    z = sample(f"z {name}", dist.Normal().expand([1 + (slope != "1"), len(levels)]))
    level = f"sd(Intercept|{name})"
    if slope == "1":
        return sample(level, printed(priors[level])) * z[0, codes]
    x, own = data[slope].to_numpy(), f"sd({slope}|{name})"
    a, b = sample(f"centred {level}", printed(priors[level])), sample(own, printed(priors[own]))
    cor = 2 * sample(f"share {name}", dist.Beta(2, 2)) - 1  # LKJ(2) in two dimensions.
    rise = b * jnp.stack([cor, jnp.sqrt(1 - cor**2)])
    start = jnp.stack([a, 0]) - x.mean() * rise
    sd = deterministic(level, jnp.linalg.norm(start))
    deterministic(f"cor(Intercept,{slope}|{name})", start @ rise / (sd * b))
    return (start @ z)[codes] + (rise @ z)[codes] * x


def plain_mixed(case):
    fit, data, (response, right) = short_fit(case), case.table, case.text.split(" ~ ")
    X = formulaic.model_matrix(right.split(" + (")[0], data)
    trials = data["size"].to_numpy() if case.family == "binomial" else 1

    def model():
        eta = fixed_effects(fit, X, trials)
        for slope, name in re.findall(r"\((\w+) \| (\w+)\)", right):
            eta += group_effects(fit.priors, data, slope, name)
        if case.family == "binomial":
            law = dist.Binomial(trials, logits=eta)
        elif case.family == "poisson":
            law = dist.Poisson(jnp.exp(eta))
        else:
            law = dist.Normal(eta, sample("sigma", printed(fit.priors["sigma"])))
        sample("y", law, obs=data[re.sub(r"cbind\((\w+).*", r"\1", response)].to_numpy())

    return Target(model, derive=lambda draws: {name: draws[name] for name in fit.draws})
