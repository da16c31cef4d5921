"""Users' names and labels as text that can neither steer a terminal nor forge a line of output."""

import re

# Control characters, line separators, the marks that reorder text, and undecoded bytes.
# Joiners stay, since Persian, Indic scripts and emoji are spelt with them.
_STEERING = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_SHORT_FORMS = {"\n": r"\n", "\t": r"\t"}


def _escape(found: re.Match[str]) -> str:
    code = ord(found[0])
    return _SHORT_FORMS.get(found[0]) or (f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}")


def escaped(text: object) -> str:
    """`text` on one line, with each character that could steer a terminal spelt out."""
    return _STEERING.sub(_escape, str(text))


def escaped_lines(text: object) -> str:
    """The same for text whose line breaks are ours."""
    return "\n".join(map(escaped, str(text).split("\n")))
