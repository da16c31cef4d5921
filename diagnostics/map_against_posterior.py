"""MAP against the posterior: one regression on many rows, where they agree, and on few.

With n rows and p coefficients the MAP of sigma is too small by about √((n − p) / n), and the
plug-in prediction ignores the uncertainty of the coefficients. Both faults fade as n grows.
"""

import jax
import numpy as np
from scipy.stats import norm
from study import arguments, save_picture, two_panels

from langevin_ppl import compare_estimates, sample_posterior
from langevin_ppl.models import linear_regression

COEFFICIENTS = np.array([1.0, -2.0, 0.5, 0.0, 0.0, 0.0])
HELD_OUT = 1000


def simulate(rows, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, len(COEFFICIENTS)))
    return X, X @ COEFFICIENTS + random.normal(size=rows)


def draw(panel, comparison, title):
    sigma = comparison.table.loc["sigma"]
    draws = comparison.posterior.samples["sigma"].ravel()
    grid = np.linspace(sigma["mean"] - 4 * sigma["sd"], sigma["mean"] + 4 * sigma["sd"], 300)
    panel.hist(draws, 40, range=grid[[0, -1]], density=True, color="0.8", label="posterior")
    error = sigma["map_width"] * sigma["sd"]
    panel.plot(grid, norm.pdf(grid, sigma["map"], error), label="MAP ± standard error")
    panel.axvline(1, color="k", linestyle=":", label="truth")
    panel.set(xlabel="sigma", yticks=[], title=title)
    panel.legend(loc="upper right")


def main():
    options = arguments(__doc__)
    held_out = simulate(HELD_OUT // 4 if options.quick else HELD_OUT, seed=1)
    figure, panels = two_panels()
    print("| Rows | Shift of sigma | Width | Score lost | MAP covers | Posterior covers | Enough |")
    print("|---|---|---|---|---|---|---|")
    conclusions = []
    for panel, rows in zip(panels, (2000, 20), strict=True):
        with jax.enable_x64(True):
            posterior = sample_posterior(linear_regression, *simulate(rows, 0), progress_bar=False)
            comparison = compare_estimates(posterior, held_out=held_out)
        sigma, scores = comparison.table.loc["sigma"], comparison.predictive
        answer = "yes" if comparison.enough else "no"
        print(
            f"| {rows} | {sigma['map_shift']:+.2f} | {sigma['map_width']:.2f} "
            f"| {-scores.loc['map', 'difference']:z.3f} | {scores.loc['map', 'coverage']:.0%} "
            f"| {scores.loc['posterior', 'coverage']:.0%} | {answer} |"
        )
        draw(panel, comparison, f"{rows:,} rows. Is the MAP enough? {answer.capitalize()}")
        conclusions.append(f"\n{rows:,} rows: {comparison.conclusion}")
    print("\n".join(conclusions))
    save_picture(figure, options.output, "map_against_posterior.png")


if __name__ == "__main__":
    main()
