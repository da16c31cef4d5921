"""Notice when a prior contradicts the data, or outweighs them."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import special

from langevin_ppl.diagnostics.formatting import to_scale
from langevin_ppl.diagnostics.thresholds import PRIOR_CONFLICT
from langevin_ppl.regression.model.compiled import compiled
from langevin_ppl.regression.model.horseshoe import Horseshoe
from langevin_ppl.regression.model.priors import Priors
from langevin_ppl.tables.names import listing

_PRIOR_DRAWS = 20_000
_MOST_NAMED = 5


def find_conflicts(
    priors: Priors, evidence: pd.DataFrame, texts: Mapping[str, str], seed: int
) -> list[str]:
    """A sentence for each parameter whose estimate the prior would hardly ever have produced.

    `evidence` has the `estimate` and `standard_error` that the data give without those priors.
    """
    normal = dict(zip(texts, zip(priors.loc, priors.sds, strict=True), strict=False))
    for position in priors.centred_intercepts:
        del normal[list(texts)[position]]  # Its default sits on the mean of the response.
    sentences = []
    for name, (estimate, error) in evidence.reindex(list(texts)).dropna().iterrows():
        prior, position = priors.chosen.get(name, (None, 0))
        if isinstance(prior, Horseshoe):  # It expects a few slopes to be far out.
            continue
        if isinstance(prior, dist.Distribution) and type(prior) is not dist.Normal:
            centres, spread = prior_draws(prior, position, seed), error
        elif name in normal:
            centres, spread = normal[name][0], np.hypot(normal[name][1], error)
        else:
            continue
        below = np.mean(special.ndtr((estimate - centres) / spread))
        if 2 * min(below, 1 - below) < PRIOR_CONFLICT:
            sentences.append(
                f"The prior and the data conflict for {name!r}: the prior is {texts[name]}, and "
                f"the data say {to_scale(estimate, error)} ± {to_scale(error, error)}. The "
                "posterior is a compromise that neither supports. Check the units, or give a wider "
                "prior."
            )
    if len(sentences) > _MOST_NAMED:
        sentences[_MOST_NAMED:] = [f"{len(sentences) - _MOST_NAMED} more priors conflict as well."]
    return sentences


def weighty_defaults(priors: Priors, evidence: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """A remark if default priors are not weak: when they hold a fifth of a term's precision."""
    errors = evidence["standard_error"].reindex(names).to_numpy()
    weighty = [
        name
        for name, error, scale in zip(names, errors, priors.sds, strict=True)
        if error > scale / 2 and name not in priors.chosen and "Intercept" not in name
    ]
    if not weighty:
        return []
    return [
        f"The data alone say little about {listing(weighty, 3)}, so the default priors weigh on "
        "the result. Consider priors of your own."
    ]


def prior_draws(prior: dist.Distribution, position: int, seed: int) -> Any:
    def draw(key: Any) -> Any:
        return prior.sample(jax.random.wrap_key_data(key), (_PRIOR_DRAWS,))

    key = jax.random.key_data(jax.random.key(seed))
    try:
        draws = compiled(draw, key, numbers=_PRIOR_DRAWS)(key)
    except NotImplementedError:  # An improper prior predicts nothing, so nothing contradicts it.
        return np.nan
    columns = np.asarray(draws).reshape(_PRIOR_DRAWS, -1)
    return columns[:, position % columns.shape[1]]
