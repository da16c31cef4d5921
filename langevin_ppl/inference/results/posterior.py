"""The result of sampling."""

import html
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from langevin_ppl.diagnostics import Diagnosis, adapter
from langevin_ppl.diagnostics.diagnosis import scalar_positions, verdict_lines
from langevin_ppl.diagnostics.problem import listed
from langevin_ppl.errors import InputError, LangevinWarning, optional_count, require_positive
from langevin_ppl.inference.results.expectation import Expectation, evaluate, integrate
from langevin_ppl.inference.results.export import Observations, labelled_groups, observe
from langevin_ppl.progress import sampling_bar
from langevin_ppl.text import escaped

# A loaded posterior is read, judged and reported without JAX.
if TYPE_CHECKING:
    from langevin_ppl.density import LogDensity

_FEWEST_DRAWS_FOR_NUMPYRO = 4
_PRIOR_DRAWS = 1000
# `target_ess`, `num_samples` and `max_steps`, as given to `Posterior.extend`.
Lengths = tuple[float | None, int | None, int | None]


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws from a posterior, with the verdict on them.

    Attributes:
        samples: Site name to `[chain, draw, ...]`, constrained, deterministic sites included.
        diagnosis: The verdict, and the statistics behind it.
        gradient_evaluations: Over all chains, with start-up, warm-up and checks.
        sample_stats: `lp`, `diverging` and, after jumps between modes, `mode`, as `[chain, draw]`.
        settings: How the draws were made, as values that JSON can hold: `sampler`, `seed`,
            `step_size`, `remedies`, `sampling_gradient_evaluations` (after warm-up) and others.
        density: The log density that was sampled. A loaded posterior has none.
        positions: The draws as flat unconstrained vectors, `[chain, draw, dimension]`.
        gradients: The gradient of the log density at `positions`, where it is exact.
    """

    samples: dict[str, np.ndarray]
    diagnosis: Diagnosis
    gradient_evaluations: int
    sample_stats: dict[str, np.ndarray] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    density: "LogDensity | None" = None
    positions: np.ndarray | None = None
    gradients: np.ndarray | None = None
    _continuation: "Callable[[Lengths, tqdm], Posterior] | None" = None

    def __post_init__(self) -> None:
        # Among the settings, so that a saved posterior knows what its draws lack.
        if self.density is not None and self.density.sites.summed_out:
            self.settings["summed_out"] = list(self.density.sites.summed_out)

    def summary(self, var_names: str | Sequence[str] | None = None) -> pd.DataFrame:
        """A row of statistics per scalar, for all sites or those named. See `Diagnosis.table`."""
        return self.diagnosis.table.iloc[scalar_positions(self.diagnosis, var_names)].copy()

    def get_samples(self, group_by_chain: bool = False) -> dict[str, np.ndarray]:
        """As on NumPyro's `MCMC`: site name to `[draw, ...]`, which `Predictive` takes."""
        if group_by_chain:
            return dict(self.samples)
        count = math.prod(next(iter(self.samples.values())).shape[:2])
        return {site: x.reshape(count, *x.shape[2:]) for site, x in self.samples.items()}

    def print_summary(self, prob: float = 0.9, exclude_deterministic: bool = True) -> None:
        """Print the table of NumPyro's `MCMC.print_summary`, and then the verdict."""
        from numpyro.diagnostics import print_summary

        if require_positive("prob", prob) >= 1:
            raise InputError(f"prob={prob!r} is no probability. Give a number between 0 and 1.")
        hidden = self.diagnosis.deterministic if exclude_deterministic else ()
        sites = {site: x for site, x in self.samples.items() if site not in hidden} or self.samples
        if next(iter(sites.values())).shape[1] >= _FEWEST_DRAWS_FOR_NUMPYRO:
            with np.errstate(all="ignore"):
                print_summary({escaped(site): x for site, x in sites.items() if x.size}, prob)
        lines = [*verdict_lines(self.diagnosis), *(f"Note: {x}" for x in self.diagnosis.notes)]
        print(*map(escaped, lines), sep="\n")

    def extend(
        self,
        target_ess: float | None = None,
        *,
        num_samples: int | None = None,
        max_steps: int | None = None,
        progress_bar: bool | None = None,
    ) -> "Posterior":
        """A longer run that begins with these draws, and has its own verdict. This one is kept.

        With no argument it goes on to the same target, or to twice a fixed length. Draws are
        dropped only if the longer run shows them to be wrong, and then a note says so.

        Args:
            target_ess: The effective sample size to reach, with the draws so far.
            num_samples: In place of that, the steps a chain, with those so far.
            max_steps: The budget, with what is spent. By default a whole one is added.
            progress_bar: By default shown in a terminal or notebook.
        """
        if self._continuation is None:
            raise InputError(
                "This posterior holds no chains to go on with, as when it was loaded from a file. "
                "Fit it again with a larger target_ess. To continue sample_posterior in another "
                "process, give it a checkpoint."
            )
        lengths = (
            None if target_ess is None else require_positive("target_ess", target_ess),
            optional_count("num_samples", num_samples),
            optional_count("max_steps", max_steps),
        )
        with sampling_bar(progress_bar) as bar:
            return warned_if_doubted(self._continuation(lengths, bar))

    def expectation(
        self, f: Callable[[dict[str, Any]], Any], *, control_variates: bool = False
    ) -> Expectation:
        """The posterior mean of `f`, with its Monte Carlo standard error. Burn-in is left out.

        Args:
            f: Takes one draw, as a dictionary by site, and returns a number or an array.
            control_variates: Reduce the error with functions of the gradient whose mean is zero.
        """
        kept = np.s_[:, self.diagnosis.burn_in :]
        stein = None
        if control_variates:
            if self.positions is None or self.gradients is None:
                raise InputError(
                    "Control variates need the exact gradient at each draw, which this sampler "
                    'did not keep. Use sampler="langevin" or "mala", or control_variates=False.'
                )
            stein = self.positions[kept], self.gradients[kept]
        return integrate(evaluate(f, {site: x[kept] for site, x in self.samples.items()}), stein)

    def predict(
        self,
        *model_args: Any,
        model_kwargs: Mapping[str, Any] | None = None,
        seed: Any = 0,
        model: Callable[..., Any] | None = None,
    ) -> dict[str, np.ndarray]:
        """Draw from the posterior predictive: site name to `[chain, draw, ...]`.

        Every data site is drawn afresh, whether or not the arguments observe it, and deterministic
        sites are computed anew. With no arguments, those of the fit are used. Whatever reads a
        data site gets its observed value, so a time series is predicted one step ahead.

        Discrete sites that were summed out are returned too, and follow their posterior. Only
        those that belong to single rows or steps of new data are drawn from the model.

        Args:
            model_args: Arguments of the model, as is `model_kwargs`.
            seed: The seed of the simulation, as an integer or a JAX key.
            model: The model to run. A loaded posterior needs it, since a file holds no code.
        """
        from langevin_ppl.density.seeds import require_seed
        from langevin_ppl.inference.results.predictive import simulate

        bound, seed = self._bind(model, model_args, model_kwargs), require_seed(seed)
        draws, states = self._latent(), {}
        if names := self.settings.get("summed_out"):
            from langevin_ppl.inference.results.summed_out import states_for

            fitted = None if self.density is None else self._bind(None, (), None)
            states = states_for(bound, fitted, names, draws, seed)
        if not (predicted := {**states, **simulate(bound, draws | states, seed)}):
            raise InputError("The model has no observed or deterministic site to predict.")
        return predicted

    def discrete_samples(self, *, seed: Any = 0) -> dict[str, np.ndarray]:
        """The posterior of the discrete sites that were summed out, as `[chain, draw, ...]`.

        Each is drawn given the data and the same draw of `samples`. With one seed, they are
        those that `predict()` uses.
        """
        from langevin_ppl.density.seeds import require_seed
        from langevin_ppl.inference.results.summed_out import posterior_states

        if "gibbs_sites" in self.settings:
            return {name: self._latent()[name] for name in self.settings["gibbs_sites"]}
        fitted, seed = self._bind(None, (), None), require_seed(seed)
        has_any = "summed_out" in self.settings
        return posterior_states(fitted, self._latent(), seed) if has_any else {}

    def to_arviz(
        self,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool | Mapping[str, Any] = False,
        predictions: Mapping[str, Any] | None = None,
        prior: bool = False,
        coords: Mapping[str, Any] | None = None,
        dims: Mapping[str, Sequence[str]] | None = None,
    ) -> Any:
        """The draws as `InferenceData` under ArviZ 0.23, and as a `DataTree` under ArviZ 1.

        The observed data come with them, unless the posterior was loaded from a file.

        Args:
            log_likelihood: Add the log density of each observation, which `arviz.loo` needs.
                A `numpyro.factor` counts as one, under its own name. Masked rows are left out.
            posterior_predictive: Add replicates of the data, for ArviZ's predictive checks: True
                to draw them, or those of `predict()` or of NumPyro's `Predictive`.
            predictions: Draws for new data, from either of those.
            prior: Add 1,000 draws from the prior, and the data that they predict.
            coords: The labels along an axis, by its name.
            dims: The names of a site's axes. By default an axis is named after its plate.
        """
        seen = Observations({}, {})
        if self.density is not None:
            seen = observe(self._bind(None, (), None), self._latent())
        stats = dict(self.sample_stats)
        if "lp" in stats:
            stats.setdefault("energy", -stats["lp"])
        groups = {"posterior": self.samples, "sample_stats": stats, "observed_data": seen.data}
        if posterior_predictive is True:
            drawn = self.predict()
            posterior_predictive = {site: drawn[site] for site in drawn if site not in self.samples}
        groups["posterior_predictive"] = self._by_chain(
            "posterior_predictive", posterior_predictive
        )
        groups["predictions"] = self._by_chain("predictions", predictions)
        if prior:
            drawn = self._from_prior()
            groups["prior_predictive"] = {site: drawn.pop(site) for site in seen.data}
            groups["prior"] = drawn
        if log_likelihood:
            from langevin_ppl.inference.results.pointwise import pointwise_log_likelihood

            model, priors = self._bind(None, (), None), getattr(self.density, "prior_factors", ())
            scores = pointwise_log_likelihood(model, self._latent(), priors)
            if not scores:
                raise InputError(
                    "log_likelihood=True, but the model has no observed site to score. For a "
                    "regression, call to_arviz on the fit itself."
                )
            groups["log_likelihood"] = scores
        derived = self.diagnosis.deterministic
        return adapter.container(labelled_groups(groups, seen.plates, dims, coords, derived))

    def __repr__(self) -> str:
        lines = (
            self.diagnosis,
            self._reparameterized(),
            f"Gradient evaluations: {self.gradient_evaluations:,}.",
        )
        return "\n".join(filter(None, map(str, lines)))

    def _repr_html_(self) -> str:
        line = html.escape(self._reparameterized())
        return self.diagnosis._repr_html_() + (line and f"<p>{line}</p>")

    def _reparameterized(self) -> str:
        changes = self.settings.get("reparameterized", {}).items()
        said = "; ".join(f"{change} {listed(sites)}" for change, sites in changes)
        return said and f"Reparameterised for sampling: {said}."

    def _latent(self) -> dict[str, np.ndarray]:
        derived, dropped = self.diagnosis.deterministic, self.settings.get("not_kept")
        latent = {site: draws for site, draws in self.samples.items() if site not in derived}
        if not dropped:
            return latent
        if self.density is None or self.positions is None:
            raise InputError(
                f"This needs the draws of {listed(dropped)}, which var_names left out. "
                "Sample again without var_names."
            )
        from langevin_ppl.density import site_values

        with self.density.precision():
            return latent | site_values(self.density, self.positions, dropped)

    def _from_prior(self) -> dict[str, np.ndarray]:
        from langevin_ppl.inference.results.predictive import simulate

        model = self._bind(None, (), None)
        # With no site given, all are drawn. This only tells how many, and in what precision.
        nothing = {"": np.zeros((1, _PRIOR_DRAWS), self.settings.get("precision", "float32"))}
        try:
            return dict(simulate(model, nothing, 0))
        except NotImplementedError as error:
            raise InputError(
                "prior=True, but a site cannot be drawn from, as with an improper prior. Give it a "
                "proper one. For a formula, use regress(..., prior_only=True)."
            ) from error

    def _by_chain(self, name: str, draws: Any) -> dict[str, np.ndarray]:
        """`draws` by site as `[chain, draw, ...]`. `Predictive` gives the two axes as one."""
        shape = next(iter(self.samples.values())).shape[:2]
        remedy = "Give the result of predict(), or of Predictive(model, posterior.get_samples())."
        if not isinstance(draws, Mapping):
            if draws is None or draws is False:
                return {}
            raise InputError(f"{name} is a {type(draws).__name__}, not draws by site. {remedy}")
        arrays = {site: np.asarray(values) for site, values in draws.items()}
        for site, values in arrays.items():
            if values.shape[:2] == shape:
                continue
            if values.shape[:1] != (math.prod(shape),):
                raise InputError(
                    f"{name}[{site!r}] has the shape {values.shape}, but there are {shape[0]} "
                    f"chains of {shape[1]} draws. {remedy}"
                )
            arrays[site] = values.reshape(*shape, *values.shape[1:])
        return arrays

    def _bind(
        self,
        model: Callable[..., Any] | None,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any] | None,
    ) -> Callable[[], Any]:
        from langevin_ppl.density.log_density import own_arguments

        if self.density is not None:
            if model is None:
                self._require_unchanged()
            model = model or self.density.model
            if not args and kwargs is None:
                args, kwargs = self.density.model_args, self.density.model_kwargs
            elif kwargs is None and model is self.density.model:
                warn_of_lost_settings(self.density.model_kwargs)
        if model is None:
            raise InputError(
                "This posterior was loaded from a file, which holds no model. "
                "To predict, give the model and its arguments: predict(..., model=model)."
            )
        args, kwargs = own_arguments(args, kwargs)
        return partial(model, *args, **kwargs)

    def _require_unchanged(self) -> None:
        assert self.density is not None
        origin = np.zeros(self.density.dimension)
        position = origin if self.positions is None else self.positions[0, -1]
        if self.density._has_changed(position):
            raise InputError(
                "The model no longer gives the density that was sampled: a variable that it reads "
                "has another value now, as after a loop, or an array was changed in place. Give "
                "such values as arguments, or restore them. If the change is meant, as for new "
                "data, call predict(..., model=model)."
            )


def warned_if_doubted(posterior: Posterior) -> Posterior:
    """For a public function to return. The warning points at that function's caller."""
    if not posterior.diagnosis.ok:
        reasons = "".join(f"\n- {problem}" for problem in posterior.diagnosis.problems)
        warnings.warn(f"These draws should not be trusted:{reasons}", LangevinWarning, stacklevel=3)
    return posterior


def warn_of_lost_settings(fitted: Mapping[str, Any], option: str = "model_kwargs") -> None:
    """New data replace the fit's arrays, but to lose an option is to predict with another model."""
    lost = [
        repr(name)
        for name, value in fitted.items()
        if not isinstance(value, list | tuple | None) and getattr(value, "ndim", 0) == 0
    ]
    if lost:
        warnings.warn(
            f"The model was fitted with {', '.join(lost)} in model_kwargs, and now predicts "
            f"without. Give them again as {option}, or {option}={{}} if that is meant.",
            LangevinWarning,
            stacklevel=4,
        )
