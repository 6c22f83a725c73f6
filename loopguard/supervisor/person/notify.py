"""Tells the user's command or apprise URL, and `ask_via`, of an end or a question. Its failure fails no run."""

import json
import os
import re
import select
import sys
import threading
import time
from importlib.util import find_spec
from pathlib import Path

from loopguard.contain.helpers import Helpers, Program
from loopguard.core.events import Json
from loopguard.core.words import last_line
from loopguard.settings.topic import Topic
from loopguard.supervisor.wakeups import Wakeups
from loopguard.views.notifications import Notification

TIME_LIMIT = 30.0
_POLL = 0.1
_PAUSES_BEFORE_PUBLISHING = (0.0, 1.0, 4.0)
_URL = r"[A-Za-z][A-Za-z0-9+.-]*://\S"
_URL_VARIABLE = "LOOPGUARD_NOTIFY_URL"  # a URL holds a secret, which a command line would show to every user


class Notifier:
    """Sends in the background, so that a question on the terminal need not wait for it."""

    def __init__(self, target: str | None, folder: Path, topic: Topic | None = None) -> None:
        self.topic = topic
        self._target = target
        self._is_url = target is not None and re.match(_URL, target) is not None
        self._folder = folder
        self._threads: list[threading.Thread] = []
        self._publishers: list[threading.Thread] = []
        self._faults: list[str] = []
        self._why_given_up: str | None = None

    def doubt(self) -> str | None:
        """Why no notification could be sent, where that is known beforehand."""
        if self._is_url and find_spec("apprise") is None:
            return "notify is a URL, which needs apprise, so nothing will be sent. Install the extra `notify`"
        return None

    def send(self, summary: Json) -> None:
        if self._target:
            thread = threading.Thread(target=self._deliver, args=(self._target, summary), daemon=True)
            thread.start()
            self._threads.append(thread)

    def publish(self, notification: Notification) -> None:
        """Begin to send a notification to `ask_via`, after those that are on their way."""
        thread = threading.Thread(target=self._publish, args=(notification, self._publishers[-1:]), daemon=True)
        thread.start()
        self._publishers.append(thread)

    def finish(self, wakeups: Wakeups) -> list[str]:
        """Wait for what is being sent, and return what went wrong. A new signal ends the sending."""
        earlier = len(wakeups.interruptions)
        for thread in self._threads:
            while thread.is_alive():
                thread.join(_POLL)
                if len(wakeups.interruptions) > earlier:
                    self._why_given_up = wakeups.interruptions[-1].message
        deadline = time.monotonic() + TIME_LIMIT
        while any(thread.is_alive() for thread in self._publishers):
            if time.monotonic() >= deadline or len(wakeups.interruptions) > earlier:
                self._faults.append("the end was not announced on `ask_via`: the server has not answered")
                break
            self._publishers[-1].join(_POLL)
        return list(self._faults)

    def _publish(self, notification: Notification, earlier: list[threading.Thread]) -> None:
        from loopguard.supervisor.person.ntfy import NtfyClient, NtfyError

        assert self.topic is not None
        for thread in earlier:
            thread.join()
        client = NtfyClient(self.topic)
        left, daily = client.messages_left() or (1, 0)
        if left <= daily * notification.spares:
            why = f"the server takes only {left} more of today's {daily} messages, which are kept for what needs you"
            self._faults.append(f"a notification to `ask_via` was not sent: {why}")
            return
        for pause in _PAUSES_BEFORE_PUBLISHING:
            time.sleep(pause)
            try:
                client.publish(notification)
                return
            except NtfyError as error:
                fault = str(error)
        self._faults.append(f"a notification to `ask_via` was not sent: {fault}")

    def _deliver(self, target: str, summary: Json) -> None:
        by_apprise = [sys.executable, "-P", "-m", "loopguard.supervisor.person.notify_url"]
        with Helpers(wait=self._wait_for) as helpers:  # outside the job, so that it may pass on a person's reply
            sent = helpers.run(
                by_apprise if self._is_url else ["/bin/sh", "-c", target],
                env={**os.environ, _URL_VARIABLE: target} if self._is_url else None,
                cwd=str(self._folder) if self._folder.is_dir() else "/",
                stdin=json.dumps(summary).encode() + b"\n",
                timeout=TIME_LIMIT,
                is_users=True,
            )
        if sent.fault:
            self._faults.append(f"notify failed: it {sent.fault}")
        elif sent.code:
            said = last_line(sent.stderr.decode(errors="replace"))
            self._faults.append(f"notify failed: it exited with {sent.code}" + (f" ({said})" if said else ""))

    def _wait_for(self, program: Program) -> None:
        while program.pump.outcome is None:
            if self._why_given_up:
                program.end(self._why_given_up)
            program.pump.carry(select.select(program.pump.readers(), [], [], _POLL)[0])
