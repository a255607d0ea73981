"""Which spellings name the same column."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from botorch_metakel.space.parameter import text_key

_UNIT = re.compile(r"\s*(?:\(([^()]*)\)|\[([^\[\]]*)\])$|\s+/\s*(\S+)$")
_SPELLINGS = {
    "h": "hr hrs hour hours",
    "min": "mins minute minutes",
    "s": "sec secs second seconds",
    "d": "day days",
    "eq": "equiv equivs",
}
# In a symbol, milli and mega, or metres and molar, differ only by case.
_SYMBOL = re.compile(r".?(.|hz|pa|ev|wh|ohm|bar|pa.?s)(/.+)?", re.IGNORECASE)
_UNIT_NAMES = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}


@lru_cache(maxsize=16384, typed=True)
def name_key(name: object) -> str:
    """What two spellings of one column's name share."""
    return text_key(re.sub(r"[_\-]", " ", str(name)))


def stem(name: str) -> str:
    """A name as it is written, but without any unit."""
    unit = _UNIT.search(name)
    return name[: unit.start()] if unit and unit.start() else name


@lru_cache(maxsize=16384, typed=True)
def split_unit(name: object) -> tuple[str, str]:
    """The keys of a name without its unit, and of that unit."""
    text = unicodedata.normalize("NFKC", str(name)).strip()
    bare = stem(text)
    return name_key(bare), unit_key(text[len(bare) :])


def unit_key(unit: str) -> str:
    """What two ways of typing a unit share."""
    text = re.sub(r"^/|[\s()\[\]_\-]|\.$", "", unicodedata.normalize("NFKC", unit).strip())
    if _SYMBOL.fullmatch(text):
        return "M".join(part.casefold() for part in text.split("M"))
    return text.casefold()


def same_unit(first: str, second: str) -> bool:
    """Whether two spellings are one unit. A prefix makes another: mM is not M."""
    keys = [re.sub(r"[°º]|^deg", "", unit_key(unit)) for unit in (first, second)]
    first, second = (_UNIT_NAMES.get(key, key) for key in keys)
    # A share may say what it is a share of, as in mol%.
    return first == second or ("%" in (first, second) and "%" in first and "%" in second)


def match_name(name: str, columns: Sequence[str]) -> list[str]:
    """The columns that a name may mean: exactly, or else up to case, spacing and a missing unit."""
    if name in columns:
        return [name] * columns.count(name)
    if matches := [column for column in columns if name_key(column) == name_key(name)]:
        return matches
    bare, unit = split_unit(name)
    alike = [column for column in columns if split_unit(column)[0] == bare]
    return [column for column in alike if not unit or split_unit(column)[1] in (unit, "")]


def is_duration(name: str) -> bool:
    """Whether a cost of this name is a trial's time in seconds, which a host can measure itself."""
    bare, unit = split_unit(name)
    return same_unit(unit, "s") if unit else bare in ("duration", "seconds")
