"""A terminal's escape codes, as ECMA-48 defines them."""

import re

_CONTROL_SEQUENCE = r"\[[0-?]*+[ -/]*+[@-~]"  # colour, cursor movement
_STRING = r"[\]PX^_][^\x07\x1b\n]*+(?:\x07|\x1b\\)"  # a title, a link
_SHORT = r"[ -/]++[0-~]|[0-OQ-WYZ\\`-~]"  # a font, saving the cursor

# Matches whole codes only, so an ESC that is left over marks one that was cut off. `.encode()` gives it for bytes.
ESCAPE_CODE = rf"\x1b(?:{_CONTROL_SEQUENCE}|{_STRING}|{_SHORT})"


def without_escape_codes(text: str) -> str:
    """The text without its whole escape codes."""
    return re.sub(ESCAPE_CODE, "", text) if "\x1b" in text else text
