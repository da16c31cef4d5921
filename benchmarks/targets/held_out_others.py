"""Held-out targets without a hierarchy. See held_out_groups.py."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import factor, sample
from scipy import special

from benchmarks.target import WELL_BEHAVED, Target
from benchmarks.targets import makers_in
from benchmarks.targets.regressions import coefficients, predictors


def beetle_deaths():
    """A complementary log-log link, on log doses that are far from zero."""
    dose = np.linspace(1.69, 1.86, 8)
    y = np.random.default_rng(501).binomial(60, -np.expm1(-np.exp(-39.5 + 22 * dose)))

    def model(dose, y):
        a, b = sample("a", dist.Normal(0, 100)), sample("b", dist.Normal(0, 100))
        sample("y", dist.Binomial(60, -jnp.expm1(-jnp.exp(a + b * dose))), obs=y)

    return Target(model, (dose, y), WELL_BEHAVED)


def separated_classes():
    """The classes do not overlap, so only the prior bounds the slope."""
    x = np.random.default_rng(502).normal(size=20)
    y = (x > 0.2).astype(int)

    def model(x, y):
        a, b = sample("a", dist.Normal(0, 5)), sample("b", dist.Normal(0, 10))
        sample("y", dist.Bernoulli(logits=a + b * x), obs=y)

    return Target(model, (x, y), "skewed")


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

    return Target(model, (treated, at_risk, died), WELL_BEHAVED)


def onset_between_visits():
    """Log-logistic times, each known only to lie between two visits."""
    rng, X = predictors(504, 45, 3)
    time = np.exp(X @ [2.5, 0.4, -0.3] + 0.35 * rng.logistic(size=45))
    before = np.maximum(6 * np.floor(time / 6), 0.01)
    after = 6 * np.floor(time / 6) + 6

    def model(X, before, after):
        law = dist.Logistic(X @ coefficients(X, 5), sample("scale", dist.HalfNormal(1)))
        factor("onset", jnp.log(law.cdf(jnp.log(after)) - law.cdf(jnp.log(before))))

    return Target(model, (X, before, after), WELL_BEHAVED)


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

    return Target(model, (time, relapsed), "curved")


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

    return Target(model, (age, y), "curved")


def psychometric_curve():
    contrast = np.linspace(-3, 3, 9)
    y = np.random.default_rng(507).binomial(80, 0.5 + 0.47 * special.ndtr(contrast + 0.3))

    def model(contrast, y):
        middle, width = sample("middle", dist.Normal(0, 2)), sample("width", dist.LogNormal(0, 0.5))
        seen = jax.scipy.special.ndtr((contrast - middle) / width)
        chance = 0.5 + (0.5 - sample("lapse", dist.Uniform(0, 0.1))) * seen
        sample("y", dist.Binomial(80, chance), obs=y)

    return Target(model, (contrast, y), WELL_BEHAVED)


def diet_sources():
    """Two isotopes, and three foods whose signatures lie nearly in a line."""
    foods = np.array([[-26.0, 4], [-20, 9], [-14, 12.5]])
    y = np.random.default_rng(508).normal([0.5, 0.1, 0.4] @ foods, 1, (10, 2))

    def model(foods, y):
        shares = sample("shares", dist.Dirichlet(jnp.ones(3)))
        sample("y", dist.Normal(shares @ foods, sample("sigma", dist.HalfNormal(2))), obs=y)

    return Target(model, (foods, y), "curved")


def blood_groups():
    counts = np.random.default_rng(509).multinomial(300, [0.42, 0.1, 0.04, 0.44])

    def model(counts):
        a, b, o = sample("alleles", dist.Dirichlet(jnp.ones(3)))
        groups = jnp.stack([a**2 + 2 * a * o, b**2 + 2 * b * o, 2 * a * b, o**2])
        sample("counts", dist.Multinomial(300, groups), obs=counts)

    return Target(model, (counts,), WELL_BEHAVED)


def rising_toxicity():
    """Ordered logits, with data that do not always keep the order."""
    trials, y = np.array([12, 15, 18, 15, 9]), np.array([1, 3, 2, 6, 5])

    def model(trials, y):
        ordered = dist.ImproperUniform(dist.constraints.ordered_vector, (), (5,))
        logits = sample("logits", ordered)
        factor("prior", dist.Normal(-1, 2).log_prob(logits))
        sample("y", dist.Binomial(trials, logits=logits), obs=y)

    return Target(model, (trials, y), WELL_BEHAVED)


def imperfect_test():
    """False positives could account for all that the survey found."""
    trials, y = np.array([3000, 120, 400]), np.array([42, 101, 3])

    def model(trials, y):
        ill, hit, false = (sample(name, dist.Beta(1, 1)) for name in ("ill", "hit", "false"))
        chances = jnp.stack([ill * hit + (1 - ill) * false, hit, false])
        sample("y", dist.Binomial(trials, chances), obs=y)

    return Target(model, (trials, y), "curved")


def mirrored_position():
    """Ranges to beacons that stand nearly in a line, and so leave the side in doubt."""
    beacons = np.array([[-4, 0], [0, 0.15], [4, 0]])
    y = np.random.default_rng(510).normal(np.hypot(*(beacons - [1, 2]).T), 0.4)

    def model(beacons, y):
        east, north = sample("east", dist.Normal(0, 3)), sample("north", dist.Normal(0, 3))
        sample("y", dist.Normal(jnp.hypot(beacons[:, 0] - east, beacons[:, 1] - north), 0.4), obs=y)

    return Target(model, (beacons, y), "multimodal")


def fused_rates():
    """A Laplace prior on each change in a yearly log rate."""
    y = np.random.default_rng(511).poisson([20, 20, 20, 35, 35, 35])

    def model(y):
        first = sample("first", dist.Normal(3, 2))
        changes = sample("changes", dist.Laplace(0, 0.15).expand([5]).to_event(1))
        sample("y", dist.Poisson(jnp.exp(jnp.cumsum(jnp.append(first, changes)))), obs=y)

    return Target(model, (y,), "kinked")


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

    return Target(model, (y,), WELL_BEHAVED)


TARGETS = makers_in(globals())
