"""The agents' hook: `python -I -S hook_client.py EXCHANGE HEADER SECONDS`.

It runs before every tool call, so it imports next to nothing. Any fault is a non-zero exit, which refuses the call.
"""

import _socket
import posix
import sys

SOCKET = "hook.sock"


def request(exchange: str, header: str, payload: bytes, seconds: float | None = None) -> tuple[bool, bytes]:
    """Ask the supervisor; whether to go on, and its text. No whole answer is an OSError."""
    peer = _socket.socket(_socket.AF_UNIX)
    try:
        peer.settimeout(seconds)
        here = posix.getcwd()
        posix.chdir(exchange)  # a socket's path may be only about 100 bytes long
        try:
            peer.connect(SOCKET)
        finally:
            posix.chdir(here)
        peer.sendall(b"%b %d\n%b" % (header.encode(), len(payload), payload))
        answer = b""
        while data := peer.recv(1 << 16):
            answer += data
    finally:
        peer.close()
    if not answer.endswith(b"\0"):
        raise ConnectionResetError("loopguard gave no answer")
    return answer.startswith(b"0"), answer[1:-1]


def as_lines(**fields: list[str]) -> str:
    """A launch in ASCII, as a line `NAME VALUE` for each value. To import `json` would double the launcher's time."""
    lines = (f"{name} {value}" for name, values in fields.items() for value in values)
    return "\n".join(line.encode("unicode_escape").decode() for line in lines)


def from_lines(lines: bytes) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    for line in lines.split(b"\n"):
        name, _, value = line.decode("unicode_escape", "replace").partition(" ")
        fields.setdefault(name, []).append(value)
    return fields


if __name__ == "__main__":
    posix.chdir("/")  # the agent may have deleted its folder
    try:
        passed, text = request(sys.argv[1], sys.argv[2], sys.stdin.buffer.read(), float(sys.argv[3]))
    except OSError as error:
        sys.exit(str(error))
    posix.write(1 if passed else 2, text)
    posix._exit(0 if passed else 3)  # skips the interpreter's clean-up; 3 tells a refusal from a crash
