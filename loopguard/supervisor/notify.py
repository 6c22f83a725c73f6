"""Tells the user's command or apprise URL of an end or a question. It can fail, but never the run with it."""

import json
import os
import re
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from loopguard.core.events import Json
from loopguard.core.words import duration, last_line

TIME_LIMIT = 30.0
_URL = r"[A-Za-z][A-Za-z0-9+.-]*://\S"
_URL_VARIABLE = "LOOPGUARD_NOTIFY_URL"  # a URL holds a secret, which a command line would show to every user


class Notifier:
    """Sends in the background, so that a question on the terminal need not wait for it."""

    def __init__(self, target: str | None, folder: Path) -> None:
        self._target = target
        self._is_url = target is not None and re.match(_URL, target) is not None
        self._folder = folder
        self._threads: list[threading.Thread] = []
        self._faults: list[str] = []

    def doubt(self) -> str | None:
        """Why no notification could be sent, where that is known beforehand."""
        if self._is_url:
            from importlib.util import find_spec

            if find_spec("apprise") is None:
                return "notify is a URL, which needs apprise, so nothing will be sent. Install the extra `notify`"
        return None

    def send(self, summary: Json) -> None:
        """Begin to send a run's summary."""
        if self._target:
            thread = threading.Thread(target=self._deliver, args=(self._target, summary), daemon=True)
            thread.start()
            self._threads.append(thread)

    def finish(self) -> list[str]:
        """Wait for what is being sent, and return what went wrong."""
        for thread in self._threads:
            thread.join()
        return [f"notify failed: {fault}" for fault in self._faults]

    def _deliver(self, target: str, summary: Json) -> None:
        import subprocess
        import tempfile

        by_apprise = [sys.executable, "-P", "-m", "loopguard.supervisor.notify_url"]
        try:
            with (
                tempfile.TemporaryFile() as output,
                subprocess.Popen(
                    by_apprise if self._is_url else ["/bin/sh", "-c", target],
                    env={**os.environ, _URL_VARIABLE: target} if self._is_url else None,
                    cwd=self._folder if self._folder.is_dir() else "/",
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                ) as process,
            ):
                try:
                    process.communicate(json.dumps(summary).encode() + b"\n", TIME_LIMIT)
                except subprocess.TimeoutExpired:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    self._faults.append(f"it took more than {duration(TIME_LIMIT)}, and was ended")
                    return
                if process.returncode:
                    output.seek(max(output.tell() - 1000, 0))
                    said = last_line(output.read(1000).decode(errors="replace"))
                    self._faults.append(f"it exited with {process.returncode}" + (f" ({said})" if said else ""))
        except OSError as error:
            self._faults.append(str(error))
