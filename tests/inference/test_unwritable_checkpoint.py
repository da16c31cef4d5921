import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from caps import files_capped_at

from langevin_ppl import LangevinWarning, sample_posterior


def model():
    numpyro.sample("x", dist.Normal(0, 1))


def test_a_checkpoint_that_cannot_be_written_warns_once_and_the_run_goes_on(tmp_path):
    expected = sample_posterior(model)
    with files_capped_at(500), pytest.warns(LangevinWarning, match=r"goes on.*run\.npz") as caught:
        posterior = sample_posterior(model, checkpoint=tmp_path / "run.npz")
    assert len(caught) == 1
    np.testing.assert_array_equal(posterior.samples["x"], expected.samples["x"])
    assert not list(tmp_path.iterdir())
