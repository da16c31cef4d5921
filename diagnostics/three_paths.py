"""GD, SGD and Langevin from one point on one density.

All three step down the gradient of F = −log p. GD and SGD end at the MAP. Langevin adds noise of
variance 2η to each step, and so spreads over the posterior.
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from matplotlib.figure import Figure
from numpyro.infer import MCMC
from study import arguments, save_picture

from langevin_ppl import ULA, LogDensity, fit_map
from langevin_ppl.optimize import gradient_descent, stochastic_gradient_descent

START = {"intercept": 2.6, "slope": -0.6}
STEP = 0.04
BOX = np.array([[-4.2, -1.2], [3.2, 6.2]])


def model(x, y):
    intercept = numpyro.sample("intercept", dist.Normal(0, 2.5))
    slope = numpyro.sample("slope", dist.Normal(0, 2.5))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Bernoulli(logits=intercept + slope * x), obs=y)


def paths(x, y, draws):
    options = {"initial": START, "keep_path": True}
    gd = gradient_descent(model, x, y, step_size=STEP, **options)
    sgd = stochastic_gradient_descent(
        model,
        x,
        y,
        batch_size=5,
        step_size=lambda t: STEP / (1 + t / 50),
        num_steps=draws,
        num_records=1000,
        **options,
    )
    mcmc = MCMC(ULA(model, step_size=STEP), num_warmup=0, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(0), x, y, init_params=START)
    chain = np.column_stack([np.append(at, mcmc.get_samples()[name]) for name, at in START.items()])
    return gd.path, sgd.path, chain


def exact_posterior(x, y):
    """A grid that holds all the mass, and each point's probability."""
    grid = np.stack(np.meshgrid(*np.linspace(BOX[0] - 4, BOX[1] + 4, 250).T), axis=-1)
    log_density = np.array(jax.vmap(jax.vmap(LogDensity(model, x, y).function))(grid))
    mass = np.exp(log_density - log_density.max())
    return grid, mass / mass.sum()


def draw(grid, mass, mode, gd, sgd, chain):
    ordered = np.sort(mass.ravel())
    levels = ordered[np.searchsorted(ordered.cumsum(), [0.001, 0.01, 0.1, 0.5, 0.9])]
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    stories = (
        ("Gradient descent goes to the MAP", "w − η ∇F", gd, "#0072b2"),
        ("SGD gets there on batches of rows", "w − ηₜ ∇F(batch)", sgd, "#d55e00"),
        ("Langevin spreads over the posterior", "w − η ∇F + √(2η) noise", chain[:60], "#009e73"),
    )
    for panel, (title, rule, path, colour) in zip(panels, stories, strict=True):
        panel.contour(*grid.T, mass.T, levels, colors="#8793a0", linewidths=0.7)
        panel.plot(*path.T, ".-", color=colour, linewidth=0.9, markersize=3)
        panel.plot(*path[0], "o", color="black", markerfacecolor="white")
        panel.plot(*mode, "*", color="black", markersize=11, markerfacecolor="white")
        panel.annotate("start", path[0], (0, 9), textcoords="offset points", ha="center")
        panel.text(0.98, 0.97, f"w ← {rule}", transform=panel.transAxes, ha="right", va="top")
        panel.set(xlim=BOX[:, 0], ylim=BOX[:, 1], xlabel="intercept")
        panel.set_title(title, fontsize=11)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].annotate("MAP", mode, (-9, 6), textcoords="offset points", ha="right")
    panels[0].set_ylabel("slope")
    panels[2].scatter(*chain[60::8].T, s=4, color="#009e73", alpha=0.3, linewidths=0)
    return figure


def main():
    options = arguments(__doc__)
    random = np.random.default_rng(0)
    x = random.normal(0.4, 1, 25)
    y = (2 * x - 1 + random.logistic(size=len(x)) > 0).astype(float)
    with jax.enable_x64(True):
        gd, sgd, chain = paths(x, y, 20_000)
        grid, mass = exact_posterior(x, y)
        mode = fit_map(model, x, y).position
    mean = np.tensordot(mass, grid)
    rows = {
        "MAP": mode,
        "GD ends at": gd[-1],
        "SGD ends at": sgd[-1],
        "Posterior mean": mean,
        "Langevin's mean": chain[200:].mean(axis=0),
        "Posterior SD": np.sqrt(np.tensordot(mass, (grid - mean) ** 2)),
        "Langevin's SD": chain[200:].std(axis=0),
    }
    print("| Quantity | Intercept | Slope |\n|---|---|---|")
    for name, (intercept, slope) in rows.items():
        print(f"| {name} | {intercept:.3f} | {slope:.3f} |")
    save_picture(draw(grid, mass, mode, gd, sgd, chain), options.output, "three_paths.png")


if __name__ == "__main__":
    main()
