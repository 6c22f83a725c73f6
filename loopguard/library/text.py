"""Values as text of a bounded size."""

import json


def as_text(value: object) -> str:
    """Text as it is, and anything else as JSON or, where it has none, as Python shows it."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    try:
        return json.dumps(value, ensure_ascii=False, default=repr)
    except (TypeError, ValueError):
        return repr(value)


def clip(text: str, size: int) -> str:
    """At most `size` characters. The middle goes, since the ends say what was asked and how it came out."""
    if len(text) <= size:
        return text
    mark = " […cut…] "
    half = (size - len(mark)) // 2
    return text[:half] + mark + text[-half:]
