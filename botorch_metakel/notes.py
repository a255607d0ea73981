"""Remarks for the user that the package must be able to find again."""

from collections.abc import Iterable
from typing import Literal, Self, get_args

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
