"""What the user has said of how to read some tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

# Stands for the column of budgets that a table implies.
AUTO = "auto"


class Answers(NamedTuple):
    """The options of `read_tasks` that settle a doubt, and the columns that the history `ignored`.

    A prior keeps them, so that a new task's tables are not asked about again.
    """

    encoding: str | None = None
    decimal: str | None = None
    budget: str | None = AUTO
    merge_spellings: bool | None = None
    ignored: Sequence[str] = ()
