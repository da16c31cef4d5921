"""`--plot`: a figure in a file."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from langevin_ppl.cli import output
from langevin_ppl.errors import InputError
from langevin_ppl.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KINDS = (".png", ".svg", ".pdf")


def require_picture(path: Path | None) -> None:
    if path and path.suffix.lower() not in _KINDS:
        raise InputError(f"Cannot draw {str(path)!r}. End its name in {', '.join(_KINDS)}.")


def write_picture(draw: Callable[[], "Figure"], path: Path) -> None:
    # Drawn in memory, since the PDF writer hides a failed write behind an error of its own.
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw().savefig(picture, format=path.suffix[1:].lower(), dpi=150)
    with output.writing(path), replacing(path) as scratch:
        scratch.write_bytes(picture.getvalue())
