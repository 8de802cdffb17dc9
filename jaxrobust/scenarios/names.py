"""Scenarios' names, which are ordinary text, and their ids, which may add `:version`."""

import re
import unicodedata

from jaxrobust.core.errors import InputError

LONGEST = 100
_VERSION = re.compile(r":([0-9]+)\Z")


def split_id(scenario_id: str) -> tuple[str, int | None]:
    """The name and the version, if any, in `name` or `name:version`."""
    if not isinstance(scenario_id, str):
        raise InputError(f"{scenario_id!r:.60} is not a scenario name. Give text, such as 'lab' or 'lab:2'.")
    name, digits, *_ = *_VERSION.split(scenario_id), ""
    if fault := _fault(name, digits):
        raise InputError(f"{scenario_id!r:.120} is not a scenario name. {fault}", about="name")
    return name, int(digits) if digits else None


def same_name(first: str, second: str) -> bool:
    """An accent may be typed as part of its letter or after it, and looks the same either way."""
    return unicodedata.normalize("NFC", first) == unicodedata.normalize("NFC", second)


def folded(text: str) -> str:
    """`text` without case or accents, for sorting and searching."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    # Unicode does not take the stroke off these letters. Other scripts' marks are vowels, and stay.
    return re.sub("[\u0300-\u036f]", "", letters).translate(str.maketrans("øłđħı’", "oldhi'"))


def _fault(name: str, digits: str) -> str | None:
    kinds = {unicodedata.category(character) for character in name}
    if kinds & {"Cc", "Cs", "Zl", "Zp"}:
        return "It holds a line break, a tab or another control character."
    if kinds <= {"Zs", "Cf"}:
        return "It is blank."
    if name != name.strip():
        return "It starts or ends with a space."
    if len(name) > LONGEST:
        return f"It is longer than {LONGEST} characters."
    if _VERSION.search(name) or digits.startswith("0") or len(digits) > 9:
        return "A colon and a number at its end give the version, counted from 1, as in 'lab:2'."
    return None
