"""Turn a stream of bytes into blocks of whole, plain lines, in bounded memory."""

from loopguard.core.escapes import without_escape_codes

BLOCK = 64 * 1024
LINE_END = 2048  # of a line longer than a block, this much of each end is kept


class Lines:
    """Gathers bytes and hands back text that ends at the end of a line."""

    def __init__(self) -> None:
        self._held = bytearray()
        self._is_mid_long_line = False

    def feed(self, data: bytes) -> str:
        """Take at most a block of bytes. The text is empty until a block has gathered."""
        self._append(data)
        held = self._held
        if len(held) < BLOCK:
            return ""
        end = held.rfind(b"\n") + 1
        if len(held) - end >= BLOCK:  # a carriage return at the very end may be the first half of a CRLF
            end = max(end, held.rfind(b"\r", 0, -1) + 1)
        whole = held[:end]
        del held[:end]
        return _plain(whole)

    def finish(self) -> str:
        """The rest, with a line end added if it had none."""
        text = _plain(self._held)
        self._held.clear()
        return text if text.endswith("\n") or not text else text + "\n"

    def _append(self, data: bytes) -> None:
        """Only the line that is still open can grow too long. It is cut the same wherever the reads end."""
        held = self._held
        start = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
        stop = len(held) + len(data.partition(b"\n")[0].partition(b"\r")[0])
        held += data
        if self._is_mid_long_line or stop - start >= BLOCK:
            self._is_mid_long_line = stop == len(held)
            held[start + LINE_END : stop - LINE_END] = " … ".encode()


def _plain(data: bytearray) -> str:
    text = data.decode(errors="replace").replace("\ufeff", "")  # each program of a check may begin with a BOM
    if "\x1b" in text:
        text = without_escape_codes(text).replace("\x1b", "")  # what is left began a code that was cut off
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text
