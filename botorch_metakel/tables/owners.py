"""Which task each row belongs to."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from botorch_metakel.errors import Question
from botorch_metakel.space.parameter import cased_key, listing, text_key
from botorch_metakel.tables import cells, numbers
from botorch_metakel.tables.exports import is_bookkeeping
from botorch_metakel.tables.table import Table

_PLATE = re.compile(
    r"[ _.-]*(?<![a-z])(plate|batch|round|cycle|part)([ _#.-]*\d+|[ _-][a-z](?![a-z]))"
    r"([ _.-]+\d{4}-?\d\d-?\d\d)?",
    re.IGNORECASE,
)
# Two sources do not agree by chance in this many different results.
_TELLING_RESULTS = 6


class Owners(NamedTuple):
    """Each row's position among the tasks, or -1; their sorted names; and every spelling."""

    codes: np.ndarray
    names: list[str]
    spellings: list[str]


def owners_of(table: Table, task: str | None) -> Owners:
    """A source without the tasks' column, such as a finished campaign's, is a task of its name."""
    if ("task", task) not in table.parsed:
        codes = table.origin
        spelled = [block.name for block in table.blocks]
        if task is not None:
            column = table.require(task, "task")
            labelled = cells.labels(table, column)
            codes = labelled.codes.astype(int)
            spelled = [" ".join(str(name).split()) for name in labelled.categories]
            for index, block in enumerate(table.blocks):
                if index not in table.spellings[column]:
                    start, end = np.searchsorted(table.origin, [index, index + 1])
                    codes[start:end] = len(spelled)
                    spelled.append(block.name)
        key = cased_key if table.answers.merge_spellings is False else text_key
        names = {key(name): name for name in reversed(spelled)}
        places = {name: place for place, name in enumerate(sorted(names))}
        positions = np.array([*(places[key(name)] for name in spelled), -1])
        table.parsed["task", task] = Owners(positions[codes], [names[n] for n in places], spelled)
    return table.parsed["task", task]


def settle_tasks(table: Table, task: str | None, join_plates: bool | None) -> None:
    """Ask about sources that may be one campaign's plates, and names that differ only by case."""
    with_column = table.spellings[table.require(task, "task")] if task else {}
    campaigns = defaultdict(list)
    for index, block in enumerate(table.blocks):
        if index not in with_column and not block.is_named:
            campaigns[_PLATE.sub("", block.where).removeprefix("sheet '' of ")].append(block)
    for campaign, blocks in campaigns.items():
        plates = list(dict.fromkeys(block.name for block in blocks))
        if plates[1:] and join_plates is None:
            doubt = f"{listing(plates)} may be the plates of one task, or tasks of their own."
            table.questions.append(Question(doubt, "join_plates", True))
        for block in blocks if plates[1:] and join_plates else []:
            block.name = campaign
    spellings = defaultdict(dict)  # type: ignore[var-annotated]
    for name in owners_of(table, task).spellings:
        spellings[text_key(name)][cased_key(name)] = name
    for alike in spellings.values():
        if len(alike) > 1 and table.answers.merge_spellings is None:
            doubt = f"{listing(list(alike.values()))} may be one task, or several."
            table.questions.append(Question(doubt, "merge_spellings", True))


def without_copies(table: Table, objective: str) -> Table:
    """The table without any file or sheet whose settings and results another has too."""
    column = table.find(objective)
    if column is None or all(block.is_named for block in table.blocks) or not table.blocks[1:]:
        return table
    contents = {}
    for name in table.cells:
        if table.has(name).all() and not is_bookkeeping(name):
            parsed = numbers.parse(table, name)
            contents[name] = np.where(parsed.words, table.cells[name], parsed.values)
    results = numbers.parse(table, column).values
    has_result = ~np.isnan(results)
    # The original is the longest, or else has the shortest name.
    name_lengths = np.array([len(block.where) for block in table.blocks])[table.origin]
    order = np.lexsort([name_lengths, -np.bincount(table.origin, has_result)[table.origin]])
    rows = pd.DataFrame({**contents, column: results}).iloc[order]
    is_new = has_result & ~rows.duplicated().sort_index().to_numpy()
    copies = np.zeros(len(table), dtype=bool)
    for block, span in table.spans():
        if not (block.is_named or is_new[span].any()):
            copies[span] = len(np.unique(results[span])) >= _TELLING_RESULTS
    table.leave_out(copies, "it is a copy of rows in another source")
    return table.select(~copies)
