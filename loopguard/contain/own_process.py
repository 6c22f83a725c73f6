"""Keeps a secret that loopguard was started with from the commands that it runs, which are the same user's."""

import os
from collections.abc import Iterable
from contextlib import suppress

from loopguard.contain.keeper.system import LINUX, read

_PR_SET_DUMPABLE = 4
_ARGUMENTS_AND_ENVIRONMENT = slice(45, 49)  # their starts and ends, among the fields after the name in `stat`


def hide(secrets: Iterable[str]) -> None:
    """Blank the secrets in what `ps` and /proc show of this process, and close its memory to debuggers."""
    texts = [os.fsencode(secret) for secret in secrets if secret]
    if not (texts and LINUX):
        return
    import ctypes

    with suppress(ValueError):  # no /proc, and so nothing that shows them
        fields = read("/proc/self/stat").rpartition(b")")[2].split()
        arguments, arguments_end, environment, environment_end = map(int, fields[_ARGUMENTS_AND_ENVIRONMENT])
        for start, end in ((arguments, arguments_end), (environment, environment_end)):
            block = ctypes.string_at(start, end - start) if start else b""
            for text in texts:
                block = block.replace(text, b"*" * len(text))
            ctypes.memmove(start, block, len(block))
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
