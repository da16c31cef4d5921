import numpy as np
import pytest
from chains import ar1, said

from langevin_ppl import InputError, diagnose


def from_far(rho, starts, draws=5000, seed=0):
    offset = np.reshape(starts, (-1, 1)) * rho ** np.arange(draws)
    return ar1(rho, offset.shape, seed) + offset


@pytest.mark.parametrize(("rho", "start"), [(0.5, 1e3), (0.9, 10), (0.9, 1e6), (0.97, 50)])
def test_burn_in_follows_the_decay_of_the_start(rho, start):
    diagnoses = [diagnose({"x": from_far(rho, [start] * 4, seed=seed)}) for seed in range(9)]
    offsets = start * rho ** np.array([each.burn_in for each in diagnoses])
    assert offsets.max() < 1
    assert 0.003 < np.median(offsets) < 0.5
    thinning = np.median([each.thinning for each in diagnoses])
    assert thinning == pytest.approx(np.ceil(np.log(0.1) / np.log(rho)), rel=0.25)


@pytest.mark.parametrize("starts", [[40, 0, 0, 0], [40, -40, 20, -20], [40]])
def test_any_far_chain_counts(starts):
    diagnosis = diagnose({"near": ar1(0.5, (len(starts), 5000)), "x": from_far(0.9, starts)})
    assert 20 < diagnosis.burn_in < 150
    assert f"first {diagnosis.burn_in} draws" in said(diagnosis)


@pytest.mark.parametrize("rho", [0, 0.9, -0.5])
def test_a_stationary_run_has_none(rho):
    burn_ins = [diagnose({"x": ar1(rho, (4, 2000), seed)}).burn_in for seed in range(40)]
    assert burn_ins.count(0) >= 38


@pytest.mark.parametrize("height", [2, 20])
def test_a_jump_is_found_where_it_is(height):
    assert (
        295 <= diagnose({"x": ar1(0.3, (4, 2000)) + height * (np.arange(2000) < 300)}).burn_in < 320
    )


@pytest.mark.parametrize(
    "draws",
    [
        ar1(0).cumsum(axis=1),
        ar1(0.5) + np.linspace(0, 3, 1000),
        ar1(0.5) + 10 * (np.arange(1000) < 700),
        ar1(0.5) + np.array([[-5], [-5], [5], [5]]),
        from_far(0.999, [1000] * 4, draws=1000),
    ],
    ids=["random walk", "trend", "late jump", "two modes", "still falling"],
)
def test_never_settled(draws):
    diagnosis = diagnose({"x": draws})
    assert diagnosis.burn_in is None
    assert "never settled" in said(diagnosis)
    with pytest.raises(InputError, match="never settled"):
        diagnosis.trim()


def test_trim_leaves_unbiased_and_nearly_independent_draws():
    draws = from_far(0.9, [1000] * 4, draws=20_000)
    diagnosis = diagnose({"x": draws, "pair": ar1(0.5, (4, 20_000, 2), seed=1)})
    trimmed = diagnosis.trim()
    np.testing.assert_array_equal(trimmed["x"], draws[:, diagnosis.burn_in :: diagnosis.thinning])
    assert trimmed["pair"].shape == (*trimmed["x"].shape, 2)
    again = diagnose(trimmed)
    assert again.ok
    assert abs(again.table.loc["x", "mean"]) < 4 * again.table.loc["x", "mcse_mean"]
    assert abs(again.autocorrelation("x").loc[1, "x"]) < 0.15
