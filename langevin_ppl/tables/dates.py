"""The ways in which people write a date."""

import re
from collections.abc import Sequence

import pandas as pd

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th|\.)?", r"[12]\d{3}"
# Without a day, only a recent year tells a month from a code such as 1001-01.
_RECENT = r"(?:1[6-9]|2[01])\d\d"
_DATE = re.compile(
    rf"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?P<date>
        \d{{4}}[-/.]\d\d?[-/.]\d\d? | {_YEAR}年\d\d?月\d\d?日 | {_YEAR}[-/ ]{_MONTH}(?:[-/ ]\d\d?)?
        | \d\d?[-/]\d\d?[-/](?:\d\d){{1,2}} | \d\d?\.\ ?\d\d?\.\ ?\d{{4}} | \d\d\.\d\d\.\d\d
        | {_DAY}[-/ ]?{_MONTH},?[-/ ]?(?:\d\d){{1,2}} | {_MONTH}[-/ ](?:{_DAY},?[-/ ])?{_YEAR}
        | {_RECENT}[-/]\d\d | \d\d/{_RECENT} | {_YEAR}[- ]?Q[1-4] | Q[1-4][- ]{_YEAR}
    )
    (?:(?:T|,?\ +)(?P<time>
        \d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\ ?[ap]m)?(?:\ ?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?))?
    ))?""",
    re.IGNORECASE | re.VERBOSE,
)
# Without a year, with a year or a day in doubt, by weeks, or in another language.
_UNREAD = re.compile(
    rf"{_MONTH}[-/ ]\d\d?|\d\d?[-/ ]{_MONTH}|{_YEAR}-?W\d\d"
    rf"|\d\d?\.?[- ][^\W\d]{{3,}}\.?[- ]{_YEAR}",
    re.IGNORECASE,
)
_SEASON = re.compile(r"\d\d(\d\d)[-/](\d\d)")
_CLEAR = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y")
_MONTHS = ("%Y %m", "%m %Y", "%b %Y", "%Y %b")
_ORDERS = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"))


def readings(texts: Sequence[str], date_format: str | None = None) -> list[pd.Series]:
    """The different ways to read the most texts as dates: in UTC, and NaT for any other text.

    One reading is a clear spelling, and several an ambiguous one. There is none without a date.
    """
    if date_format is not None:
        given = _parse(pd.Series(texts, dtype=object), date_format)
        if given.notna().any():
            return [given]
    matches = [_DATE.fullmatch(text) for text in texts]
    if not any(matches) or all(map(_is_season, texts)):
        return []
    spellings = pd.Series([match["date"] if match else "" for match in matches], dtype=object)
    positions, days = pd.factorize(spellings)
    parts = pd.Series([_parts(day) for day in days], dtype=object)
    dashed = any(re.fullmatch(r"\d\d-\d\d-\d\d", day) for day in days)
    times = pd.Series([(match and match["time"]) or "" for match in matches], dtype=object)
    found: list[pd.Series] = []
    for order in (*_ORDERS, *[("%y %m %d",)] * dashed):
        dates = _first_fit(parts, (*_CLEAR, *_MONTHS, *order))
        dates = dates.take(positions).reset_index(drop=True)
        if dates.notna().any() and not any(map(dates.equals, found)):
            found.append(dates)
    most = max((dates.count() for dates in found), default=0)
    return [_at(dates, times) for dates in found if dates.count() == most]


def is_date(text: str) -> bool:
    """Whether a text is spelt like a date, even one that `readings` cannot place."""
    return bool(_DATE.fullmatch(text) or _UNREAD.fullmatch(text)) and not _is_season(text)


def lacks_century(texts: Sequence[str], dates: pd.Series) -> bool:
    """Whether years of two digits were put decades ahead, or far apart in two centuries."""
    years = dates.dt.year
    years = years[[str(year) not in text for year, text in zip(years, texts, strict=True)]]
    latest = pd.Timestamp.now().year + 10 * (years.min() >= 2000)
    return bool(years.max() - years.min() > 60 or years.max() > latest)


def in_days(dates: pd.Series, origin: pd.Timestamp) -> pd.Series:
    return (dates - origin) / pd.Timedelta(days=1)


def _is_season(text: str) -> bool:
    """Such as 2010-11, beside 2011-12."""
    years = _SEASON.fullmatch(text)
    return years is not None and (int(years[1]) + 1) % 100 == int(years[2])


def _parts(spelling: str) -> str:
    """'3rd March, 2031' as '3 Mar 2031'."""
    if quarter := re.search("Q([1-4])", spelling, re.IGNORECASE):
        spelling = f"{spelling.replace(quarter[0], '')} {3 * int(quarter[1]) - 2}"
    words = re.findall(r"\d+|[A-Za-z]{3,}", spelling)
    return " ".join(word if word.isdecimal() else word[:3] for word in words)


def _parse(texts: pd.Series, date_format: str) -> pd.Series:
    dates = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
    return dates.dt.tz_localize(None).dt.as_unit("us")


def _first_fit(parts: pd.Series, formats: Sequence[str]) -> pd.Series:
    dates = _parse(parts, formats[0])
    for each in formats[1:]:
        if dates.hasnans:
            dates = dates.fillna(_parse(parts[dates.isna()], each))
    return dates


def _at(dates: pd.Series, times: pd.Series) -> pd.Series:
    if not times.any():
        return dates
    return _parse(dates.dt.strftime("%Y-%m-%d ").astype(object) + times.str.upper(), "mixed")
