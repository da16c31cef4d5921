"""`langevin-ppl compare`: rank saved regressions by leave-one-out cross-validation."""

from pathlib import Path
from typing import Annotated

import typer

import langevin_ppl
from langevin_ppl.cli import fits, output
from langevin_ppl.errors import InputError

# Below this the standard error of a difference is itself too uncertain.
_SMALL_DIFFERENCE = 4


def command(
    files: Annotated[
        list[Path], typer.Argument(metavar="FIT...", help="Files that `regress --save` wrote.")
    ],
    as_json: output.JsonOption = False,
) -> None:
    """Rank saved regressions of the same rows by how well they would predict a new one (LOO)."""
    from langevin_ppl.diagnostics.formatting import to_text
    from langevin_ppl.regression.results.display import title

    if len(paths := list(dict.fromkeys(files))) < 2:
        raise InputError("Give two or more different files that `regress --save` wrote.")
    loaded = {str(path): fits.load_regression(path) for path in paths}
    table = langevin_ppl.compare_models(loaded)
    is_trusted = all(fit.posterior.diagnosis.ok for fit in loaded.values())
    best, *others = table.index
    margins = (2 * table["se_diff"]).clip(lower=_SMALL_DIFFERENCE)
    close = [name for name in others if -table.loc[name, "elpd_diff"] < margins[name]]
    conclusion = f"{best} predicts best, by more than twice the standard error."
    if close:
        conclusion = (
            f"{best} scores highest, but these rows cannot tell it from {', '.join(close)}."
        )
    if as_json:
        output.print_json({"ok": is_trusted, "conclusion": conclusion, "models": table})
    else:
        shown = table.map("{:z,.1f}".format).assign(high_k=table["high_k"])
        models = [f"{name}: {title(loaded[name])}" for name in table.index]
        output.print_text(to_text([models, shown, conclusion]))
    output.finish(is_trusted)
