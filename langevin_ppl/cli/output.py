"""What every command shares: results to stdout, remarks to stderr, and the exit status."""

import functools
import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

import langevin_ppl
from langevin_ppl.errors import LangevinError, LangevinWarning
from langevin_ppl.files import naming_failures, require_writable
from langevin_ppl.text import escaped, escaped_lines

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

# The writes that have failed in this command. It ends with status 2, after its other outputs.
_failed_writes: list[OSError] = []


@contextmanager
def writing(path: Path | None = None, *, done: str = "Wrote", remark: str = "") -> Iterator[None]:
    """Write one output, to `path` or to stdout. Its failure does not cost the others."""
    try:
        with naming_failures("standard output" if path is None else repr(str(path))):
            yield
    except OSError as error:
        _failed_writes.append(error)
        if not isinstance(error, BrokenPipeError):
            note(f"Error: {error}")
        if path is None:
            _abandon_stdout()
    else:
        if path is not None:
            note(f"{done} {path}{remark}")


def _abandon_stdout() -> None:
    """Python would try what is left in the buffer again at exit, and change the status."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


def _write(text: object, stream: TextIO) -> None:
    # A name from a user's file must neither steer the terminal nor fail on a narrow encoding.
    encoding = stream.encoding or "utf-8"
    visible = escaped_lines(text).encode(encoding, "backslashreplace").decode(encoding)
    print(visible, file=stream, flush=True)


def print_text(text: object) -> None:
    """Print a result to stdout as plain text."""
    with writing():
        _write(text, sys.stdout)


def print_aside(text: object) -> None:
    """Print lines of plain text to stderr."""
    _write(text, sys.stderr)


def note(text: object) -> None:
    """Print progress or a remark to stderr, as one line."""
    print_aside(escaped(text))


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
    print_text(json.dumps(_strict(value), indent=2, allow_nan=False, default=str))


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


def write_outputs(
    result: Any, *, report: Path | None, save: Path | None, rows: bool = True, **shown: Any
) -> None:
    """Carry out `--save` and `--report`."""
    if save is not None:
        with writing(save, done="Saved", remark=_contents(result, rows)):
            langevin_ppl.save(result, save, rows=rows)
    if report is not None:
        with writing(report):
            langevin_ppl.write_report(result, report, **shown)


def _contents(result: Any, rows: bool) -> str:
    """What a saved file gives away of the user's table."""
    kind = type(result).__name__
    if kind not in ("RegressionFit", "SVMFit"):
        return ""
    if not (rows and getattr(result, "_has_rows", True)):
        return ". It holds no rows, but does name the categories and groups."
    remedy = " To share a fit without them, give regress --no-rows." * (kind == "RegressionFit")
    return f". It holds every fitted row, so it is kept private.{remedy}"


def finish(trusted: bool) -> None:
    """End a command: with status 2 if a write failed, and 3 unless its result is trusted."""
    if not all(isinstance(error, BrokenPipeError) for error in _failed_writes):
        raise typer.Exit(EXIT_BAD_INPUT)
    if _failed_writes:
        raise _failed_writes[0]  # Typer ends quietly on a closed pipe.
    if not trusted:
        raise typer.Exit(EXIT_NOT_TRUSTED)


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Make a command print warnings as plain lines, and exit with status 2 on bad input."""

    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        _failed_writes.clear()
        with warnings.catch_warnings():
            warnings.simplefilter("default", LangevinWarning)
            warnings.showwarning = lambda message, *_, **__: print_aside(f"Warning: {message}")
            try:
                command(*args, **kwargs)
            except BrokenPipeError:
                raise
            except (LangevinError, OSError) as error:
                note(f"Error: {error}")
                raise typer.Exit(EXIT_BAD_INPUT) from error
            except MemoryError as error:
                note(f"Error: Out of memory. {error} Use less data, or ask for a shorter run.")
                raise typer.Exit(EXIT_BAD_INPUT) from error

    return run
