"""What an import yields, whatever the file's format."""

from typing import Any, NamedTuple


class Unused(NamedTuple):
    """A line that could not be used. `key` is the setting that it was meant for, if that much is clear."""

    line: int
    text: str
    why: str
    key: str | None = None


class Imported(NamedTuple):
    """Checked values by key, and what was left over."""

    values: dict[str, Any]
    unused: list[Unused]
