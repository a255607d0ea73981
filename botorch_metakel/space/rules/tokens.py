"""A rule's text, cut into column names, numbers, labels and signs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from botorch_metakel.space.names import match_name, stem

# Above any rule that a person writes, and above a noticed list of 1,000 pairs of long labels.
MAX_RULE_LENGTH = 500_000
# An error shows this many characters on each side of the place.
_CONTEXT = 50

_SIGNS = {
    **{sign: sign for sign in ["<=", ">=", "==", "!=", "**", *"<>+-*/%()[],"]},
    "=": "==",
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
    "<>": "!=",
    "−": "-",
    "×": "*",
    "^": "**",
}
_KEYWORDS = ("and", "or", "not", "in", "if", "then")
_TOKEN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\w))"
    r"|(?P<quoted>'(?:[^']|'')*'|\"[^\"]*\"|`[^`]*`|[\u2018\u201c][^\u2019\u201d]*[\u2019\u201d])"
    r"|(?P<word>\w+)"
    rf"|(?P<sign>{'|'.join(map(re.escape, sorted(_SIGNS, key=len, reverse=True)))})"
)
_COUNT = re.compile(r"count\s*\(", re.IGNORECASE)
_SPACE = re.compile(r"\s*")


class Token(NamedTuple):
    """A piece of a rule. A name's value is its column, and keywords count as signs."""

    kind: Literal["name", "number", "word", "quoted", "sign", "end"]
    value: Any
    start: int
    text: str


def error_at(rule: str, start: int, problem: str) -> ValueError:
    """An error that shows the rule, with a caret under the place."""
    first = max(start - _CONTEXT, 0)
    shown = re.sub(r"\s", " ", rule[first : start + _CONTEXT])
    caret = " " * (start - first) + "^"
    return ValueError(f"In a rule, at character {start + 1}: {problem}\n  {shown}\n  {caret}")


def quote(text: str) -> str:
    """A label or a name as a rule must write it, whatever characters it has."""
    return "'" + text.replace("'", "''") + "'"


def written_name(name: str) -> str:
    """A column's name as a rule must write it: in quotes, if it would be read as something else."""
    whole = _TOKEN.fullmatch(name)
    is_other = name in _KEYWORDS or (whole is not None and whole.lastgroup != "word")
    return quote(name) if is_other or set(name) & set("'\"`") else name


def _spelling(name: str) -> re.Pattern[str]:
    """Matches a column's name in any case, and with any spacing between its words."""
    pieces = re.findall(r"[^\W_]+|[^\s_]", name) or [name]
    pattern = re.escape(pieces[0])
    for before, piece in pairwise(pieces):
        between_words = before.isalnum() and piece.isalnum()
        pattern += (r"[\s_]+" if between_words else r"[\s_]*") + re.escape(piece)
    if pieces[-1].isalnum():
        pattern += r"(?!\w)"
    return re.compile(pattern, re.IGNORECASE)


class _Names:
    """Finds the longest of the columns' names at a place, written with or without its unit."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        spelled = [*names, *(stem(name) for name in names)]
        exact = [re.compile(re.escape(name) + r"(?!\w)") for name in names]
        self.patterns = [*exact, *(_spelling(name) for name in dict.fromkeys(spelled))]

    def at(self, rule: str, start: int) -> str:
        texts = [match[0] for pattern in self.patterns if (match := pattern.match(rule, start))]
        return max(texts, key=len, default="")

    def token(self, rule: str, start: int, written: str) -> Token:
        matches = match_name(written.strip("`"), self.names)
        if len(matches) != 1:
            problem = (
                f"it could be any of {matches}" if matches else f"the columns are {self.names}"
            )
            raise error_at(rule, start, f"{written} names no one column: {problem}.")
        return Token("name", self.names.index(matches[0]), start, written)


def _next_token(rule: str, start: int, names: _Names) -> Token:
    match = _TOKEN.match(rule, start)
    written = match[0] if match else ""
    kind = match.lastgroup if match else None
    name = names.at(rule, start)
    is_call = bool(_COUNT.match(rule, start))
    # With its capital, a column such as indium's "In" is no keyword.
    is_column = written in names.names and written not in _KEYWORDS
    is_keyword = written.lower() in _KEYWORDS and not is_column
    reserved = kind in ("number", "sign", "quoted") or is_keyword or is_call
    if len(name) > len(written) or (name and len(name) == len(written) and not reserved):
        return names.token(rule, start, name)
    if kind is None:
        raise error_at(rule, start, f"{rule[start]!r} has no meaning here.")
    if written.startswith("`"):
        return names.token(rule, start, written)
    if kind == "number":
        return Token("number", float(written), start, written)
    if kind == "quoted":
        inner = written[1:-1].replace("''", "'") if written[0] == "'" else written[1:-1]
        return Token("quoted", inner, start, written)
    if reserved:
        return Token("sign", _SIGNS.get(written, written.lower()), start, written)
    return Token("word", written, start, written)


def tokenize(rule: str, columns: Sequence[str]) -> list[Token]:
    """The tokens of a rule about these columns, and then one that marks the end."""
    if len(rule) > MAX_RULE_LENGTH:
        raise ValueError(
            f"A rule has {len(rule):,} characters; the limit is {MAX_RULE_LENGTH:,}. List the "
            "allowed rows as candidates instead."
        )
    names = _Names(columns)
    tokens = []
    start = len(rule) - len(rule.lstrip())
    while start < len(rule):
        tokens.append(_next_token(rule, start, names))
        gap = _SPACE.match(rule, start + len(tokens[-1].text))
        start = gap.end() if gap else len(rule)
    return [*tokens, Token("end", None, len(rule), "the end")]
