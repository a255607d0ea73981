"""A storage's URL may hold a password, and a mistyped one may hold it anywhere."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote

HIDDEN = "***"
# These start the name of a local file: a drive, or SQLite's URL.
_LOCAL = re.compile(r"(sqlite(\+\w+)?:///)?(file:)?([A-Za-z]:(?=[\\/]))?")
_KEYWORD = re.compile(r"(?i)(pass|pwd|secret|token)\w*\s*=")
_DIALECT = re.compile(r"(?i)(postgres|mysql|mariadb|mssql|oracle|sqlite|cockroach)[\w+]*(?=[:/])")


def may_hold_password(source: str | os.PathLike[str]) -> bool:
    """Whether a text may be the URL of a server, or an attempt at one."""
    text = os.fspath(source)
    rest = _LOCAL.sub("", text, count=1)
    return (":" in rest or bool(_KEYWORD.search(rest))) and not os.path.exists(text)


def shown(source: str | os.PathLike[str]) -> str:
    """What a message may call a source. Of a URL that is its kind of database, and no more."""
    text = os.fspath(source)
    if not may_hold_password(text):
        return text
    dialect = _DIALECT.match(text)
    return f"{dialect[0]}://{HIDDEN}" if dialect else HIDDEN


def scrubbed(message: str, source: str | os.PathLike[str]) -> str:
    """Another library's message about a source, without any word that may be its password."""
    text = os.fspath(source)
    if not may_hold_password(text):
        return message
    dialect = _DIALECT.match(text)
    rest = text[dialect.end() if dialect else 0 :]
    words = sorted(set(re.findall(r"\w+", f"{rest} {unquote(rest)}")), key=len, reverse=True)
    return re.sub(rf"\b({'|'.join(words)})\b", HIDDEN, message) if words else message
