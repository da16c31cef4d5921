"""Progress bars, for work that may last long."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar_for(wanted: bool | None, *, delay: float, **style: Any) -> tqdm:
    """By default it shows in a terminal or notebook, once the work has lasted `delay` seconds."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    shown = watched if wanted is None else wanted
    return tqdm(disable=not shown, delay=0 if wanted else delay, **style)


def sampling_bar(wanted: bool | None) -> tqdm:
    return progress_bar_for(wanted, delay=1, desc="tuning", unit=" steps", leave=wanted is not None)


def show(bar: tqdm, phase: str, done: int, total: int) -> None:
    bar.set_description(phase, refresh=False)
    bar.total = total
    bar.update(done - bar.n)
