"""The `posterior` of a regression, which predicts through its fit and so needs no model."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from langevin_ppl.errors import InputError
from langevin_ppl.inference.results.posterior import Posterior


class FittedPosterior(Posterior):
    """The model that was sampled may hold only sufficient statistics, and a loaded fit has none."""

    _fit: Any = None

    @classmethod
    def of(cls, posterior: Posterior, fit: Any) -> "FittedPosterior":
        fitted = cls(**{each.name: getattr(posterior, each.name) for each in fields(posterior)})
        object.__setattr__(fitted, "_fit", fit)
        return fitted

    def extend(self, *arguments: Any, **options: Any) -> Posterior:
        if self._continuation is None:
            raise InputError(
                "This fit holds no chains to go on with. Call regress again, with a larger "
                "target_ess or max_steps."
            )
        return super().extend(*arguments, **options)

    def predict(
        self,
        *model_args: Any,
        model_kwargs: Mapping[str, Any] | None = None,
        seed: Any = 0,
        model: Any = None,
    ) -> dict[str, np.ndarray]:
        """With no arguments, a new response `y` for each fitted row, as `[chain, draw, row]`."""
        if len(model_args) == 1 and (
            isinstance(model_args[0], Mapping | str) or hasattr(model_args[0], "columns")
        ):
            raise InputError("For a table of new rows, use predict or predict_draws on the fit.")
        if self._fit is None or model_args or model_kwargs is not None or model is not None:
            return super().predict(*model_args, model_kwargs=model_kwargs, seed=seed, model=model)
        return {"y": self._fit.predict_draws(kind="response", seed=seed)}
