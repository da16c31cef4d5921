"""Turn a path, a stream or a data frame into cells. A file's content decides its format."""

import gzip
import io
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.tables.columns import Conventions, find_conventions, holds_text
from langevin_ppl.tables.delimited import Opener, read_delimited
from langevin_ppl.tables.dtypes import from_arrow_table, from_polars, plain_column, read_parquet
from langevin_ppl.tables.layout import require_few_columns, sample_rows
from langevin_ppl.tables.names import clean_text
from langevin_ppl.tables.options import ReadOptions, Request
from langevin_ppl.tables.workbook import read_workbook, table_in

T = TypeVar("T")


def read_cells(source: Any, request: Request) -> tuple[pd.DataFrame, Conventions]:
    """The source's columns, not yet checked, and the conventions by which to read them."""
    if not isinstance(source, str | os.PathLike) and not hasattr(source, "read"):
        return _typed(_as_frame(source), request.options)
    opener = _opener(source)
    with opener() as stream:
        start = stream.read(4)
    if start == b"PAR1":
        return _typed(_read_binary(opener, read_parquet, "Parquet file"), request.options)
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return table_in(_read_binary(opener, read_workbook, "workbook"), request)
    if start.startswith(b"\x1f\x8b"):
        content = _read_binary(opener, lambda stream: gzip.decompress(stream.read()), "gzip file")
        return read_delimited(lambda: io.BytesIO(content), request)
    return read_delimited(opener, request)


def _opener(source: Any) -> Opener:
    if isinstance(source, str | os.PathLike) and os.fspath(source) == "-":
        source = getattr(sys.stdin, "buffer", sys.stdin)
    if hasattr(source, "read"):
        content = source.read()
    else:
        path = Path(source).expanduser()
        try:
            if path.is_file():
                path.open("rb").close()
                return lambda: path.open("rb")
            content = path.read_bytes()  # A pipe can be read only once.
        except OSError as error:
            raise InputError(
                f"Cannot read {os.fspath(source)[:200]!r}: {error.strerror}. Give the path of a "
                "CSV, TSV, Excel or Parquet file, or - for standard input."
            ) from None
    data = content.encode() if isinstance(content, str) else content
    return lambda: io.BytesIO(data)


def _read_binary(opener: Opener, read: Callable[[IO[bytes]], T], kind: str) -> T:
    with opener() as stream:
        try:
            return read(stream)
        except ImportError as error:
            raise InputError(
                f"Reading this {kind} needs another package. Install it, or save the table as "
                f"CSV. {str(error).splitlines()[0]} The `tables` extra covers .xlsx and Parquet."
            ) from None
        except Exception as error:  # Each engine has exceptions of its own for a damaged file.
            raise InputError(
                f"The file is not a readable {kind} ({error}). Save it again, or as CSV."
            ) from error


def _as_frame(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if type(source).__module__.startswith("polars") and hasattr(source, "lazy"):
        return from_polars(source.lazy().collect())
    if type(source).__module__.startswith("pyarrow") and hasattr(source, "column_names"):
        return from_arrow_table(sys.modules["pyarrow"].table(source))
    if hasattr(source, "to_pandas"):
        source = source.to_pandas()
    if not isinstance(source, Mapping | list | pd.DataFrame):
        raise InputError(
            f"A {type(source).__name__} is not a table with named columns. Give a pandas or Polars "
            "data frame, a dictionary of columns, or the path of a file."
        )
    try:
        return pd.DataFrame(source)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The columns do not form a table ({error}). Give each a list of the same length."
        ) from None


def _typed(frame: pd.DataFrame, options: ReadOptions) -> tuple[pd.DataFrame, Conventions]:
    require_few_columns(frame.shape[1])
    frame = frame.copy(deep=False)
    frame.columns = pd.Index([clean_text(str(name)) for name in frame.columns])
    top = frame.head(sample_rows(frame.shape[1]))
    # Every type of text is among the objects and pandas' extensions.
    others = [not isinstance(dtype, np.dtype) or dtype.kind == "O" for dtype in top.dtypes]
    columns = (plain_column(column) for _, column in top.loc[:, others].items())
    sample = filter(holds_text, columns)
    return frame, find_conventions(sample, options, point_is_safe=True, typed=True)
