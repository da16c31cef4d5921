"""Whether the MAP is enough does not turn on the seed."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from langevin_ppl import Posterior, compare_estimates, diagnose, fit_map, load, save


def answers(shape, draws):
    """The mode of a Gamma lies 1/√shape SDs below its mean."""
    estimate = fit_map(lambda: numpyro.sample("x", dist.Gamma(shape)))
    for seed in range(12):
        samples = {"x": np.random.default_rng(seed).gamma(shape, size=(4, draws))}
        if (diagnosis := diagnose(samples)).ok:
            yield compare_estimates(Posterior(samples, diagnosis, 0), estimate)


@pytest.mark.parametrize(
    ("shift", "expected"),
    [(0.1, "is enough here"), (0.29, "borderline"), (0.5, "is not enough")],
)
def test_one_answer_for_every_seed(shift, expected):
    found = list(answers(shift**-2, 500))
    assert len(found) >= 10
    for comparison in found:
        assert expected in comparison.conclusion
        assert (comparison.enough, comparison.borderline) == (shift == 0.1, shift == 0.29)


def test_more_draws_settle_it_and_the_answer_is_saved(tmp_path):
    assert next(answers(0.27**-2, 25_000)).enough
    save(next(answers(0.29**-2, 500)), tmp_path / "comparison.nc")
    assert load(tmp_path / "comparison.nc").borderline
