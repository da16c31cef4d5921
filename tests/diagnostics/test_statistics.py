"""The table against ArviZ's own entry points, and against theory."""

import numpy as np
import pytest
from chains import ar1

from langevin_ppl import diagnose
from langevin_ppl.diagnostics.adapter import import_arviz
from langevin_ppl.diagnostics.columns import Columns, scalar_columns
from langevin_ppl.diagnostics.formatting import to_scale
from langevin_ppl.diagnostics.screening import smallest_ess


@pytest.mark.parametrize(
    "draws",
    [
        ar1(0.7),
        ar1(-0.4, (2, 501)),
        np.exp(ar1(0.5, (3, 777))),
        np.round(ar1(0.5) * 2),
        np.repeat(ar1(0.3, (4, 300)), 3, axis=1),
        ar1(0.9, (4, 9)),
        ar1(0.5, (2, 19)) + np.array([[0], [3]]),
    ],
    ids=["correlated", "antithetic", "skewed", "discrete", "rejections", "short", "apart"],
)
def test_the_table_equals_arviz(draws):
    az = import_arviz()
    expected = {
        "mean": draws.mean(),
        "sd": draws.std(ddof=1),
        "q5": np.quantile(draws, 0.05),
        "median": np.median(draws),
        "mcse_mean": az.mcse(draws),
        "mcse_sd": az.mcse(draws, method="sd"),
        "ess_bulk": az.ess(draws),
        "ess_tail": az.ess(draws, method="tail", prob=(0.05, 0.95)),
        "r_hat": az.rhat(draws),
    }
    row = diagnose({"x": draws}).table.loc["x"]
    for name, value in expected.items():
        assert row[name] == pytest.approx(np.asarray(value).item(), rel=1e-9), name


@pytest.mark.parametrize("scale", [1e-120, 1e-20, 1e120])
def test_the_units_do_not_matter(scale):
    plain, scaled = diagnose({"x": ar1(0.5)}), diagnose({"x": scale * ar1(0.5)})
    assert scaled.ok
    assert scaled.thinning == plain.thinning
    for column, factor in [("autocorr_time", 1), ("mcse_mean", scale), ("mcse_sd", scale)]:
        np.testing.assert_allclose(scaled.table[column], factor * plain.table[column])


def test_ar1_has_the_autocorrelation_and_thinning_of_theory():
    diagnosis = diagnose({"x": ar1(0.9, (4, 50_000))})
    # Sokal's relative error for a window of 3τ is √(12τ / N), here 3.4%.
    assert diagnosis.table.loc["x", "autocorr_time"] == pytest.approx(19, rel=0.1)
    function = diagnosis.autocorrelation("x", max_lag=40)["x"]
    np.testing.assert_allclose(function, 0.9 ** np.arange(41), atol=4 * np.sqrt(9.5 / 200_000))
    assert abs(diagnosis.thinning - np.log(0.1) / np.log(0.9)) <= 3
    rho = 0.9**diagnosis.thinning
    kept = 200_000 / diagnosis.thinning * (1 - rho) / (1 + rho)
    assert diagnosis.thinned_ess == pytest.approx(kept, rel=0.15)


def test_the_slowest_scalar_sets_the_thinning():
    samples = {"quick": ar1(0, (4, 8000, 20)), "slow": ar1(0.8, (4, 8000), seed=1)}
    assert diagnose(samples, var_names="quick").thinning == 1
    assert 9 <= diagnose(samples).thinning <= 13


def test_thinning_is_not_fooled_by_a_swing_through_zero():
    from scipy.signal import lfilter

    # The autocorrelation is 0 at odd lags and (-0.81)^(k/2) at even ones.
    draws = lfilter([1], [1, 0, 0.81], ar1(0, (4, 20_000)), axis=1)[:, 200:]
    assert 19 <= diagnose({"x": draws}).thinning <= 25


def test_scalars_are_named_in_row_major_order():
    matrix = ar1(0, (2, 5, 2, 3))
    names, columns = scalar_columns({"a": matrix[..., 0, 0], "none": matrix[..., :0], "m": matrix})
    assert names == ["a", "m[0,0]", "m[0,1]", "m[0,2]", "m[1,0]", "m[1,1]", "m[1,2]"]
    np.testing.assert_array_equal(columns[..., 6], matrix[..., 1, 2])
    apart, chosen = Columns.of({"a": matrix[..., 0, 0], "m": matrix}), np.array([6, 0, 1, 2, 4, 4])
    np.testing.assert_array_equal(apart.take(chosen), np.moveaxis(columns[..., chosen], 2, 0))


@pytest.mark.parametrize("count", [5, 150])
@pytest.mark.parametrize("slow", ["location", "scale"])
def test_smallest_ess_finds_the_slow_scalar(count, slow):
    columns = ar1(0.2, (4, 1000, count))
    columns[..., 0] = 3.0
    drifting = ar1(0.97, seed=1)
    columns[..., 3] = drifting if slow == "location" else columns[..., 3] * np.exp(drifting)
    assert smallest_ess({"x": columns}) == pytest.approx(diagnose({"x": columns[..., 3]}).ess)


def test_smallest_ess_is_zero_when_nothing_can_be_measured():
    broken = ar1(0, (4, 100, 2))
    broken[0, 5, 1] = np.nan
    assert smallest_ess({"x": broken}) == smallest_ess({"x": broken[..., 0]}) > 0
    for columns in (broken[..., 1], np.ones((4, 100, 2)), ar1(0, (4, 3, 2))):
        assert smallest_ess({"x": columns}) == 0


def test_a_small_coefficient_keeps_its_digits():
    text = str(diagnose({"slope": 2e-4 + 2e-5 * ar1(0), "big": 4000 + 50 * ar1(0, seed=1)}))
    cells = next(line for line in text.splitlines() if line.startswith("slope")).split()
    assert float(cells[1]) == pytest.approx(2e-4, rel=0.01)
    assert float(cells[2]) == pytest.approx(2e-5, rel=0.05)


@pytest.mark.parametrize("exponent", range(-30, 31, 5))
def test_a_printed_value_is_within_a_hundredth_of_its_sd(exponent):
    for value in np.array([0, -0.0321, 1.2345678, 98765.4321]) * 10.0**exponent:
        assert abs(float(to_scale(value, 10.0**exponent)) - value) <= 0.01 * 10.0**exponent


def test_no_columns_give_no_scalars():
    assert not list(Columns.of({"x": np.zeros((4, 10, 0))}).each(np.arange(0)))
