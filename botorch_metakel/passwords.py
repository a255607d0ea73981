"""A storage's URL may hold a password, and a mistyped one may hold it anywhere."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote

HIDDEN = "***"
_SQLITE_FILE = re.compile(r"sqlite(\+\w+)?:///")
_DRIVE = re.compile(r"^[A-Za-z]:(?=[\\/])")
_KEYWORD = re.compile(r"(?i)(pass|pwd|secret|token)\w*\s*=")
_DIALECT = re.compile(r"(?i)(postgres|mysql|mariadb|mssql|oracle|sqlite|cockroach)[\w+]*(?=[:/])")


def is_sqlite_url(text: str) -> bool:
    return bool(_SQLITE_FILE.match(text))


def may_hold_password(source: str | os.PathLike[str]) -> bool:
    """Whether a text may be the URL of a server, or an attempt at one."""
    text = os.fspath(source)
    is_url = not is_sqlite_url(text) and (":" in _DRIVE.sub("", text) or "@" in text)
    return (is_url or bool(_KEYWORD.search(text))) and not os.path.exists(text)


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
