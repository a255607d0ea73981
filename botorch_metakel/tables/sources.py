"""Whatever the user points at, as one table."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from botorch_metakel.notes import Note
from botorch_metakel.progress import bar
from botorch_metakel.space.parameter import listing
from botorch_metakel.tables import delimited, files, frames, layout
from botorch_metakel.tables.layout import Known
from botorch_metakel.tables.renaming import rename_columns
from botorch_metakel.tables.table import Answers, Block, Table
from botorch_metakel.trials.tasks import LeftOut

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]
Sources: TypeAlias = Source | Sequence[Source] | Mapping[str, Source]


@dataclass
class Opener:
    """Opens sources.

    Attributes:
        known: What helps to find their headers and their experiments.
        needed: A sheet, or a file in a folder, is passed over if it has none of these columns.
        encoding: Of text files, if the user named it.
        decimal: The decimal mark, if the user named it.
        answers: What the user said of the history. Files that speak for themselves overrule it.
        rename: By a column's old name, its new one.
    """

    known: Known
    needed: Sequence[str] = ()
    encoding: str | None = None
    decimal: str | None = None
    answers: Answers = field(default_factory=Answers)
    rename: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}.")
        self.notes: list[str] = []
        self.hidden: list[str] = []
        self.renamed: set[str] = set()

    def table(self, sources: Sources, called: str) -> Table:
        """All the sources' blocks, one below the other."""
        parts = sources.values() if isinstance(sources, Mapping) else []
        if any(isinstance(part, np.ndarray) for part in parts):  # as in scikit-learn's cv_results_
            sources = pd.DataFrame(sources)
        if isinstance(sources, pd.DataFrame):
            return self._joined([self._frame(sources, called, "0")])
        listed = [sources] if isinstance(sources, str | os.PathLike) else sources
        blocks: list[Block] = []
        places: set[str] = set()
        keyed = listed.items() if isinstance(listed, Mapping) else enumerate(listed)
        for key, source in keyed:
            if isinstance(source, pd.DataFrame | Mapping):
                opened = [self._frame(pd.DataFrame(source), f"table {key}", str(key))]
            elif isinstance(source, str | os.PathLike):
                opened = self._path(Path(source))
            else:
                raise TypeError(f"Expected a DataFrame or a path, got a {type(source).__name__}.")
            own = {block.where for block in opened}
            if twice := own & places:
                raise ValueError(f"{twice.pop()} is given twice. Leave one out.")
            places |= own
            for block in opened if len(own) == 1 else []:
                block.name = key if isinstance(key, str) else block.name
                block.is_named = isinstance(key, str) or not isinstance(source, str | os.PathLike)
            blocks += opened
        if not blocks:
            raise ValueError("There are no tables. Give at least one file or DataFrame.")
        names = Counter(name for name, _ in {(block.name, block.where) for block in blocks})
        for block in blocks:
            if names[block.name] > 1 and not block.where.endswith(files.RAY_TRIAL):
                block.name = block.where
        return self._joined(blocks)

    def _joined(self, blocks: list[Block]) -> Table:
        return replace(Table.of(blocks, self.decimal, self.notes), answers=self.answers)

    def one(self, source: Source, called: str) -> Table:
        """A single file or DataFrame. A workbook may have a sheet for each plate."""
        table = self.table(source, called)
        places = list(dict.fromkeys(block.where for block in table.blocks))
        if places[1:] and not (isinstance(source, str | os.PathLike) and Path(source).is_file()):
            raise ValueError(f"Expected one table, but there is {places[1]} too. Keep only one.")
        return table

    def _frame(self, frame: pd.DataFrame, where: str, name: str) -> Block:
        block = frames.from_frame(frame, where, name)
        self._unpack(block)
        return block

    def _unpack(self, block: Block) -> None:
        frames.unpack(block)
        self.renamed |= rename_columns(block, self.rename)

    def _path(self, path: Path) -> list[Block]:
        if path.name == files.RAY_TRIAL or any(path.glob(f"*/{files.RAY_TRIAL}")):
            return self._ray_trials(path)
        if not path.is_dir():
            parts = self._file(path)
            if not any(parts.values()) and self.hidden:
                raise ValueError(f"All rows of {path} are in hidden sheets. Show the right one.")
            if not any(parts.values()):
                raise ValueError(
                    f"{path} is empty. If a command wrote to it with '>' while it was also that "
                    "command's input, the shell has emptied it: restore it, and use --append."
                )
            return self._useful(parts, path)
        entries = [entry for entry in sorted(path.iterdir()) if entry.name[0] not in ".~"]
        # Plain .json files beside tables are mostly priors and spaces.
        suffixes = [suffix for suffix in files.SUFFIXES if suffix != ".json"]
        tables = [
            e for e in entries if files.unpacked_name(e).suffix.lower() in suffixes and e.is_file()
        ]
        if others := sorted({entry.name for entry in entries} - {table.name for table in tables}):
            self.notes.append(f"not tables, so not read: {listing(others)}")
        opened = [(file, self._file(file)) for file in bar(tables, "files")]
        fitting = {file for file, parts in opened if any(map(self._fits, parts.values()))}
        blocks = []
        for file, parts in opened:
            if file in fitting or not fitting:
                blocks += self._useful(parts, file)
            else:
                self.notes.append(f"not read, for want of the columns: {file}")
        if not blocks:
            raise ValueError(f"The folder {path} has no table: {', '.join(suffixes)}.")
        return blocks

    def _ray_trials(self, path: Path) -> list[Block]:
        """One trial's file, or all of an experiment's folder. The experiment is the task."""
        trial_files = sorted(path.glob(f"*/{files.RAY_TRIAL}")) if path.is_dir() else [path]
        blocks = [
            block
            for file in trial_files
            for sheet_blocks in self._file(file).values()
            for block in sheet_blocks
        ]
        return [replace(block, name=trial_files[0].resolve().parents[1].name) for block in blocks]

    def _fits(self, blocks: list[Block]) -> bool:
        """Whether a file or sheet has results, and is no mere summary of them."""
        keys = {layout.column_key(name) for block in blocks for name in block.cells}
        return self._has_settings(blocks) and not keys.isdisjoint(
            map(layout.column_key, self.needed)
        )

    def _has_settings(self, blocks: list[Block]) -> bool:
        """Whether some column may be a parameter."""
        keys = (layout.column_key(name) for block in blocks for name in block.cells)
        return any(key in self.known.parameters or not self.known.parameters for key in keys)

    def _useful(self, parts: dict[str, list[Block]], path: Path) -> list[Block]:
        """The blocks of the sheets that have the needed columns, or else of the first."""
        fitting = [where for where, blocks in parts.items() if self._fits(blocks)]
        kept = fitting or [where for where, blocks in parts.items() if blocks][:1]
        others = {where: blocks for where, blocks in parts.items() if where not in kept}
        if passed := [where for where, blocks in others.items() if self._has_settings(blocks)]:
            self.notes.append(f"not read, for want of the columns: {listing(passed)}")
        blocks = [block for where in kept for block in parts[where]]
        if len(kept) == 1:
            for block in blocks:
                block.name = files.unpacked_name(path).stem
        return blocks

    def _file(self, path: Path) -> dict[str, list[Block]]:
        """The blocks of each sheet, or of the whole file, by what errors call it."""
        files.check_file(path)
        suffix = path.suffix.lower()
        where = str(path)
        if suffix == ".parquet":
            return {where: [self._frame(files.parquet(path), where, path.stem)]}
        if suffix == ".xlsx":
            sheets = {}
            for name, grid in files.needing_openpyxl("workbooks", path).workbook(path).items():
                place = f"sheet {name!r} of {path}"
                if grid.is_hidden:
                    self.hidden.append(place)
                    continue
                sheets[place] = [replace(b, sheet=name) for b in self._grids([grid], place, name)]
                self._note_waiting(grid, sheets[place])
            return sheets
        text, encoding = files.decode(path, self.encoding, self.answers.encoding)
        if encoding == "cp1252" and not (self.encoding or self.answers.encoding):
            remedy = "if letters look wrong, give --encoding (encoding=)"
            guess = f"{path} was read as cp1252; {remedy}"
            self.notes.append(Note(guess, "encoding"))
        files.check_size(where, rows=text.count("\n"))
        if not text or text.isspace():
            return {where: []}
        suffix = files.unpacked_name(path).suffix.lower()
        if suffix in files.RECORDS or (not suffix and text[0] == "{"):
            return {where: [self._frame(files.records(text, path), where, path.stem)]}
        grids = delimited.grids(text, where, self.known.wanted, spaces=suffix == ".txt")
        return {where: self._grids(grids, where, path.stem)}

    def _note_waiting(self, grid: files.Grid, blocks: list[Block]) -> None:
        needed = set(map(layout.column_key, self.needed))
        for block in blocks:
            results = {
                j for j, name in enumerate(block.header) if layout.column_key(name) in needed
            }
            if rows := [row for row, j in grid.waiting if j in results and row in block.rows]:
                self.notes.append(
                    f"row {listing(rows)} of {block.where} counts as pending, since an input of "
                    "its formula is empty. If that input is zero, write 0"
                )

    def _grids(self, grids: list[files.Grid], where: str, name: str) -> list[Block]:
        blocks: list[Block] = []
        for grid in grids:
            found = layout.blocks(grid, self.known, where, name)
            if blocks and found:
                found[0].left_out.append(LeftOut(where, int(grid.rows[0]), layout.HEADER))
            blocks += found
        for block in blocks:
            self._unpack(block)
        return blocks
