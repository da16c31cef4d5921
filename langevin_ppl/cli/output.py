"""What every command shares: results to stdout, remarks to stderr, and the exit status."""

import functools
import json
import math
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

import langevin_ppl
from langevin_ppl.errors import LangevinError, LangevinWarning
from langevin_ppl.files import require_writable

EXIT_BAD_INPUT = 2
EXIT_NOT_TRUSTED = 3

JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ReportOption = Annotated[
    Path | None, typer.Option("--report", metavar="FILE.html", help="Write an HTML report.")
]
SaveOption = Annotated[
    Path | None, typer.Option("--save", metavar="FILE.nc", help="Save the result as NetCDF.")
]
SeedOption = Annotated[int, typer.Option("--seed", min=0, help="Seed of the random numbers.")]

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _write(text: object, stream: TextIO) -> None:
    # A name from a user's file must neither steer the terminal nor fail on a narrow encoding.
    visible = _CONTROL_CHARACTERS.sub(lambda match: f"\\x{ord(match[0]):02x}", str(text))
    encoding = stream.encoding or "utf-8"
    print(visible.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def print_text(text: object) -> None:
    """Print a result to stdout as plain text."""
    _write(text, sys.stdout)


def note(text: object) -> None:
    """Print progress or a remark to stderr as plain text."""
    _write(text, sys.stderr)


def _strict(value: Any) -> Any:
    if hasattr(value, "to_dict") and hasattr(value, "columns"):
        value = value.to_dict(orient="index")
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value


def print_json(value: Any) -> None:
    """Print strict JSON. NaN and infinity become null, and a data frame `{row: {column: ...}}`."""
    print(json.dumps(_strict(value), indent=2, allow_nan=False, default=str), flush=True)


def require_destinations(*outputs: Path | None, inputs: tuple[Path | None, ...] = ()) -> None:
    """Refuse, before any long work, an output that is unwritable or would replace another file."""
    taken = {path.expanduser().resolve() for path in inputs if path is not None}
    for output in filter(None, outputs):
        destination = require_writable(output).resolve()
        if destination in taken:
            raise LangevinError(
                f"Cannot write {str(output)!r}: this command also reads or writes that file. "
                "Give another name."
            )
        taken.add(destination)


def write_outputs(result: Any, *, report: Path | None, save: Path | None) -> None:
    """Carry out `--save` and `--report`."""
    if save is not None:
        langevin_ppl.save(result, save)
        note(f"Saved {save}")
    if report is not None:
        langevin_ppl.write_report(result, report)
        note(f"Wrote {report}")


def finish(trusted: bool) -> None:
    """End a command: with status 3 unless its result is trusted."""
    if not trusted:
        raise typer.Exit(EXIT_NOT_TRUSTED)


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Make a command print warnings as plain lines, and exit with status 2 on bad input."""

    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("default", LangevinWarning)
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            try:
                command(*args, **kwargs)
            except BrokenPipeError:
                raise
            except (LangevinError, OSError) as error:
                note(f"Error: {error}")
                raise typer.Exit(EXIT_BAD_INPUT) from error

    return run
