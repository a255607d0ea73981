"""Progress bars, on standard error."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

# Seconds of work after which progress appears by default.
_PATIENCE = 5.0


def bar(items: Iterable[Any] | None, label: str, shown: bool | None = None, **options: Any) -> tqdm:
    """A bar that appears at once if `shown`, never if that is False, and otherwise in long work."""
    delay = _PATIENCE if shown is None else 0.0
    return tqdm(items, label, disable=shown is False, delay=delay, leave=False, **options)
