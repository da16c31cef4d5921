"""What a family is. families/ has the rows, and no other code knows one by its name."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.model import distributions, links, supports
from langevin_ppl.regression.model.links import Link
from langevin_ppl.regression.model.response import Response, open_ends
from langevin_ppl.regression.model.tails import log_mass
from langevin_ppl.regression.model.twins import Truncated

_NOTHING_KNOWN = Response()
_LEAST_LOG_MASS = -1e8


@dataclass(frozen=True)
class Parameter:
    """One of a family's own. It is one number, unless it has a formula on the scale of its `link`.

    Attributes:
        prior: The default for one number, given the unit of the response. A number fixes it.
        level: A usual value on the link's scale, where `has_units` does not give one.
        information: Roughly, that of one row about it on the link's scale.
    """

    prior: Callable[[Any], Any]
    link: Link = links.LOG
    level: float = 0.0
    information: float = 0.5
    has_units: bool = False

    def value(self, eta: Any) -> Any:
        """In NumPy and in JAX."""
        if not isinstance(eta, jax.Array):
            return self.link.inverse(eta)
        return jnp.exp(eta) if self.link is links.LOG else jax.nn.sigmoid(eta)


class Form(NamedTuple):
    """What a model makes of a family.

    Attributes:
        levels: The labels of a response that has several.
        modelled: The parameters with a formula of their own.
        additions: What the formula's left side says of the response, as responses.py names it.
    """

    link_position: int = 0
    levels: tuple[str, ...] = ()
    modelled: tuple[str, ...] = ()
    additions: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Family:
    """How a response depends on the linear predictor, `eta`, and on other `parameters`.

    Eta has a last axis if several levels have coefficients, or several parameters have formulas.

    Attributes:
        links: All that may be chosen, with the default first.
        likelihood: Something with a `log_prob`, of `(link.natural(eta), *parameters)` and any
            trials. It is what is fitted, and the source of every log density.
        distribution: The same in `scipy.stats`, of `(link.inverse(eta), *parameters)` and any
            trials, for the distribution function, quantiles, variance and draws.
        tails: Of tails.py, if the response may be censored. With `pull`, of twins.py, it may be
            truncated too.
        expectation: What is predicted, of the arguments of `distribution` but the trials.
        meaning: How to read a coefficient, if the link has a `scale`.
        noise: If the family has noise of one scale on the side of `noise_link`, its name.
        is_normal: Whether that noise is Normal.
        noise_link: A link on whose scale y's distance from its centre is the same for any eta.
        variance: Unless it `is_additive`, a row's variance, given the mean and variance of all y.
            It scales the sampler's coordinates, so it may be rough.
        unit: That of eta for the default priors, if the data should not set it.
        gap: If the link is of cutpoints less eta, the parameter between two of them. Their mean
            is the intercept, negated.
        has_eta_by_level: Whether each level after the first has its own coefficients.
        remedies: The faults that the model checks can find, each with the family to try, if any.
        is_working: Whether the likelihood only finds eta, so that sandwich.py sets its intervals.
    """

    name: str
    title: str
    support: supports.Support
    links: tuple[Link, ...]
    likelihood: Callable[..., Any]
    distribution: Callable[..., Any]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    tails: Callable[..., Any] | None = None
    pull: Callable[..., Any] | None = None
    expectation: Callable[..., Any] = lambda location, *parameters: location
    meaning: str = "Coefficients are effects on the {scale} of the mean of {response}."
    noise: str | None = None
    is_normal: bool = False
    noise_link: Link | None = None
    variance: Callable[[float, float], float] = lambda mean, variance: variance
    unit: float | None = None
    gap: Parameter | None = None
    has_eta_by_level: bool = False
    remedies: Mapping[str, str] = field(default_factory=dict)
    is_working: bool = False
    aliases: tuple[str, ...] = ()
    form: Form = Form()  # noqa: RUF009
    row: "Family | None" = None

    @property
    def link(self) -> Link:
        return self.links[self.link_position]

    @property
    def link_position(self) -> int:
        return self.form.link_position

    @property
    def levels(self) -> tuple[str, ...]:
        return self.form.levels

    @property
    def has_cutpoints(self) -> bool:
        return self.gap is not None

    @property
    def auxiliary(self) -> dict[str, Parameter]:
        """The parameters that are one number. Known errors leave no noise, unless asked."""
        absent = [*self.form.modelled]
        absent += [self.noise or ""] * (self.form.additions & {"errors", "sigma"} == {"errors"})
        return {name: x for name, x in self.parameters.items() if name not in absent}

    @property
    def is_additive(self) -> bool:
        """Whether link(y) is eta plus noise, so that least squares gives a rough fit."""
        return self.noise is not None and self.link is self.noise_link

    @property
    def has_like_rows(self) -> bool:
        """Whether the distributions of new rows differ only in one linear predictor."""
        unlike = {"errors", "precisions", "lowest", "highest"}
        return not self.form.modelled and unlike.isdisjoint(self.form.additions)

    @property
    def noise_scale(self) -> str | None:
        """The parameter, if there is one, that scales the noise of eta alike in every row."""
        is_alike = not self.form.modelled and not {"errors", "precisions"} & self.form.additions
        return self.noise if self.is_additive and is_alike else None

    @property
    def has_normal_noise(self) -> bool:
        """If so, least squares on link(y) gives sufficient statistics. Every shortcut asks this,
        so it is false as soon as a formula says anything more of the response."""
        return self.is_normal and self.noise_scale is not None and not self.form.additions

    @property
    def reserved_names(self) -> set[str]:
        """Those that a column cannot go by. Saved fits of every family reserve the first three."""
        return {"sigma", "nu", "dispersion", *self.parameters}

    @property
    def num_sets(self) -> int:
        """How many coefficients each column of the design has."""
        return len(self.levels) - 1 if self.has_eta_by_level else 1

    @property
    def num_predictors(self) -> int:
        """How many linear predictors a row has."""
        return self.num_sets + len(self.form.modelled)

    def in_form(self, form: Form) -> "Family":
        return _in_form(self.row or self, form)

    def for_design(self, design: Design) -> "Family":
        """The family with all that `design` says of the response and of its parameters."""
        formula = design.formula
        levels = design.levels[formula.response] if self.support.has_levels else ()
        own = tuple(levels), formula.parameters[1:], frozenset(formula.additions)
        return self.in_form(Form(self.link_position, *own))

    def coefficient_names(self, columns: Sequence[str]) -> list[str]:
        """Those for these columns of the design, level by level if eta is."""
        if not self.has_eta_by_level:
            return list(columns)
        return [f"{name}[{level}]" for level in self.levels[1:] for name in columns]

    def information(self, mean: float, variance: float) -> float:
        """Roughly, the Fisher information about eta in a row or a trial."""
        spread = self.variance(mean, variance) or mean**2
        return math.exp(-2 * self.link.log_slope(mean)) / spread

    def given(self, eta: Any, *auxiliary: Any, response: Response = _NOTHING_KNOWN) -> Any:
        """The likelihood, in JAX. Its `log_prob` is of `response.y`, if that is censored."""
        linked, *others = self.unpacked(eta, auxiliary, response)
        arguments = self.link.natural(linked), *others
        whole = self.likelihood(*arguments, *[response.trials] * self.support.has_trials)
        if response.censored is None and not response.is_truncated:
            return whole

        def mass(low: Any, high: Any) -> Any:
            tails: Any = self.tails
            return log_mass(lambda y: tails(y, *arguments), low, high, self.support.ends)

        def log_prob(y: Any) -> Any:
            logs = whole.log_prob(y)
            if response.censored is not None:
                logs = jnp.where(response.censored, mass(response.low, response.high), logs)
            if response.is_truncated:  # Two vast logs would cancel, and make a false mode.
                logs -= jnp.maximum(mass(response.floor, response.ceiling), _LEAST_LOG_MASS)
            return logs

        return distributions.Density(log_prob)

    def observe(self, eta: Any, auxiliary: Sequence[Any], response: Response) -> None:
        """The site `y` of a model, in its plate."""
        given, weights = self.given(eta, *auxiliary, response=response), response.weights
        scaled = numpyro.handlers.scale(scale=1.0 if weights is None else weights)
        with numpyro.plate("rows", len(eta)), scaled:
            if isinstance(given, dist.Distribution):
                numpyro.sample("y", given, obs=response.y)
            else:
                numpyro.factor("y", given.log_prob(response.y))

    def frozen(self, eta: Any, *auxiliary: Any, response: Response = _NOTHING_KNOWN) -> Any:
        """The distribution of the response before any censoring, in NumPy."""
        linked, *others = self.unpacked(eta, auxiliary, response)
        arguments = self.link.inverse(linked), *others
        whole = self.distribution(*arguments, *[response.trials] * self.support.has_trials)
        if not response.is_truncated or (pull := self.pull) is None:
            return whole
        ends = open_ends(response.floor, response.ceiling)
        return Truncated(whole, *ends, lambda y: pull(whole, y, *arguments))

    def mean(self, eta: Any, *auxiliary: Any, response: Response = _NOTHING_KNOWN) -> Any:
        """The expected response; of a trial, if there are any; or each level's probability."""
        if self.support.has_levels:
            return self.frozen(eta, *auxiliary).probabilities
        if response.is_truncated:
            return self.frozen(eta, *auxiliary, response=response).mean()
        linked, *others = self.unpacked(eta, auxiliary, response)
        return self.expectation(self.link.inverse(linked), *others)

    def unpacked(self, eta: Any, auxiliary: Sequence[Any], response: Response) -> list[Any]:
        """What the link is of, and then each parameter in each row. In NumPy and in JAX."""
        if self.has_cutpoints:
            return [distributions.centred_cutpoints(*auxiliary) - eta[..., None], *auxiliary]
        values = dict(zip(self.auxiliary, auxiliary, strict=True))
        for at, name in enumerate(self.form.modelled, 1):
            values[name] = self.parameters[name].value(eta[..., at])
        if self.noise:  # A new row with no known error needs a distribution, however narrow.
            values.setdefault(self.noise, 1e-100)
        if self.noise and (response.errors is not None or response.precisions is not None):
            variance = values[self.noise] ** 2
            variance = variance if response.precisions is None else variance / response.precisions
            variance = variance if response.errors is None else variance + response.errors**2
            values[self.noise] = variance**0.5
        if self.has_eta_by_level and self.num_sets == 1:
            eta = eta[..., None]
        return [self.of_the_mean(eta), *(values[name] for name in self.parameters)]

    def of_the_mean(self, eta: Any) -> Any:
        """Without the linear predictors of other parameters."""
        return eta[..., 0] if self.form.modelled else eta

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.name, self.form)  # Functions do not pickle.


ROWS: dict[str, Family] = {}


def _restored(name: str, form: Form) -> Family:
    return ROWS[name].in_form(form)


@lru_cache(maxsize=256)  # Compiled code is kept by the identity of a family.
def _in_form(row: Family, form: Form) -> Family:
    if form == row.form:
        return row
    gaps = {f"gap[{level}]": row.gap for level in form.levels[1:-1] if row.gap}
    return replace(row, form=form, parameters={**row.parameters, **gaps}, row=row)
