"""Puts a question to a person, and waits for the reply while the run's clock stands still."""

from loopguard.core.events import Asked, Replied
from loopguard.settings import Settings
from loopguard.supervisor.notify import Notifier
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.wakeups import Wakeups
from loopguard.suspension import running_time
from loopguard.terminal.console import Console
from loopguard.terminal.question import TerminalQuestion
from loopguard.views.summary import summary

_RETRY_WRITE = 0.02  # seconds; a full terminal does not say when it has room again


class Asker:
    """Asks one question at a time. The reply may be typed here, or come from `loopguard approve` elsewhere."""

    def __init__(
        self, settings: Settings, recorder: Recorder, notifier: Notifier, wakeups: Wakeups, console: Console
    ) -> None:
        self._wait = settings.gate.wait
        self._recorder = recorder
        self._notifier = notifier
        self._wakeups = wakeups
        self._console = console
        self._terminal: TerminalQuestion | None = None
        self._deadline = 0.0

    @property
    def is_asking(self) -> bool:
        """Whether a question is being put."""
        return self._terminal is not None

    @property
    def has_given_up(self) -> bool:
        """Whether no reply can be expected any more."""
        wakeups = self._wakeups
        return running_time() >= self._deadline or bool(wakeups.interruptions or wakeups.stop_after_cycle)

    @property
    def next_poll(self) -> float:
        """The seconds until `poll` is due."""
        if self._terminal and not self._terminal.is_shown:
            return _RETRY_WRITE
        return self._deadline - running_time()

    def readers(self) -> list[int]:
        """The descriptors on which a reply may come."""
        return [self._terminal.fileno()] if self._terminal else []

    def begin(self, asked: Asked) -> bool:
        """Put the run's open question, and say whether anybody is there to reply."""
        self._terminal = TerminalQuestion.open(self._recorder.state.mask.over(asked), self._wait)
        if self._terminal is None:
            return False
        self._deadline = running_time() + (self._wait or float("inf"))
        self._wakeups.replies.clear()
        self._console.withhold()
        self._recorder.clock.hold()
        self._recorder.sync()
        self._notifier.send(summary(self._recorder.state, "waiting"))
        return True

    def poll(self) -> Replied | None:
        """The reply, once there is one."""
        asked = self._recorder.state.questions.current
        assert asked is not None and self._terminal is not None
        for order in self._wakeups.replies:
            if order.get("question") == [asked.text, asked.command]:
                return Replied(order["reply"], order["text"])
        try:
            return self._terminal.poll()
        except EOFError:
            self._deadline = 0
            return None

    def end(self) -> None:
        """Stop asking, and let the clock run. A question with no reply stays open in the journal."""
        if self._terminal:
            self._terminal.close()
            self._terminal = None
            self._recorder.clock.release()
            self._console.resume()

    def ask_and_wait(self, asked: Asked) -> Replied | None:
        """Put a question between cycles. None if no reply came."""
        if not self.begin(asked):
            return None
        while not (replied := self.poll()) and not self.has_given_up:
            self._wakeups.sleep(self.next_poll, self.readers())
        self.end()
        self._wakeups.raise_if_interrupted()
        return replied
