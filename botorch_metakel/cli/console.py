"""Where the command's messages and files go."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path


def say(message: object) -> None:
    print(message, file=sys.stderr, flush=True)


def check_output(path: str | None, inputs: Sequence[str | None]) -> None:
    """Fail before the work, and never write over what is being read."""
    if path is None:
        return
    if not Path(path).resolve().parent.is_dir() or Path(path).is_dir():
        raise ValueError(f"Cannot write {path}: it is a folder, or its folder does not exist.")
    read = [file for name in inputs if name for file in [Path(name), *Path(name).glob("*")]]
    tables = [
        file
        for file in read
        if file.suffix.lower() not in (".json", ".html") or str(file) in inputs
    ]
    if Path(path).resolve() in {file.resolve() for file in tables}:
        raise ValueError(f"{path} is one of the inputs. Choose another name for the output.")
