"""Autocorrelation and thinning: what successive ULA draws are worth, against theory.

The autocorrelation is ρᵏ and its integrated time (1 + ρ) / (1 - ρ). Thinning by k leaves an AR(1)
chain with ρᵏ, so it saves memory but always loses some effective draws.
"""

import numpy as np
from study import arguments, run_ula, save_picture, two_panels

from langevin_ppl import diagnose


def integrated_time(rho):
    return (1 + rho) / (1 - rho)


def share_of_ess_kept(rho, factor):
    return integrated_time(rho) / (factor * integrated_time(rho**factor))


def main():
    options = arguments(__doc__)
    figure, (function, cost) = two_panels()
    print("| ρ | Integrated time | Theory | Thinning | Theory | ESS kept | Theory |")
    print("|---|---|---|---|---|---|---|")
    for number, rho in enumerate([0.9] if options.quick else [0.5, 0.8, 0.9, 0.95]):
        draws = run_ula(1 - rho, 25_000, num_warmup=500).get_samples(group_by_chain=True)
        diagnosis = diagnose(draws)
        kept = diagnosis.thinned_ess / diagnosis.ess
        print(
            f"| {rho} | {diagnosis.table.loc['w', 'autocorr_time']:.1f} "
            f"| {integrated_time(rho):.1f} | {diagnosis.thinning} "
            f"| {np.ceil(np.log(0.1) / np.log(rho)):.0f} | {kept:.0%} "
            f"| {share_of_ess_kept(rho, diagnosis.thinning):.0%} |"
        )
        colour, measured = f"C{number}", diagnosis.autocorrelation(max_lag=60)["w"]
        function.plot(measured, ".", color=colour, label=f"ρ = {rho}")
        function.plot(rho ** measured.index.to_numpy(), color=colour, linewidth=0.8)
        function.axvline(diagnosis.thinning, color=colour, linestyle="--", linewidth=0.8)
        factors = np.arange(1, 61)
        cost.plot(factors, share_of_ess_kept(rho, factors), color=colour, linewidth=0.8)
        cost.plot(diagnosis.thinning, kept, "o", color=colour)

    function.axhspan(-0.1, 0.1, color="0.9", zorder=0)
    function.set(xlabel="lag", title="Autocorrelation (lines: theory; dashed: thinning)")
    function.legend()
    cost.set(xlabel="thinning factor", ylim=(0, 1.05), title="Share of the ESS that thinning keeps")
    save_picture(figure, options.output, "autocorrelation.png")


if __name__ == "__main__":
    main()
