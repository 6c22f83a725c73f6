"""Turn a stream of bytes into blocks of whole, plain lines, in bounded memory."""

import re

BLOCK = 64 * 1024
LINE_END = 2048  # of a line longer than a block, this much of each end is kept
_ESCAPES = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])?"


class Lines:
    """Gathers bytes and hands back text that ends at the end of a line."""

    def __init__(self) -> None:
        self._held = bytearray()

    def feed(self, data: bytes) -> str:
        """Take at most a block of bytes. The text is empty until a block has gathered."""
        held = self._held
        held += data
        if len(held) < BLOCK:
            return ""
        end = held.rfind(b"\n") + 1
        if len(held) - end >= BLOCK:  # a carriage return at the very end may be the first half of a CRLF
            end = max(end, held.rfind(b"\r", 0, -1) + 1)
        whole = held[:end]
        del held[:end]
        if len(held) >= BLOCK:
            held[LINE_END:-LINE_END] = " … ".encode()
        return _plain(whole)

    def finish(self) -> str:
        """The rest, with a line end added if it had none."""
        text = _plain(self._held)
        self._held.clear()
        return text if text.endswith("\n") or not text else text + "\n"


def _plain(data: bytearray) -> str:
    text = data.decode("utf-8-sig", errors="replace")
    if "\x1b" in text:
        text = re.sub(_ESCAPES, "", text)
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text
