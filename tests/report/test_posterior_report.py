import re

import numpy as np
import pandas as pd
import pytest
from chains import ar1, posterior_of

from langevin_ppl import Bias, InputError, Posterior, diagnose, report, write_report

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
NAMES_WITH_MARKUP = [
    "<script>window.ran = 1</script>",
    '"><img src=x onerror="window.ran = 1">',
    "</text></svg>{{ 7 * 7 }}",
    "$\\frac{$ 体重\x01",
]


def written(result, folder):
    write_report(result, folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def test_in_a_browser_names_stay_text_and_nothing_is_fetched(browser, tmp_path):
    columns = ["mean_error", "mean_error_se", "sd_error", "sd_error_se"]
    bias = Bias(
        "large", NAMES_WITH_MARKUP[0], 0.2, 0.2, pd.DataFrame(0.2, NAMES_WITH_MARKUP, columns)
    )
    posterior = posterior_of(
        {name: ar1(0.99, (2, 200), seed) for seed, name in enumerate(NAMES_WITH_MARKUP)},
        diagnosis_options={"bias": bias},
        settings={NAMES_WITH_MARKUP[0]: NAMES_WITH_MARKUP[1]},
    )
    written(posterior, tmp_path)
    # With the page's own policy switched off, only the escaping stands in the way.
    page = browser.new_context(bypass_csp=True, offline=True).new_page()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    address = (tmp_path / "report.html").as_uri()
    page.goto(address)
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert page.evaluate("[window.ran ?? 0, document.scripts.length]") == [0, 0]
    # A control character is spelt out, since a browser would show nothing for it.
    shown = [name.replace("\x01", r"\x01") for name in NAMES_WITH_MARKUP]
    assert page.locator("tbody th").all_text_contents() == shown
    assert page.evaluate("[...document.images].map(x => x.naturalWidth > 0)") == [True] * 5
    assert page.locator("h2").first.inner_text() == "Verdict: NOT OK"


def test_the_verdict_comes_first_and_the_settings_last(tmp_path):
    text = written(posterior_of({"x": ar1(0.3)}, settings={"seed": 8675309}), tmp_path)
    assert re.findall("<h2>(.*)</h2>", text) == [
        "Verdict: OK",
        "Summary",
        "Traces",
        "Autocorrelation",
        "Rank plots",
        "Marginals",
        "Step-size bias",
        "Settings and versions",
    ]
    assert "8675309" in text
    assert f"numpy {np.__version__}" in text


@pytest.mark.slow
def test_a_thousand_parameters_show_the_worst_in_a_small_file(tmp_path):
    draws = ar1(0, (4, 500, 1000))
    draws[0, :, 777] += 3
    diagnosis = diagnose({"x": draws})
    text = written(diagnosis, tmp_path)
    assert len(text.encode()) < 5e6
    assert "<th>x[777]</th>" in text
    assert "x[777]" in [panel.get_title("right") for panel in report.plot_trace(diagnosis).axes]


def test_a_large_site_does_not_hide_the_small_ones(tmp_path):
    diagnosis = diagnose({"effects": ar1(0.7, (4, 500, 70)), "scale": ar1(0, (4, 500))})
    assert "\nscale " in str(diagnosis)
    assert "<th>scale</th>" in written(diagnosis, tmp_path)
    assert "scale" in [panel.get_title("right") for panel in report.plot_trace(diagnosis).axes]


def test_remedies_and_reparameterisation_read_as_words(tmp_path):
    diagnosis = diagnose({"x": ar1(0)})
    settings = {
        "target_ess": 20_000.0,
        "remedies": [
            {"action": "shorten_step", "cause": "large_bias"},
            {"action": "exact", "cause": "funnel"},
        ],
        "reparameterized": {"whitened": ["a", "b"], "straightened": ["tau"]},
    }
    text = written(Posterior(diagnosis.samples, diagnosis, 1, settings=settings), tmp_path)
    assert "<dd>20,000</dd>" in text
    assert "<dd>shorten step for large bias, exact for funnel</dd>" in text
    assert "<dd>whitened a, b; straightened tau</dd>" in text


@pytest.mark.parametrize("shape", [(1, 1), (4, 3), (1, 500), (12, 40)])
def test_degenerate_draws_still_render(shape, tmp_path):
    draws = ar1(0, shape)
    samples = {
        "x": draws,
        "constant": np.ones(shape),
        "broken": np.where(draws > 0, np.inf, np.nan),
        "huge": draws * 1e307,
        "first chain stuck": draws * np.arange(shape[0])[:, None],
        "flag": draws > 0,
    }
    text = written(samples, tmp_path)
    assert "Verdict: NOT OK" in text
    assert text.count("<img") == 4


def test_the_plots_mark_the_burn_in_and_the_thinning_lag():
    diagnosis = diagnose(
        {"x": ar1(0.8, (4, 3000)) + 50 * 0.8 ** np.arange(3000), "y": ar1(0, (4, 3000))}
    )
    (trace,) = report.plot_trace(diagnosis, var_names="x").axes
    (shade,) = trace.findobj(lambda artist: artist.get_gid() == "burn-in")
    assert shade.get_width() == diagnosis.burn_in > 0
    assert trace.lines[0].get_ydata().max() == diagnosis.samples["x"][0].max()
    (function,) = report.plot_autocorrelation(diagnosis, var_names="x").axes
    (mark,) = function.findobj(lambda artist: artist.get_gid() == "thinning")
    assert mark.get_xdata()[0] == diagnosis.thinning
    np.testing.assert_allclose(function.lines[0].get_ydata()[:5], 0.8 ** np.arange(5), atol=0.05)
    assert report.plot_ranks(diagnosis)._repr_png_().startswith(b"\x89PNG")


def test_bad_requests_are_explained(tmp_path):
    with pytest.raises(InputError, match="no folder"):
        write_report({"x": ar1(0)}, tmp_path / "absent" / "report.html")
    with pytest.raises(InputError, match="not checked"):
        report.plot_bias({"x": ar1(0)})
    with pytest.raises(InputError, match="no draws of 'y'"):
        report.plot_marginals({"x": ar1(0)}, var_names="y")
