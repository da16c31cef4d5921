"""Burn-in: how long ULA takes to forget a far start, against theory.

A start w₀ SDs away leaves an offset w₀ ρᵗ, so burn-in should grow as log(w₀) / -log(ρ).
"""

import numpy as np
from study import arguments, run_ula, save_picture, two_panels

from langevin_ppl import diagnose

STEP = 0.1
RHO = 1 - STEP


def time_to_reach(offset, start):
    return np.log(start / offset) / -np.log(RHO)


def main():
    options = arguments(__doc__)
    starts = np.array([10.0, 1e4] if options.quick else [10.0, 100, 1e3, 1e4, 1e5])
    print("| Start, in SDs | Burn-in | Offset is 1 SD at | Offset is 0.01 SD at | Mean | Trimmed |")
    print("|---|---|---|---|---|---|")
    diagnoses = []
    for start in starts:
        draws = run_ula(STEP, 6000, starts=[start] * 4).get_samples(group_by_chain=True)
        diagnosis = diagnose(draws)
        diagnoses.append(diagnosis)
        print(
            f"| {start:,.0f} | {diagnosis.burn_in} | {time_to_reach(1, start):.0f} "
            f"| {time_to_reach(0.01, start):.0f} | {draws['w'].mean():.2f} "
            f"| {diagnosis.trim()['w'].mean():.2f} |"
        )

    figure, (trace, growth) = two_panels()
    first, times = diagnoses[0], np.arange(200)
    trace.plot(first.samples["w"][:, times].T, linewidth=0.8)
    trace.plot(starts[0] * RHO ** (times + 1), "k--", label="offset in theory")
    trace.axvspan(0, first.burn_in, color="tab:red", alpha=0.15, label="burn-in")
    trace.set(xlabel="draw", ylabel="w", title=f"Four chains from w = {starts[0]:.0f}")
    trace.legend()
    band = time_to_reach(1, starts), time_to_reach(0.01, starts)
    growth.fill_between(starts, *band, color="0.85", label="offset between 1 and 0.01 SD")
    growth.semilogx(starts, [each.burn_in for each in diagnoses], "o", label="burn-in")
    growth.set(xlabel="start, in SDs", ylabel="draws", title="Burn-in against the start")
    growth.legend()
    save_picture(figure, options.output, "burn_in.png")


if __name__ == "__main__":
    main()
