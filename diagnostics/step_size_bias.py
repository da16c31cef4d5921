"""Step-size bias: ULA converges to the wrong answer, R-hat cannot tell, and the bias check can.

With a step of η the SD settles at 1 / √(1 - η/2) in place of 1.
"""

import warnings

import numpy as np
from study import arguments, run_ula, save_picture, two_panels

from langevin_ppl import LangevinWarning, diagnose


def sd_error(step):
    return (1 - step / 2) ** -0.5 - 1


def main():
    options = arguments(__doc__)
    warnings.simplefilter("ignore", LangevinWarning)  # the table below gives the verdicts
    steps = [0.5] if options.quick else [0.05, 0.2, 0.5, 0.8, 1.2]
    print("| Step | SD too wide by | Estimated | Theory | R-hat | Verdict |")
    print("|---|---|---|---|---|---|")
    diagnoses = [diagnose(run_ula(step, 20_000, num_warmup=500)) for step in steps]
    for step, diagnosis in zip(steps, diagnoses, strict=True):
        row = diagnosis.table.loc["w"]
        print(
            f"| {step} | {row['sd'] - 1:.1%} | {diagnosis.bias.sd_error:.1%} "
            f"| {sd_error(step):.1%} | {row['r_hat']:.3f} | {'ok' if diagnosis.ok else 'not ok'} |"
        )

    figure, (density, error) = two_panels()
    grid = np.linspace(-5, 5, 101)
    density.hist(diagnoses[-1].samples["w"].ravel(), grid, density=True, alpha=0.6, label="draws")
    density.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), "k", label="posterior")
    density.set(xlabel="w", title=f"A step of {steps[-1]}, with R-hat {row['r_hat']:.3f}")
    density.legend()
    grid = np.linspace(0, 1.25, 50)
    error.plot(grid, sd_error(grid), "k", linewidth=0.8, label="theory")
    error.plot(steps, [each.table.loc["w", "sd"] - 1 for each in diagnoses], "o", label="actual")
    error.plot(steps, [each.bias.sd_error for each in diagnoses], "x", ms=9, label="bias check")
    error.set(xlabel="step η", title="Relative error of the SD")
    error.legend()
    save_picture(figure, options.output, "step_size_bias.png")


if __name__ == "__main__":
    main()
