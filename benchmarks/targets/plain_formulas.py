"""Formulas written out as NumPyro models for NUTS. They share no code with `regress`."""

import re

import formulaic
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro import deterministic, handlers, sample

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


def likelihood(case, eta, y, trials):
    inverse = INVERSES[case.link]
    if case.family == "categorical":
        return dist.CategoricalLogits(jnp.pad(eta, ((0, 0), (1, 0))))
    eta = eta[:, 0]
    if case.family == "ordinal":
        gaps = sample("gaps", dist.Exponential(0.4).expand([y.max() - 1]))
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
    """On standardised columns, under the documented default priors."""
    table, (left, right), trials = case.table, case.text.split("~"), 1
    if case.family == "binomial":
        left, trials = "NABOVE", (table["NABOVE"] + table["NBELOW"]).to_numpy(int)
    y, X = formulaic.model_matrix(f"{left} ~ 0 + {right}", table)
    y = y.to_numpy(float if case.family in ("gamma", "beta") else int)[:, 0]
    mean = y.mean() if case.family == "gamma" else (y.sum() + 0.5) / (len(y) + 1)
    level = {"log": np.log(mean), "inverse": 1 / mean, "identity": mean}.get(case.link, 0.0)
    width = 2.5 * (level if case.link in ("inverse", "identity") else 1)
    suffixes = [f"[{k}]" for k in np.unique(y)[1:]] if case.family == "categorical" else [""]
    scaled, shape = ((X - X.mean()) / X.std()).to_numpy(), (1 + X.shape[1], len(suffixes))

    def model():
        w = width * sample("w", dist.Normal().expand(shape))
        sample("y", likelihood(case, level + w[0] + scaled @ w[1:], y, trials), obs=y)

    def derive(draws):
        rows = {site: x for site, x in draws.items() if site not in ("w", "gaps", "cuts")}
        for suffix, w in zip(suffixes, np.moveaxis(width * draws["w"], -1, 0), strict=True):
            slopes = w[..., 1:] / X.std().to_numpy()
            rows[f"Intercept{suffix}"] = level + w[..., 0] - slopes @ X.mean().to_numpy()
            rows |= {f"{name}{suffix}": slopes[..., at] for at, name in enumerate(X)}
        if "cuts" in draws:
            cuts = np.moveaxis(draws["cuts"], -1, 0) - rows.pop("Intercept")
            rows |= {f"cutpoint[{at}|{at + 1}]": cut for at, cut in enumerate(cuts)}
        return rows

    return Target(model, derive=derive)


def plain_mixed(case):
    """Non-centred, and made from the table and the priors that a short fit prints."""
    data, (response, right) = case.table, case.text.split(" ~ ")
    fit = langevin_ppl.regress(case.text, data, family=case.family, target_ess=100)
    X = np.asarray(formulaic.model_matrix(right.split(" + (")[0], data))

    def draw(name):
        kind, numbers = re.match(r"(\w+)\((.*?)\)", fit.priors[name]).groups()
        return sample(name, getattr(dist, kind)(*map(float, numbers.split(","))))

    def model():
        slopes = jnp.array([draw(name) for name in fit.terms[1:]])
        with handlers.scope(prefix="centred"):
            intercept = draw("Intercept") - X[:, 1:].mean(0) @ slopes
        eta = deterministic("Intercept", intercept) + X[:, 1:] @ slopes
        for slope, name in re.findall(r"\((\w+) \| (\w+)\)", right):
            codes, levels = pd.factorize(data[name], sort=True)
            z = sample(f"z {name}", dist.Normal().expand([1 + (slope != "1"), len(levels)]))
            eta += draw(f"sd(Intercept|{name})") * z[0, codes]
            if slope != "1":
                share = sample(f"share {name}", dist.Beta(2, 2))  # LKJ(2) in two dimensions.
                cor = deterministic(f"cor(Intercept,{slope}|{name})", 2 * share - 1)
                own = draw(f"sd({slope}|{name})") * (cor * z[0] + jnp.sqrt(1 - cor**2) * z[1])
                eta += own[codes] * data[slope].to_numpy()
        if case.family == "binomial":
            law = dist.Binomial(data["size"].to_numpy(), logits=eta)
        elif case.family == "poisson":
            law = dist.Poisson(jnp.exp(eta))
        else:
            law = dist.Normal(eta, draw("sigma"))
        sample("y", law, obs=data[re.sub(r"cbind\((\w+).*", r"\1", response)].to_numpy())

    return Target(model, derive=lambda draws: {name: draws[name] for name in fit.draws})
