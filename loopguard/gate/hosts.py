"""Which machine an address names."""

import re

_AUTHORITY = re.compile(r"(?:[\w+.:-]{1,40}://)?(?:[^/@?#\s]*@)?(\[[^\]]*\]|::1$|[^/:?#\s]*)")
_LOOPBACK = re.compile(
    r"(?:[\w-]+\.)*localhost(?:\.localdomain)?\.?|127(?:\.\d+){1,3}|0(?:\.0\.0\.0)?|\[?::1?\]?|host\.docker\.internal"
    r"|(?:[\w-]+\.)+test\.?"
)


def host_of(address: str) -> str:
    """The host in a URL, `user@host:path` or `host:port`; empty if there is none."""
    found = _AUTHORITY.match(address[:2000])
    return found[1].lower() if found else ""


def is_loopback(address: str) -> bool:
    """Whether the address is this machine, as one with no host (`:8000`) or under the reserved `.test` is."""
    host = host_of(address)
    return not host or bool(_LOOPBACK.fullmatch(host))
