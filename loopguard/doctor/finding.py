"""The outcome of one trial."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """A `gap` is something that runs do without; a `fault` stops them. The text of either ends with the cure."""

    topic: str
    level: Literal["ok", "gap", "fault"]
    text: str
