"""The options of every command that reads a table. Each is `read_table`'s keyword of that name."""

from typing import Annotated, Any

import typer

SeparatorOption = Annotated[
    str | None,
    typer.Option("--separator", metavar="CHAR", help="The character between cells, or 'tab'."),
]
DecimalOption = Annotated[
    str | None, typer.Option("--decimal", metavar="CHAR", help="The decimal mark: '.' or ','.")
]
EncodingOption = Annotated[
    str | None,
    typer.Option("--encoding", metavar="NAME", help="The file's encoding, such as cp1250."),
]
HeaderRowOption = Annotated[
    int | None,
    typer.Option("--header-row", min=0, help="The row of column names, from 1; 0 for none."),
]
SheetOption = Annotated[
    str | None, typer.Option("--sheet", metavar="NAME", help="A workbook's sheet, or its number.")
]
MissingValuesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--missing-values",
        metavar="TEXT",
        help="A spelling of 'missing', in place of the usual ones. Repeat for several.",
    ),
]


def as_keywords(*values: Any) -> dict[str, Any]:
    """The values of the options above, in their order, as keywords of `read_table`."""
    names = ("separator", "decimal", "encoding", "header_row", "sheet", "missing_values")
    return dict(zip(names, values, strict=True))
