"""Remarks for the user: notes that a summary shows, and warnings.

Python's warning filters belong to the whole process, so the package never catches its own warnings.
Inner layers call `warn`. Within `collected`, that only adds a record to this thread's list.
"""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import wraps
from typing import Literal, NamedTuple, ParamSpec, Self, TypeVar, get_args

import torch

from botorch_metakel.errors import MetaKeLWarning

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

Topic = Literal["carried", "given", "encoding"]


class Note(str):
    """A remark's text, with what it is about. Code asks for the topic, and never reads the text."""

    topic: Topic

    def __new__(cls, text: str, topic: Topic) -> Self:
        if topic not in get_args(Topic):
            raise ValueError(f"a note cannot be about {topic!r}")
        note = super().__new__(cls, text)
        note.topic = topic
        return note

    def __getnewargs__(self) -> tuple[str, Topic]:  # type: ignore[override]
        return str(self), self.topic


def topic_of(note: str) -> Topic | None:
    return note.topic if isinstance(note, Note) else None


def about(notes: Iterable[str], topic: Topic) -> list[str]:
    return [note for note in notes if topic_of(note) == topic]


def replaced(notes: Iterable[str], new: Note) -> list[str]:
    """The notes, with a new one in place of any on its topic."""
    return [*(note for note in notes if topic_of(note) != new.topic), new]


class Remark(NamedTuple):
    """A warning that has not been given yet."""

    text: str
    category: type[MetaKeLWarning]


_COLLECTED: ContextVar[list[Remark] | None] = ContextVar("remarks", default=None)


def warn(text: str, category: type[MetaKeLWarning] = MetaKeLWarning) -> None:
    """Add a remark to those being collected, or else warn at the line that called the package."""
    if (remarks := _COLLECTED.get()) is not None:
        remarks.append(Remark(text, category))
        return
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
        frame = frame.f_back
        level += 1
    warnings.warn(text, category, stacklevel=level)


@contextmanager
def collected() -> Iterator[list[Remark]]:
    """Gather this thread's remarks in place of warning of them."""
    remarks: list[Remark] = []
    outside = _COLLECTED.set(remarks)
    try:
        yield remarks
    finally:
        _COLLECTED.reset(outside)


def entry_point(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a public function warn of each remark once, and run under torch's own defaults.

    Searches need gradients, and tables are read on the CPU, whatever the caller has set.
    """

    @wraps(function)
    def entered(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        # A device's context slows every operation, so it is entered only if it changes something.
        on_cpu = nullcontext() if torch.empty(0).is_cpu else torch.device("cpu")
        try:
            with collected() as remarks, torch.inference_mode(False), on_cpu:
                return function(*args, **kwargs)
        finally:
            for remark in dict.fromkeys(remarks):
                warn(*remark)

    return entered
