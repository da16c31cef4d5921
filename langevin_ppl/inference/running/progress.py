"""A progress bar that is updated once a block, never once a step."""

import sys

from tqdm import tqdm


def progress_bar_for(wanted: bool | None) -> tqdm:
    """By default it shows in a terminal or notebook, once the run has lasted a second."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(
        desc="tuning",
        unit=" steps",
        disable=not (watched if wanted is None else wanted),
        delay=1.0 if wanted is None else 0.0,
        leave=wanted is not None,
    )


def show(bar: tqdm, phase: str, done: int, total: int) -> None:
    bar.set_description(phase, refresh=False)
    bar.total = total
    bar.update(done - bar.n)
