"""`--detach`: the process that starts a run in the background, and the one that supervises it.

The first sends its `Invocation` over a socket, so that no argument shows in `ps` or passes through systemd. The second
writes to temporary files until the run has begun or was refused. The first then prints those, and exits.
"""

import json
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO

from loopguard.cli.starting import supervise
from loopguard.contain import logout
from loopguard.errors import UsageError
from loopguard.store.last_start import Start
from loopguard.supervisor.job import Invocation
from loopguard.supervisor.person.detaching import Detachment

_GREETING, _BEGUN = b"G", b"B"
_PROGRAM = "from loopguard.__main__ import main; from loopguard.cli.detached import background; main(background)"


def detach(invocation: Invocation) -> int:
    """Start the run in the background. Return 0 once it has begun, or the code of its refusal."""
    way_out = logout.way_out()
    for prefix in ([way_out] if way_out else []) + [[]]:
        with TemporaryFile() as stdout, TemporaryFile() as stderr:
            code = _start(prefix, invocation, stdout, stderr)
            if code is None and prefix:
                continue  # systemd made no scope, so nothing has run
            for file, stream in ((stderr, sys.stderr), (stdout, sys.stdout)):
                file.seek(0)
                shutil.copyfileobj(file, stream.buffer)
            if code is not None:
                return code
    raise UsageError("the background process did not start. Run it without --detach to see why")


def background(args: list[str]) -> int:
    """Be the background process. The one argument is the socket's descriptor."""
    peer = socket.socket(fileno=int(args[0]))
    peer.set_inheritable(False)
    peer.sendall(_GREETING)
    with peer.makefile("rb") as lines:
        start, *rest = json.loads(lines.readline())

    def release() -> None:
        with peer, suppress(OSError):  # the run goes on, also if nobody waits for it any more
            peer.sendall(_BEGUN)

    return supervise(Invocation(Start(*start), *rest), Detachment(release, logout.danger()))


def _start(prefix: list[str], invocation: Invocation, stdout: IO[bytes], stderr: IO[bytes]) -> int | None:
    """The code to exit with. None if the process never came up."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            theirs.set_inheritable(True)
            python = [sys.executable, "-P", "-X", f"utf8={sys.flags.utf8_mode}"]
            argv = [*prefix, *python, "-c", _PROGRAM, str(theirs.fileno())]
            # Other descriptors stay open too: `--prompt <(...)` is one.
            child = subprocess.Popen(argv, stdout=stdout, stderr=stderr, close_fds=False, start_new_session=True)
        try:
            if ours.recv(1) != _GREETING:
                child.wait()
                return None
            ours.sendall(json.dumps(invocation).encode() + b"\n")
            if ours.recv(1) == _BEGUN:
                return 0
        except ConnectionError:
            pass  # it has died, and its code says how
        except KeyboardInterrupt:
            child.send_signal(signal.SIGINT)
    code = child.wait()
    return code if code >= 0 else 128 - code
