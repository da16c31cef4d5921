"""A run goes on to a larger target, in memory or from a checkpoint, and keeps its draws."""

import pickle
from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_moments

from langevin_ppl import ULA, InputError, LangevinWarning, load, sample_posterior, save

pytestmark = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")


def normal():
    numpyro.sample("x", dist.Normal(3.0, 2.0).expand([2]))


def assert_begins_with(longer, shorter):
    count = shorter.samples["x"].shape[1]
    assert longer.samples["x"].shape[1] > count
    np.testing.assert_array_equal(longer.samples["x"][:, :count], shorter.samples["x"])


@pytest.mark.parametrize("sampler", [None, "mala", pytest.param("nuts", marks=pytest.mark.slow)])
def test_extend_reaches_a_larger_target(sampler):
    first = sample_posterior(normal, sampler=sampler)
    longer, again = (first.extend(target_ess=5000) for _ in range(2))
    assert_begins_with(longer, first)
    assert longer.diagnosis.ess >= 5000 > first.diagnosis.ess
    assert_moments(longer.samples["x"], 3.0, 2.0)
    np.testing.assert_array_equal(again.samples["x"], longer.samples["x"])
    more = longer.settings["sampling_gradient_evaluations"]
    more -= first.settings["sampling_gradient_evaluations"]
    assert longer.gradient_evaluations - first.gradient_evaluations == pytest.approx(more, abs=300)


def test_an_extended_run_still_counts_its_first_bias_check():
    first = sample_posterior(normal, sampler=lambda model: ULA(model, step_size=0.1))
    checked = first.diagnosis.bias.gradient_evaluations
    longer = first.extend(target_ess=1.2 * first.diagnosis.ess)
    again = longer.diagnosis.bias.gradient_evaluations
    assert checked > 0
    assert longer.gradient_evaluations > first.gradient_evaluations + again


def test_a_checkpoint_goes_on_to_a_larger_target(tmp_path):
    sample = partial(sample_posterior, normal, checkpoint=tmp_path / "run.npz")
    first, longer = sample(), sample(target_ess=5000)
    assert_begins_with(longer, first)
    np.testing.assert_array_equal(longer.samples["x"], first.extend(5000).samples["x"])
    np.testing.assert_array_equal(sample().samples["x"], longer.samples["x"])


def test_a_run_that_ended_at_its_budget_goes_on_with_the_one_that_it_names(tmp_path):
    sample = partial(sample_posterior, normal, target_ess=4000, checkpoint=tmp_path / "run.npz")
    with pytest.warns(LangevinWarning, match=r"max_steps=400\b.*extend\(\)") as caught:
        short = sample(max_steps=400)
    advised = int(str(caught[0].message).rpartition("max_steps=")[2].partition(",")[0])
    for longer in (sample(max_steps=advised), short.extend(max_steps=advised), short.extend()):
        assert_begins_with(longer, short)
        assert longer.diagnosis.ok


def test_a_fixed_length_grows(tmp_path):
    sample = partial(sample_posterior, normal, checkpoint=tmp_path / "run.npz")
    first = sample(num_samples=600)
    assert first.extend().samples["x"].shape[1] == 1200
    for longer in (sample(num_samples=1000), first.extend(num_samples=1000)):
        assert_begins_with(longer, first)
        assert longer.samples["x"].shape[1] == 1000
    for shorten in (partial(sample, num_samples=500), partial(first.extend, num_samples=500)):
        with pytest.raises(InputError, match="num_samples=500"):
            shorten()


def test_draws_that_were_handed_out_are_not_thinned():
    slow = partial(ULA, step_size=0.05)
    first = sample_posterior(normal, sampler=slow, num_warmup=2000, target_ess=400)
    assert_begins_with(first.extend(target_ess=1200), first)


def test_the_precision_of_the_run_is_kept():
    with jax.enable_x64(True):
        first = sample_posterior(normal)
    longer = first.extend(target_ess=2000)
    assert_begins_with(longer, first)
    assert longer.samples["x"].dtype == np.float64


def test_a_pickle_can_go_on_and_a_saved_file_says_how(tmp_path):
    first = sample_posterior(normal, chain_devices=jax.devices()[:1])
    assert_begins_with(pickle.loads(pickle.dumps(first)).extend(2000), first)
    save(first, tmp_path / "run.nc")
    with pytest.raises(InputError, match="checkpoint"):
        load(tmp_path / "run.nc").extend(2000)


@pytest.mark.parametrize("options", [{"target_ess": -1}, {"max_steps": 0}, {"target_ess": 1e12}])
def test_bad_lengths(options):
    with pytest.raises(InputError, match=f"{next(iter(options))}="):
        sample_posterior(normal).extend(**options)
