"""The latest held-out targets without a hierarchy. See held_out_targets.py."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from held_out_groups import stacked
from held_out_regressions import coefficients, predictors
from held_out_truth import (
    POSITIVE,
    REAL,
    UNIT,
    WELL_BEHAVED,
    Site,
    binomial,
    by_importance,
    by_quadrature,
    gamma,
    lognormal,
    normal,
    poisson,
)
from numpyro import factor, sample
from problem import Problem, logs_of
from scipy import special
from truth import midpoints, weighted_answer


def beta_law(x, a, b):
    return (a - 1) * np.log(x) + (b - 1) * np.log1p(-x)


def trials_at(successes, trials, chance):
    return beta_law(chance, successes + 1, trials - successes + 1)


def three_shares(first, second):
    """A broken stick. A flat Dirichlet makes the breaks Beta(1, 2) and Beta(1, 1)."""
    return np.hstack([first, (1 - first) * second, (1 - first) * (1 - second)])


def beetle_deaths():
    """A complementary log-log link, on log doses that are far from zero."""
    dose = np.linspace(1.69, 1.86, 8)
    y = np.random.default_rng(501).binomial(60, -np.expm1(-np.exp(-39.5 + 22 * dose)))

    def model(dose, y):
        a, b = sample("a", dist.Normal(0, 100)), sample("b", dist.Normal(0, 100))
        sample("y", dist.Binomial(60, -jnp.expm1(-jnp.exp(a + b * dose))), obs=y)

    def terms(a, b):
        hazard = np.exp(a + b * dose)
        yield from (normal(a, 0, 100), normal(b, 0, 100))
        yield y * np.log(-np.expm1(-hazard)) - (60 - y) * hazard

    return by_importance(terms, a=Site(start=-39.5), b=Site(start=22)).problem(model, dose, y)


def separated_classes():
    """The classes do not overlap, so only the prior bounds the slope."""
    x = np.random.default_rng(502).normal(size=20)
    y = (x > 0.2).astype(int)

    def model(x, y):
        a, b = sample("a", dist.Normal(0, 5)), sample("b", dist.Normal(0, 10))
        sample("y", dist.Bernoulli(logits=a + b * x), obs=y)

    def terms(a, b):
        yield from (normal(a, 0, 5), normal(b, 0, 10), binomial(y, 1, a + b * x))

    cloud = by_quadrature(terms, a=REAL.over(-25, 15, 300), b=REAL.over(-3, 60, 300))
    return cloud.problem(model, x, y, kind="skewed")


def piecewise_hazards():
    rng = np.random.default_rng(503)
    treated = np.arange(120) % 2
    lifetime = 14 * np.exp(0.4 * treated) * rng.weibull(0.8, 120)
    time, edges = np.minimum(lifetime, rng.uniform(6, 36, 120)), np.array([0, 1, 3, 6, 12, 24, 36])
    at_risk = np.clip(time[:, None] - edges[:-1], 0, np.diff(edges))
    died = np.eye(6)[np.digitize(time, edges) - 1] * (time == lifetime)[:, None]

    def model(treated, at_risk, died):
        base = sample("base", dist.Gamma(1, 1).expand([6]).to_event(1))
        hazard = base * jnp.exp(sample("beta", dist.Normal(0, 2)) * treated)[:, None]
        factor("survival", (died * jnp.log(hazard) - hazard * at_risk).sum())

    def terms(base, beta):
        yield from (-base, normal(beta, 0, 2))
        for arm in (0, 1):
            deaths, months = (x[treated == arm].sum(axis=0) for x in (died, at_risk))
            yield deaths * (np.log(base) + arm * beta) - months * base * np.exp(arm * beta)

    cloud = by_importance(terms, base=Site(6, low=0, start=-3), beta=REAL)
    return cloud.problem(model, treated, at_risk, died)


def onset_between_visits():
    """Log-logistic times, each known only to lie between two visits."""
    rng, X = predictors(504, 45, 3)
    time = np.exp(X @ [2.5, 0.4, -0.3] + 0.35 * rng.logistic(size=45))
    before = np.maximum(6 * np.floor(time / 6), 0.01)
    after = 6 * np.floor(time / 6) + 6

    def model(X, before, after):
        law = dist.Logistic(X @ coefficients(X, 5), sample("scale", dist.HalfNormal(1)))
        factor("onset", jnp.log(law.cdf(jnp.log(after)) - law.cdf(jnp.log(before))))

    def terms(beta, scale):
        low, high = (special.expit((np.log(x) - beta @ X.T) / scale) for x in (before, after))
        yield from (normal(beta, 0, 5), normal(scale, 0, 1), np.log(high - low))

    cloud = by_importance(terms, beta=Site(3, start=[2.5, 0, 0]), scale=POSITIVE)
    return cloud.problem(model, X, before, after)


def cure_fraction():
    """Follow-up is short, so a cure is hard to tell from a slow relapse."""
    rng = np.random.default_rng(505)
    lifetime = np.where(rng.random(80) < 0.4, np.inf, rng.exponential(2, 80))
    time = np.minimum(lifetime, rng.uniform(1, 4, 80))
    relapsed = time == lifetime

    def model(time, relapsed):
        cured, rate = sample("cured", dist.Beta(1, 1)), sample("rate", dist.LogNormal(-1, 1.5))
        waiting = (1 - cured) * jnp.exp(-rate * time)
        factor("time", jnp.log(jnp.where(relapsed, rate * waiting, cured + waiting)))

    def terms(cured, rate):
        yield lognormal(rate, -1, 1.5)
        yield np.log1p(-cured) + np.log(rate) - rate * time[relapsed]
        yield np.log(cured + (1 - cured) * np.exp(-rate * time[~relapsed]))

    cloud = by_quadrature(terms, cured=UNIT.over(-15, 3, 400), rate=POSITIVE.over(-3, 1.5, 200))
    return cloud.problem(model, time, relapsed, kind="curved")


def young_fish():
    """No fish is near its full length, which therefore trades against the rate of growth."""
    rng = np.random.default_rng(506)
    age = rng.uniform(0.5, 4, 30)
    y = rng.lognormal(np.log(-700 * np.expm1(-0.15 * age)), 0.1)

    def model(age, y):
        full, rate = (
            sample("full", dist.LogNormal(6.5, 0.7)),
            sample("rate", dist.LogNormal(-1.5, 1)),
        )
        sigma = sample("sigma", dist.HalfNormal(0.5))
        sample("y", dist.LogNormal(jnp.log(full * (1 - jnp.exp(-rate * age))), sigma), obs=y)

    def terms(full, rate, sigma):
        yield from (lognormal(full, 6.5, 0.7), lognormal(rate, -1.5, 1), normal(sigma, 0, 0.5))
        yield normal(np.log(y), np.log(-full * np.expm1(-rate * age)), sigma)

    sites = {"full": Site(low=0, start=6.5), "rate": Site(low=0, start=-2), "sigma": POSITIVE}
    return by_importance(terms, **sites).problem(model, age, y, kind="curved")


def psychometric_curve():
    contrast = np.linspace(-3, 3, 9)
    y = np.random.default_rng(507).binomial(80, 0.5 + 0.47 * special.ndtr(contrast + 0.3))

    def model(contrast, y):
        middle, width = sample("middle", dist.Normal(0, 2)), sample("width", dist.LogNormal(0, 0.5))
        seen = jax.scipy.special.ndtr((contrast - middle) / width)
        chance = 0.5 + (0.5 - sample("lapse", dist.Uniform(0, 0.1))) * seen
        sample("y", dist.Binomial(80, chance), obs=y)

    def terms(middle, width, lapse):
        yield from (normal(middle, 0, 2), lognormal(width, 0, 0.5))
        yield trials_at(y, 80, 0.5 + (0.5 - lapse) * special.ndtr((contrast - middle) / width))

    cloud = by_importance(terms, middle=REAL, width=POSITIVE, lapse=Site(low=0, high=0.1))
    return cloud.problem(model, contrast, y)


def diet_sources():
    """Two isotopes, and three foods whose signatures lie nearly in a line."""
    foods = np.array([[-26.0, 4], [-20, 9], [-14, 12.5]])
    y = np.random.default_rng(508).normal([0.5, 0.1, 0.4] @ foods, 1, (10, 2))

    def model(foods, y):
        shares = sample("shares", dist.Dirichlet(jnp.ones(3)))
        sample("y", dist.Normal(shares @ foods, sample("sigma", dist.HalfNormal(2))), obs=y)

    def terms(first, second, sigma):
        yield from (np.log1p(-first), normal(sigma, 0, 2))
        yield normal(y, (three_shares(first, second) @ foods)[:, None], sigma[..., None])

    cloud = by_importance(terms, first=UNIT, second=UNIT, sigma=POSITIVE)
    first, second, sigma = cloud.values.values()
    answers = {"shares": cloud.answer(three_shares(first, second))}
    answers["sigma"] = cloud.answer(np.log(sigma))
    return Problem(model, answers, (foods, y), kind="curved", derive=logs_of("sigma"))


def blood_groups():
    counts = np.random.default_rng(509).multinomial(300, [0.42, 0.1, 0.04, 0.44])

    def model(counts):
        a, b, o = sample("alleles", dist.Dirichlet(jnp.ones(3)))
        groups = jnp.stack([a**2 + 2 * a * o, b**2 + 2 * b * o, 2 * a * b, o**2])
        sample("counts", dist.Multinomial(300, groups), obs=counts)

    def terms(first, second):
        a, b, o = np.hsplit(three_shares(first, second), 3)
        yield np.log1p(-first)
        yield counts * np.log(np.hstack([a * (a + 2 * o), b * (b + 2 * o), a * b, o**2]))

    cloud = by_quadrature(terms, first=UNIT.over(-2, 0, 200), second=UNIT.over(-4, -1, 200))
    alleles = cloud.answer(three_shares(**cloud.values))
    return Problem(model, {"alleles": alleles}, (counts,), kind=WELL_BEHAVED)


def rising_toxicity():
    """Ordered logits, with data that do not always keep the order."""
    trials, y = np.array([12, 15, 18, 15, 9]), np.array([1, 3, 2, 6, 5])

    def model(trials, y):
        ordered = dist.ImproperUniform(dist.constraints.ordered_vector, (), (5,))
        logits = sample("logits", ordered)
        factor("prior", dist.Normal(-1, 2).log_prob(logits))
        sample("y", dist.Binomial(trials, logits=logits), obs=y)

    # The order is a chain, so each marginal takes one sum from below and one from above.
    axis = midpoints(-12, 8, 4000)
    own = np.exp(normal(axis, -1, 2) + binomial(y[:, None], trials[:, None], axis))

    def room(factors):
        masses = [np.ones_like(axis)]
        for density in factors[:-1]:
            masses.append(np.cumsum(masses[-1] * density) - masses[-1] * density / 2)
        return np.array(masses)

    marginals = own * room(own) * room(own[::-1, ::-1])[::-1, ::-1]
    logits = stacked(weighted_answer(marginal, axis) for marginal in marginals)
    return Problem(model, {"logits": logits}, (trials, y), kind=WELL_BEHAVED)


def imperfect_test():
    """False positives could account for all that the survey found."""
    trials, y = np.array([3000, 120, 400]), np.array([42, 101, 3])

    def model(trials, y):
        ill, hit, false = (sample(name, dist.Beta(1, 1)) for name in ("ill", "hit", "false"))
        chances = jnp.stack([ill * hit + (1 - ill) * false, hit, false])
        sample("y", dist.Binomial(trials, chances), obs=y)

    def terms(ill, hit, false):
        yield trials_at(y, trials, np.hstack([ill * hit + (1 - ill) * false, hit, false]))

    rare = Site(low=0, high=1, start=-5)
    cloud = by_importance(terms, ill=rare, hit=UNIT, false=rare)
    return cloud.problem(model, trials, y, kind="curved")


def mirrored_position():
    """Ranges to beacons that stand nearly in a line, and so leave the side in doubt."""
    beacons = np.array([[-4, 0], [0, 0.15], [4, 0]])
    y = np.random.default_rng(510).normal(np.hypot(*(beacons - [1, 2]).T), 0.4)

    def model(beacons, y):
        east, north = sample("east", dist.Normal(0, 3)), sample("north", dist.Normal(0, 3))
        sample("y", dist.Normal(jnp.hypot(beacons[:, 0] - east, beacons[:, 1] - north), 0.4), obs=y)

    def terms(east, north):
        yield from (normal(east, 0, 3), normal(north, 0, 3))
        yield normal(y, np.hypot(beacons[:, 0] - east, beacons[:, 1] - north), 0.4)

    cloud = by_quadrature(terms, east=REAL.over(-2, 4, 200), north=REAL.over(-5, 5, 400))
    return cloud.problem(model, beacons, y, kind="multimodal")


def fused_rates():
    """A Laplace prior on each change in a yearly log rate."""
    y = np.random.default_rng(511).poisson([20, 20, 20, 35, 35, 35])

    def model(y):
        first = sample("first", dist.Normal(3, 2))
        changes = sample("changes", dist.Laplace(0, 0.15).expand([5]).to_event(1))
        sample("y", dist.Poisson(jnp.exp(jnp.cumsum(jnp.append(first, changes)))), obs=y)

    def terms(first, changes):
        yield from (normal(first, 3, 2), -np.abs(changes) / 0.15)
        yield poisson(y, np.hstack([first, changes]).cumsum(axis=1))

    cloud = by_importance(terms, first=Site(start=3), changes=Site(5, start=0.1))
    return cloud.problem(model, y, kind="kinked")


def school_outbreak():
    """An SIR epidemic in daily steps, with counts of those in bed."""

    def day(state, contact, recovery, exp):
        well, ill = state
        staying = well * exp(-contact * ill / 760)
        return staying, ill * exp(-recovery) + well - staying

    def course(contact, recovery, seeds):
        state = 760 - seeds, seeds
        return np.hstack([(state := day(state, contact, recovery, np.exp))[1] for _ in range(14)])

    y = np.random.default_rng(512).poisson(course(1.5, 0.5, 2.0))

    def model(y):
        contact = sample("contact", dist.LogNormal(0, 1))
        recovery = sample("recovery", dist.LogNormal(-1, 1))
        seeds = sample("seeds", dist.Gamma(2, 1))

        def step(state, _):
            state = day(state, contact, recovery, jnp.exp)
            return state, state[1]

        sample("y", dist.Poisson(jax.lax.scan(step, (760 - seeds, seeds), length=14)[1]), obs=y)

    def terms(contact, recovery, seeds):
        yield from (lognormal(contact, 0, 1), lognormal(recovery, -1, 1), gamma(seeds, 2, 1))
        yield poisson(y, np.log(course(contact, recovery, seeds)))

    sites = {"contact": Site(low=0, start=0.4), "recovery": Site(low=0, start=-0.7)}
    return by_importance(terms, **sites, seeds=POSITIVE).problem(model, y)


MAKERS = (
    beetle_deaths,
    separated_classes,
    piecewise_hazards,
    onset_between_visits,
    cure_fraction,
    young_fish,
    psychometric_curve,
    diet_sources,
    blood_groups,
    rising_toxicity,
    imperfect_test,
    mirrored_position,
    fused_rates,
    school_outbreak,
)
