"""Loading `FILE.py:MODEL` and the `--data` that it is called with."""

import contextlib
import difflib
import inspect
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from langevin_ppl.cli.output import note
from langevin_ppl.errors import InputError, LangevinError

_OWNERS = ("langevin_ppl", "numpyro")

ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="FILE.py:MODEL",
        help="A Python file, which is run, and the NumPyro model in it ('model' if left out).",
    ),
]
DataOption = Annotated[
    str | None,
    typer.Option(
        "--data",
        metavar="FILE",
        help="The model's arguments by name: a JSON object, a table's columns, or FILE.py:NAME "
        "for a dictionary or a function that returns one.",
    ),
]


@dataclass(frozen=True)
class LoadedModel:
    """A model, the arguments to call it with, and the files that they came from."""

    model: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    path: Path
    data_path: Path | None = None


@contextlib.contextmanager
def running(path: Path) -> Iterator[None]:
    """Run a user's code: what it prints goes to stderr, and what it raises is bad input."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except LangevinError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename) == path.resolve()]
        if isinstance(error, SyntaxError) and not lines:
            lines = [error.lineno]
        # NumPyro scores a site after the model has returned, so a bad shape shows no line of it.
        packages = [
            name for frame in frames for name in Path(frame.filename).parts if name in _OWNERS
        ]
        if not lines and packages[-1:] != ["numpyro"]:
            raise
        where = f"Line {lines[-1]} of" if lines else "The model in"
        cause = " ".join(str(error).split())
        raise InputError(
            f"{where} {str(path)!r} failed with {type(error).__name__}: {cause}. "
            "Correct the file, or the data that it is given."
        ) from error


def _split(specification: str, default_name: str) -> tuple[Path, str]:
    file, colon, name = specification.rpartition(":")
    if not colon or not name.isidentifier():
        file, name = specification.removesuffix(":"), default_name
    return Path(file).expanduser(), name


def _run_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}. Give FILE.py:NAME.")
    # Not "__main__", so that the file's own script does not start.
    module = ModuleType(f"_user_{path.stem}")
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.resolve().parent))
    with running(path):
        exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
    return vars(module)


def _named(namespace: Mapping[str, Any], name: str, path: Path) -> Any:
    if name not in namespace:
        own = [
            key
            for key, value in namespace.items()
            if getattr(value, "__module__", None) == namespace["__name__"]
        ]
        raise InputError(
            f"{str(path)!r} defines no {name!r}. "
            + (f"After the colon, name one of: {', '.join(own)}." if own else "Define it there.")
        )
    return namespace[name]


def _arguments(
    model: Callable[..., Any],
    available: Collection[str],
    read: Callable[[list[str]], dict[str, Any]],
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Match the model's parameters to the data by name, and read only what is used."""
    parameters = inspect.signature(model).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    unused = {name.lower(): name for name in available if name not in named}
    for name, parameter in named.items():
        if name in available:
            continue
        close = [unused[each] for each in difflib.get_close_matches(name.lower(), unused, 1, 0.8)]
        # A misspelt `y=None` would quietly turn the observations into parameters.
        if parameter.default is parameter.empty or (parameter.default is None and close):
            found = (
                f"The data have {', '.join(map(repr, list(available)[:20]))}" if available else ""
            )
            remedy = f"{found}: rename one." if found else "Give it with --data."
            raise InputError(f"The model's argument {name!r} has no value. {remedy}")
        if parameter.default is None:
            note(f"No data are named {name!r}, so the model is called with {name}=None.")
    values = read([name for name in available if takes_any or name in named])
    positional = [p for p in named.values() if p.kind is p.POSITIONAL_ONLY]
    return tuple(values.pop(p.name, p.default) for p in positional), values


def load_model(specification: str, data: str | Path | None = None, **options: Any) -> LoadedModel:
    """The model named by `FILE.py:MODEL`, with its arguments. `options` are `read_table`'s."""
    from langevin_ppl.cli.model_data import open_data

    path, name = _split(specification, "model")
    namespace = _run_file(path)
    model = _named(namespace, name, path)
    if not callable(model):
        raise InputError(f"{name!r} in {str(path)!r} is not a function. Name the model itself.")
    data_path, data_name = _split(str(data), "data")
    if data is None:
        return LoadedModel(model, *_arguments(model, (), lambda _: {}), path)
    if data_path.suffix == ".py":
        same_file = data_path.resolve() == path.resolve()
        source = _named(namespace if same_file else _run_file(data_path), data_name, data_path)
        with running(data_path):
            values = source() if callable(source) else source
        if not isinstance(values, Mapping):
            raise InputError(f"{data} gives a {type(values).__name__}. Give a dictionary by name.")
        arguments = _arguments(model, values, lambda names: {each: values[each] for each in names})
        return LoadedModel(model, *arguments, path, data_path)
    arguments = _arguments(
        model, *open_data(str(data), options, inspect.signature(model).parameters)
    )
    return LoadedModel(model, *arguments, path, Path(data))
