"""How the record of a file from an earlier release becomes the present one.

Any change to what a record holds needs a step here, and a new version once this one is released.
"""

from typing import Any

from langevin_ppl.diagnostics.problem import Problem

FORMAT_VERSION = 2


def upgraded(record: dict[str, Any], version: int) -> dict[str, Any]:
    """Change an unpacked record in place, and return it."""
    if version == 1:
        _from_format_1(record)
    return record


def _from_format_1(record: dict[str, Any]) -> None:
    """Releases 0.1.0 and 0.2.0 share this format. Only the second wrote the keys with defaults."""
    if diagnosis := record.get("diagnosis"):
        coded = {str(Problem(**finding)): finding for finding in record.pop("findings", ())}
        from_draws = diagnosis.pop("draw_problems", ())
        diagnosis["findings"] = [
            coded.get(text) or vars(Problem("unknown", (), text, "", text in from_draws))
            for text in diagnosis.pop("problems")
        ]
    if comparison := record.get("comparison"):
        comparison["borderline"] = record.pop("borderline", False)
    if regression := record.get("regression"):
        family, _, link = regression["family"].partition(":")
        defaults = {"groups": [], "prior_only": False, "source": None}
        record["regression"] = defaults | regression | {"family": family, "link": link or None}
        regression["design"]["states"]["ids by value"] = True
