"""Nine hierarchical posteriors, centred and not, read from a folder outside the project.

The folder holds `open_models.py`, whose `MODELS[name](centred)` is a model without arguments,
and `reference.json`, with each judged site's `mean`, `sd`, `q5` and `q95`.
"""

import argparse
import json
import runpy
from dataclasses import replace
from pathlib import Path
from types import CellType, FunctionType

import jax
import numpy as np
from problem import Problem, Samples
from truth import Answer

MODELS_FILE, REFERENCE_FILE = "open_models.py", "reference.json"
TWO_FORMS = (
    "funnel",
    "schools",
    "seeds",
    "rats",
    "radon_intercepts",
    "radon_slopes",
    "horseshoe",
    "volatility",
)
CASES = {
    f"{name}_{form}": (name, form) for name in TWO_FORMS for form in ("centred", "noncentred")
} | {"dugongs": ("dugongs", "curved")}
MODELS = [*TWO_FORMS, "dugongs"]


def cases_of(model: str) -> list[str]:
    return [case for case, (name, _) in CASES.items() if name == model]


def checked_folder(text: str) -> Path:
    for name in (MODELS_FILE, REFERENCE_FILE):
        if not (Path(text) / name).is_file():
            raise argparse.ArgumentTypeError(f"{text} has no {name}")
    return Path(text).resolve()


def on_reference_scale(samples: Samples) -> Samples:
    """The reference has the logs of scales, and of the sizes of the funnel's coordinates."""
    return {
        site: np.log(np.abs(x)) if site == "x" or site.startswith(("tau", "sigma", "lam")) else x
        for site, x in samples.items()
    }


def load(folder: Path, case: str) -> Problem:
    name, form = CASES[case]
    model = runpy.run_path(str(folder / MODELS_FILE))["MODELS"][name](form != "noncentred")
    sites = json.loads((folder / REFERENCE_FILE).read_text())[name]["sites"]
    answers = {
        site: Answer(*(np.array(known[key]) for key in Answer._fields))
        for site, known in sites.items()
    }
    return Problem(model, answers, kind=form, derive=on_reference_scale)


def with_data_as_arguments(problem: Problem) -> Problem:
    """The arrays that the model closes over become its arguments, so a call can bring new ones."""
    closed = problem.model
    leaves, tree = jax.tree.flatten([cell.cell_contents for cell in closed.__closure__ or ()])
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray) and leaf.ndim]

    def model(*data: np.ndarray) -> None:
        given = dict(zip(places, data, strict=True))
        values = tree.unflatten([given.get(at, leaf) for at, leaf in enumerate(leaves)])
        FunctionType(closed.__code__, closed.__globals__, closure=tuple(map(CellType, values)))()

    return replace(problem, model=model, args=tuple(leaves[at] for at in places))
