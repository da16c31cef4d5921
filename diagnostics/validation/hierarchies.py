"""Nine hierarchical posteriors, centred and not, read from a folder outside the project.

The folder holds `open_models.py`, whose `MODELS[name](centred)` is a model without arguments,
and `reference.json`, with each judged site's `mean`, `sd`, `q5` and `q95`.
"""

import argparse
import json
import runpy
from pathlib import Path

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
