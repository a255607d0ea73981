"""Where the command's messages and files go."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from botorch_metakel.passwords import shown

# An earlier output of each kind has one of these in its first or last bytes.
_MARKS = {
    "prior": [b'"botorch_metakel.prior"'],
    "report": [b"<title>Backtest of ", b"<title>Lessons on ", b"<title>Status of "],
    "plot": [b"botorch_metakel"],
    "space": [],
}
_SEARCHED_BYTES = 4096


def say(message: object) -> None:
    print(message, file=sys.stderr, flush=True)


def check_output(
    path: str | None, kind: str, inputs: Sequence[str | None], overwrite: bool = False
) -> None:
    """Fail before the work, and never write over an input, or over another kind of file."""
    if path is None:
        return
    target = Path(path).resolve()
    if not target.parent.is_dir() or target.is_dir():
        raise ValueError(
            f"Cannot write {shown(path)}: it is a folder, or its folder does not exist."
        )
    named = [Path(name) for name in inputs if name]
    inside = [
        file for name in named for file in name.glob("*") if file.suffix not in (".json", ".html")
    ]
    if target in {file.resolve() for file in [*named, *inside]}:
        raise ValueError(f"{path} is one of the inputs. Choose another name for the output.")
    if overwrite or not target.is_file() or not target.stat().st_size:
        return
    with target.open("rb") as stream:
        ends = stream.read(_SEARCHED_BYTES)
        stream.seek(max(target.stat().st_size - _SEARCHED_BYTES, 0))
        ends += stream.read()
    if not any(mark in ends for mark in _MARKS[kind]):
        contents = "another space, or an edited one" if kind == "space" else f"no {kind} of ours"
        raise ValueError(
            f"{path} exists and holds {contents}. Choose another name, or replace it with --force."
        )
