"""Read a tmpfs mount as docker spells it: `/tmp:rw,size=256m`."""

import os
import re
from typing import NamedTuple

from loopguard.errors import UsageError

EXAMPLE = "/tmp:rw,size=256m"
SIZE = r"([0-9]{1,18})(?:([kmgt])(?:i?b)?|(%))?"
# What bubblewrap does anyway, and what only tunes timestamps or the writing to a disk.
IMPLIED = {"defaults", "nosuid", "nodev", "exec", "async", "sync", "dirsync"}
IMPLIED |= {"atime", "noatime", "relatime", "diratime", "nodiratime"}


class Tmpfs(NamedTuple):
    """One scratch mount."""

    path: str
    size: int | None = None
    mode: str = "1777"
    read_only: bool = False
    noexec: bool = False


def parse_tmpfs(text: str) -> Tmpfs:
    """Parse one mount, refusing an option that the sandbox cannot honour."""
    path, _, options = (part.strip() for part in text.partition(":"))
    path = os.path.expanduser(path)
    if not os.path.isabs(path) or "\0" in path or os.path.realpath(path) == "/":
        raise UsageError(f"tmpfs {text!r} needs an absolute path other than /. Write it like {EXAMPLE}")
    mount = Tmpfs(os.path.realpath(path))
    for option in filter(None, map(str.strip, options.lower().split(","))):
        name, _, value = option.partition("=")
        if name == "size":
            mount = mount._replace(size=_size(value, text))
        elif name == "mode" and re.fullmatch("0?[0-7]{3,4}", value):
            mount = mount._replace(mode=value)
        elif option in ("ro", "rw"):
            mount = mount._replace(read_only=option == "ro")
        elif option == "noexec":
            mount = mount._replace(noexec=True)
        elif option not in IMPLIED and option not in (f"uid={os.getuid()}", f"gid={os.getgid()}"):
            raise UsageError(f"tmpfs {text!r}: the option {option!r} is not supported. Use rw, ro, size= or mode=")
    return mount


def _size(value: str, text: str) -> int:
    match = re.fullmatch(SIZE, value)
    if not match or not int(match[1]):
        raise UsageError(f"tmpfs {text!r}: {value!r} is not a size. Write a whole number above zero, like {EXAMPLE}")
    if match[3]:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * int(match[1]) // 100
    return int(match[1]) << (10 * ("kmgt".index(match[2]) + 1) if match[2] else 0)
