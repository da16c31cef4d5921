"""The options of every command that reads a table. Each is `read_table`'s keyword of that name."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

_OPTIONS = {
    "separator": Annotated[
        str | None, typer.Option(metavar="CHAR", help="The character between cells, or 'tab'.")
    ],
    "decimal": Annotated[
        str | None, typer.Option(metavar="CHAR", help="The decimal mark: '.' or ','.")
    ],
    "encoding": Annotated[
        str | None, typer.Option(metavar="NAME", help="The file's encoding, such as cp1250.")
    ],
    "header_row": Annotated[
        int | None, typer.Option(min=0, help="The row of column names, from 1; 0 for none.")
    ],
    "skip_rows": Annotated[
        int | None, typer.Option(min=0, help="Rows to skip under the header, such as units.")
    ],
    "sheet": Annotated[
        str | None, typer.Option(metavar="NAME", help="A workbook's sheet, or its number.")
    ],
    "missing_values": Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT",
            help="A spelling of 'missing', in place of the usual ones. Repeat for several.",
        ),
    ],
    "date_format": Annotated[
        str | None, typer.Option(metavar="FORMAT", help="How dates are written, as in %d/%m/%Y.")
    ],
}


def with_table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to a command, which gets their values in its parameter `read_options`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        read_options = {name: arguments.pop(name) for name in _OPTIONS}
        command(**arguments, read_options=read_options)

    parameters = dict(inspect.signature(command).parameters)
    placeholder = parameters.pop("read_options")
    for name, annotation in _OPTIONS.items():
        parameters[name] = placeholder.replace(name=name, annotation=annotation, default=None)
    # Typer builds a command's options from its signature.
    run.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    return run
