"""Terminals to run loopguard in: a bare pty, which shows the bytes, and tmux, which shows the screen."""

import os
import re
import select
import shlex
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import suppress
from pathlib import Path

from tests.support.waiting import wait_for

CODES = re.compile(r"\x1b(?:\[[0-?]*[@-~]|\(B|[78D])|\x0f")
_LOGIN = "import os, sys; os.login_tty(os.dup(0)); os.execvp(sys.argv[1], sys.argv[1:])"


class Pty:
    """A command in the foreground of a terminal of its own. `popen` starts it, and ends it with the test."""

    def __init__(self, popen, argv, columns=80, env=None):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.master, (24, columns))
        self.modes = termios.tcgetattr(self.slave)
        self.data = b""
        self._seen = 0
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        login = [sys.executable, "-S", "-c", _LOGIN]
        env = {"TERM": "xterm-256color"} | (env or {})
        self.child = popen([*login, *argv], env=env, start_new_session=False, **streams)

    @property
    def text(self):
        return CODES.sub("", self.data.decode(errors="replace")).replace("\r", "")

    def expect(self, words, timeout=90):
        """Wait for words that come after those last waited for."""
        deadline = time.monotonic() + timeout
        while (found := self.text.find(words, self._seen)) < 0:
            assert time.monotonic() < deadline, f"no {words!r} in:\n{self.text[-3000:]}"
            is_over = self.child.poll() is not None
            assert self._read() or not is_over, f"it exited {self.child.returncode} with no {words!r}:\n{self.text}"
        self._seen = found + len(words)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def finish(self):
        """The exit code, once all is read and the terminal's modes are found as they were."""
        wait_for(lambda: not self._read() and self.child.poll() is not None, 150)
        while self._read():
            pass
        assert termios.tcgetattr(self.slave) == self.modes
        assert "Traceback" not in self.text and "a fault of loopguard's" not in self.text, self.text
        return self.child.returncode

    def close(self):
        os.close(self.master)
        os.close(self.slave)

    def _read(self):
        if not select.select([self.master], [], [], 0.05)[0]:
            return False
        self.data += os.read(self.master, 1 << 16)
        return True


class Tmux:
    """A shell in a tmux server of its own."""

    def __init__(self, folder, env, columns=80, rows=24):
        self._home = tempfile.TemporaryDirectory()  # a socket's path must be short
        self._env = env
        shell = ["env", "PS1=$ ", "bash", "--norc", "--noprofile"]
        self._call("new-session", "-d", "-x", columns, "-y", rows, "-c", folder, *shell)
        self.until(lambda screen: screen.startswith("$"))

    def enter(self, line):
        self._call("send-keys", "-l", "--", (line if isinstance(line, str) else shlex.join(line)) + "\r")

    def press(self, key):
        self._call("send-keys", key)

    def resize(self, columns, rows):
        self._call("resize-window", "-x", columns, "-y", rows)

    def screen(self, *flags):
        """What is to be seen. `-e` keeps the colours, `-S-` adds the history, `-J` joins wrapped lines."""
        return self._call("capture-pane", "-p", *flags).rstrip()

    def until(self, condition, *flags):
        """The screen, once it holds the words or meets the condition."""
        holds = condition if callable(condition) else lambda screen: condition in screen
        try:
            return wait_for(lambda: holds(screen := self.screen(*flags)) and screen, 60)
        except AssertionError:
            raise AssertionError(f"no {condition!r} on this screen:\n{self.screen()}") from None

    def ask(self, what):
        return self._call("display-message", "-p", what).strip()

    def close(self):
        with suppress(subprocess.CalledProcessError):
            self._call("kill-server")
        self._home.cleanup()

    def _call(self, *args):
        argv = ["tmux", "-u", "-f", os.devnull, "-S", Path(self._home.name, "socket"), *map(str, args)]
        return subprocess.run(argv, env=self._env, check=True, capture_output=True, text=True, timeout=60).stdout
