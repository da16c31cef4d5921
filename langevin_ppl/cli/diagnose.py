"""`langevin-ppl diagnose`: the verdict on draws in a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from langevin_ppl.cli import output

if TYPE_CHECKING:
    from langevin_ppl.diagnostics import Diagnosis


def diagnosis_record(diagnosis: "Diagnosis") -> dict[str, Any]:
    """A diagnosis as `--json` prints it."""
    names = ("ok", "problems", "notes", "burn_in", "thinning", "ess", "thinned_ess")
    record = {name: getattr(diagnosis, name) for name in names}
    record["findings"] = [vars(finding) for finding in diagnosis.findings]
    return {**record, "bias": vars(diagnosis.bias), "summary": diagnosis.table}


def command(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="A saved result, an ArviZ NetCDF file, or tables of draws such as CmdStan's. "
            "Several tables are chains of one run.",
        ),
    ],
    var_names: Annotated[
        list[str] | None,
        typer.Option(
            "--var-names", "--var", metavar="SITE", help="Judge only this variable. Repeatable."
        ),
    ] = None,
    as_json: output.JsonOption = False,
    report: output.ReportOption = None,
    save: output.SaveOption = None,
    *,
    read_options: dict[str, Any],
) -> None:
    """Check saved draws for burn-in, autocorrelation and convergence."""
    from langevin_ppl.inference import diagnose
    from langevin_ppl.storage.draw_files import read_draws
    from langevin_ppl.tables.options import ReadOptions

    output.require_destinations(report, save, inputs=tuple(files))
    result = read_draws(files, var_names or None, ReadOptions(**read_options))
    diagnosis = diagnose(result)
    if as_json:
        output.print_json(diagnosis_record(diagnosis))
    else:
        output.print_text(diagnosis)
    output.write_outputs(result, report=report, save=save)
    output.finish(diagnosis.ok)
