"""Rows that sum up others. A word such as "mean" is not enough, since it may be a label."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from botorch_metakel.tables.exports import BOOKKEEPING
from botorch_metakel.tables.files import spelled

_Statistic = Callable[[np.ndarray], Any]
_SPREADS: list[_Statistic] = [np.std, lambda x: np.std(x, ddof=1)]
_STATISTICS: dict[str, list[_Statistic]] = {
    **{word: [np.sum, np.mean] for word in ("total", "totals", "subtotal", "grand total")},
    **{word: [np.mean] for word in ("mean", "average", "avg", "overall")},
    **dict.fromkeys(("sd", "std", "stdev", "std dev", "standard deviation"), _SPREADS),
    **{word: [np.min] for word in ("min", "minimum")},
    **{word: [np.max] for word in ("max", "maximum")},
    "sum": [np.sum],
    "median": [np.median],
    "count": [len],
}
_SPELLINGS = {
    case(word) + ending: word
    for word in _STATISTICS
    for case in (str.lower, str.upper, str.title, str.capitalize)
    for ending in ("", ":", ".")
}
_WORDS = frozenset(_SPELLINGS)
_NUMBER = re.compile(r"[-+]?\d*\.?(\d*)(?:e[-+]?\d+)?", re.IGNORECASE)
# A word that is in more rows than this is a label.
_MOST_ROWS = 2000


def may_mark(cell: str) -> bool:
    """Whether a cell is one of the words that can mark a row of totals."""
    return cell in _WORDS


def _shown(cell: Any) -> tuple[float, float]:
    """A cell's number, or NaN, and the worth of its last digit."""
    text = str(cell).replace(",", ".").rstrip(" %")
    number = _NUMBER.fullmatch(text)
    try:
        return float(text), 10.0 ** -len(number[1]) if number else 0.0
    except ValueError:
        return np.nan, 0.0


def _sums_up(row: np.ndarray, above: np.ndarray, word: str) -> bool:
    """Whether every number in a row is that statistic of the numbers above it."""
    matches = []
    for cell, column in zip(row, above.T, strict=True):
        value, digit = _shown(cell)
        if np.isfinite(value):
            numbers = np.array([_shown(other)[0] for other in column])
            numbers = numbers[np.isfinite(numbers)]
            slack = digit + 1e-9 * abs(value)
            statistics = [statistic(numbers) for statistic in _STATISTICS[word] if len(numbers) > 1]
            matches.append(any(abs(result - value) <= slack for result in statistics))
            if not matches[-1]:
                return False
    return bool(matches)


def rows(
    cells: np.ndarray, keys: Sequence[str], skip: Collection[int]
) -> Iterator[tuple[int, int]]:
    """The row and column of each word that marks a row of totals.

    Its numbers must be that statistic of the rows above, or of those since the last such row. A
    word that also stands in a row where they are not is a label, unless it stands among the
    numbers of the runs.
    """
    marks: dict[int, int] = {}
    for column, values in enumerate(cells.T):
        if not _WORDS.isdisjoint(spelled(values)):
            marks = {row: column for row, cell in enumerate(values) if cell in _WORDS} | marks
    if not marks or len(marks) > _MOST_ROWS:
        return
    ordinary = np.ones(len(cells), dtype=bool)
    ordinary[[*marks, *skip]] = False
    numbered = {
        column
        for column in set(marks.values())
        if BOOKKEEPING.fullmatch(keys[column])
        and all(cell == "" or np.isfinite(_shown(cell)[0]) for cell in cells[ordinary, column])
        and any(cell != "" for cell in cells[ordinary, column])
    }
    labels = set()
    for row, column in sorted(marks.items()):
        word = _SPELLINGS[cells[row, column]]
        if column in numbered or (column, word) in labels:
            continue
        above = np.flatnonzero(ordinary[:row])
        breaks = np.flatnonzero(np.diff(above) > 1)
        parts = [above[breaks[-1] + 1 :], above] if len(breaks) else [above]
        if not any(_sums_up(cells[row], cells[part], word) for part in parts):
            labels.add((column, word))
    for row, column in marks.items():
        if (column, _SPELLINGS[cells[row, column]]) not in labels:
            yield row, column
