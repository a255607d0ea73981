"""Progress bars, on standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

# Seconds of work after which progress appears by default.
_PATIENCE = 5.0


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook, and not a log."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def bar(items: Iterable[Any] | None, label: str, shown: bool | None = None, **options: Any) -> tqdm:
    """A bar that appears at once if `shown`, and by default in long work that someone watches."""
    delay = _PATIENCE if shown is None else 0.0
    is_shown = is_watched() if shown is None else shown
    return tqdm(items, label, disable=not is_shown, delay=delay, leave=False, **options)
