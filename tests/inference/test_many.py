import os
import threading
from importlib import import_module
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from langevin_ppl import InputError, LangevinWarning, sample_many, sample_posterior
from langevin_ppl.inference import many

PRIOR_SD = 2.0
DATA = [(np.random.default_rng(k).normal(k, 1, 6),) for k in range(3)]


def model(y):
    mean = numpyro.sample("mean", dist.Normal(0, PRIOR_SD))
    numpyro.sample("y", dist.Normal(mean, 1), obs=y)


def assert_right(fit, y, prior_sd=PRIOR_SD):
    variance = 1 / (len(y) + prior_sd**-2)
    row = fit.summary().loc["mean"]
    assert fit.diagnosis.ok
    assert abs(row["mean"] - y.sum() * variance) < 4 * row["mcse_mean"]
    assert abs(row["sd"] - variance**0.5) < 4 * row["mcse_sd"]


def test_each_data_set_gets_its_own_posterior_and_noise():
    fits = sample_many(model, [*DATA, DATA[0]], target_ess=1500)
    for fit, (y,) in zip(fits, DATA, strict=False):
        assert_right(fit, y)
        assert fit.diagnosis.ess >= 1500
    assert fits[0].samples["mean"][0, 0] != fits[3].samples["mean"][0, 0]
    alone = sample_posterior(model, *DATA[1], seed=fits[1].settings["seed"], target_ess=1500)
    np.testing.assert_array_equal(alone.samples["mean"], fits[1].samples["mean"])


def test_one_failure_does_not_spoil_the_rest():
    with pytest.warns(LangevinWarning, match="2 of 3 results.* 0 and 2") as caught:
        fits = sample_many(model, [(np.full(6, np.nan),), DATA[1], ()])
    assert len(caught) == 1
    assert_right(fits[1], *DATA[1])
    assert [x.code for x in fits[0].diagnosis.findings] == ["not_sampled"]
    assert "hold nan" in str(fits[0]) and "TypeError" in str(fits[2])
    assert np.isnan(fits[0].summary().loc["mean", "mean"])


def test_ctrl_c_keeps_what_is_finished(monkeypatch):
    def sample(model, y, **options):
        if y is DATA[1][0]:
            raise KeyboardInterrupt
        return sample_posterior(model, y, **options)

    monkeypatch.setattr(many, "sample_posterior", sample)
    with pytest.warns(LangevinWarning, match="interrupted"):
        fits = sample_many(model, DATA)
    assert [fit.diagnosis.ok for fit in fits] == [True, False, False]


@pytest.mark.parametrize(
    ("datasets", "options", "message"),
    [
        ([DATA[0][0]], {}, r"datasets\[0\] is a ndarray"),
        (3, {}, "not a list"),
        (DATA, {"target_ess": -1}, "target_ess=-1"),
        (DATA, {"target_es": 1}, "Did you mean target_ess"),
        (DATA, {"checkpoint": "run.npz"}, "holds one run"),
        (DATA, {"workers": 0}, "workers=0"),
    ],
)
def test_bad_input_is_refused(datasets, options, message):
    with pytest.raises(InputError, match=message):
        sample_many(model, datasets, **options)


@pytest.mark.slow
def test_a_model_that_cannot_be_sent_runs_here(caplog):
    lock = threading.Lock()
    fits = sample_many(lambda y: lock and model(y), DATA[:2], workers=2)
    assert "run in this one" in caplog.text
    assert_right(fits[1], *DATA[1])


@pytest.mark.full
def test_workers_give_the_same_draws_of_the_same_model(float64, tmp_path, monkeypatch, caplog):
    (tmp_path / "users_models.py").write_text(Path(__file__).read_text())
    monkeypatch.syspath_prepend(tmp_path)
    module = import_module("users_models")

    def noting(y):
        (tmp_path / f"{os.getpid()}.pid").touch()
        module.model(y)

    here, there = (sample_many(noting, DATA, workers=count) for count in (1, 2))
    assert len(list(tmp_path.glob("*.pid"))) > 1 and not caplog.text
    for one, other in zip(here, there, strict=True):
        np.testing.assert_array_equal(one.samples["mean"], other.samples["mean"])
    assert there[0].extend(2000).diagnosis.ess >= 2000

    # A worker imports the module anew, and finds the old value.
    module.PRIOR_SD = 0.2
    assert_right(sample_many(module.model, DATA, workers=2)[2], *DATA[2], prior_sd=0.2)
    assert "reads a global" in caplog.text
