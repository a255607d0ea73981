"""The names that docs/api.md makes public, and their arguments."""

import inspect
import pkgutil
import re
from pathlib import Path

REFERENCE = Path(__file__).parents[1] / "docs" / "api.md"


def _table(text, heading):
    """The cells of each row of the table under a heading."""
    section = text.split(f"## {heading}\n")[1].split("\n## ")[0]
    return [line.split("|")[1:3] for line in section.splitlines() if line.startswith("| `")]


def _names(cell):
    return re.findall(r"`([\w.]+)(?:\([^`]*\))?`", cell)


def documented_paths():
    """Each name as `module:name`, and each method that a submodule lists as `module:Class.name`."""
    text = REFERENCE.read_text(encoding="utf-8")
    paths = [f"botorch_metakel:{_names(name)[0]}" for name, _ in _table(text, "`botorch_metakel`")]
    paths += [f"botorch_metakel.errors:{name}" for name in re.findall(r"`errors\.(\w+)`", text)]
    for module, cell in _table(text, "Submodules"):
        prefix = f"botorch_metakel.{_names(module)[0]}:"
        for part in cell.split(";"):
            owner, _, members = part.partition("`:")
            if members:
                owner = owner.strip(" `")
                paths += [prefix + owner, *(f"{prefix}{owner}.{name}" for name in _names(members))]
            else:
                paths += [prefix + name for name in _names(part)]
    return paths


def arguments(path):
    """The names that a callable takes by position and by keyword, and those that it requires."""
    found = pkgutil.resolve_name(path)
    try:
        parameters = inspect.signature(found).parameters.values()
    except (TypeError, ValueError):  # a property, or an exception
        parameters = []
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {
        "positional": [p.name for p in named if p.kind != p.KEYWORD_ONLY],
        "keywords": [p.name for p in named],
        "required": [p.name for p in named if p.default is p.empty],
    }
