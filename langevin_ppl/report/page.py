"""What a report is made of, and how it becomes HTML."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, TypeAlias

import jinja2
import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from langevin_ppl import __version__
from langevin_ppl.text import escaped

# A drawing with more marks than this is smaller as pixels.
_LARGEST_DRAWING = 600_000
_WIDE = 7


@dataclass(frozen=True)
class Picture:
    """A figure, and a sentence on how to read it."""

    figure: Figure
    caption: str

    @property
    def is_wide(self) -> bool:
        """If so, a phone scrolls it sideways rather than shrink its text to nothing."""
        return self.figure.get_figwidth() > _WIDE


@dataclass(frozen=True)
class Gallery:
    """Small figures by their descriptions, as many to a row as the screen has room for."""

    figures: Mapping[str, Figure]
    caption: str


@dataclass(frozen=True)
class Section:
    """A heading, then paragraphs, tables, pictures, lists of `label: value` and sections."""

    title: str
    blocks: Sequence["Block"]
    is_folded: bool = False


Block: TypeAlias = str | pd.DataFrame | Picture | Gallery | Section | Mapping[str, Any]


@dataclass(frozen=True)
class Banner:
    """A judgement at the top of a page. Its `kind` is "good", "bad", "caution" or "neutral"."""

    heading: str
    kind: str
    problems: Sequence[str]
    paragraphs: Sequence[str]


@dataclass(frozen=True)
class Page:
    """A report. The verdict, on its `subject`, is good exactly when there are no `problems`.

    The sentences of `lead` stand above it.
    """

    title: str
    problems: Sequence[str]
    sections: list[Section]
    assurance: str = "Every check passed."
    notes: Sequence[str] = field(default_factory=tuple)
    banners: Sequence[Banner] = ()
    subject: str = "Verdict"
    lead: Sequence[str] = ()

    @property
    def all_banners(self) -> list[Banner]:
        """The verdict, and then the others."""
        notes = [f"Note: {note}" for note in self.notes]
        verdict = Banner(f"{self.subject}: OK", "good", (), [self.assurance, *notes])
        if self.problems:
            verdict = Banner(f"{self.subject}: NOT OK", "bad", self.problems, notes)
        return [verdict, *self.banners]


def _data_address(figure: Figure) -> str:
    def drawn(kind: str, **options: Any) -> bytes:
        buffer = io.BytesIO()
        figure.savefig(buffer, format=kind, **options)
        return buffer.getvalue()

    # Text is left to the browser, whose fonts cover every script, so missing glyphs do not matter.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        kind, content = "svg+xml", drawn("svg", metadata={"Date": None})
        if len(content) > _LARGEST_DRAWING:
            kind, content = "png", drawn("png", dpi=120)
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "-" if pd.isna(value) else f"{value:.4g}"
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def render(page: Page) -> str:
    """The page as one HTML document with no script and no outside resource."""
    environment = jinja2.Environment(
        autoescape=True,
        # A browser obeys the marks that reorder text, as a terminal does.
        finalize=lambda value: escaped(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(data_address=_data_address, cell=_cell)
    environment.tests.update(
        picture=lambda block: isinstance(block, Picture),
        gallery=lambda block: isinstance(block, Gallery),
        section=lambda block: isinstance(block, Section),
        table=lambda block: isinstance(block, pd.DataFrame),
    )
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(page=page, version=__version__)
