"""Puts a question to a person, and waits for the reply while the run's clock stands still."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from loopguard.core.events import Posted, Replied
from loopguard.core.progress.evidence import ABOUT_FINISHED_WORK
from loopguard.core.questions import is_fitting
from loopguard.supervisor.context import RunContext
from loopguard.suspension import running_time
from loopguard.terminal.question import TerminalLost, TerminalQuestion, waiting_lines
from loopguard.views import notifications
from loopguard.views.card import summary
from loopguard.views.notifications import receipt

if TYPE_CHECKING:
    from loopguard.supervisor.person.ntfy import NtfyQuestion

_RETRY_WRITE = 0.02  # seconds; a full terminal does not say when it has room again
_WAIT_WHEN_FINISHED = 300.0  # seconds. No cycle is kept from running, so the run may as well end


class Asker:
    """Asks the run's open question. The reply may be typed here, or come from `loopguard approve` or `ask_via`.

    A question that outlasts its cycle is taken up again by the next `begin`, with the time that it has left.
    """

    def __init__(self, context: RunContext) -> None:
        self.is_asking = False
        self._context = context
        self._task = context.task
        self._recorder = context.recorder
        self._state = context.state
        self._questions = context.state.questions
        self._notifier = context.notifier
        self._wakeups = context.wakeups
        self._console = context.console
        self._terminal: TerminalQuestion | None = None
        self._ntfy: NtfyQuestion | None = None
        self._announced: int | None = None  # the number of the question that was last put
        self._deadline = 0.0

    @property
    def has_given_up(self) -> bool:
        """Whether no reply can be expected any more."""
        wakeups = self._wakeups
        return self._is_moot or self._seconds_left() <= 0 or bool(wakeups.interruptions or wakeups.stop_after_cycle)

    @property
    def _is_moot(self) -> bool:
        """Whether the question was closed while it was being asked, as by `loopguard skip`."""
        return self.is_asking and self._announced != self._questions.serial

    @property
    def next_poll(self) -> float:
        """The seconds until `poll` is due."""
        if self._terminal and not self._terminal.is_shown:
            return _RETRY_WRITE
        return self._seconds_left()

    def readers(self) -> list[int]:
        """The descriptors on which a reply may come."""
        return [self._terminal.fileno()] if self._terminal else []

    def begin(self) -> bool:
        """Put the open question, and say whether a reply may come."""
        asked, is_new = self._state.mask.over(self._questions.current), self._announced != self._questions.serial
        assert asked is not None
        if is_new:
            self._deadline = running_time() + (self._wait or float("inf"))
        if self.has_given_up:
            return False
        self._terminal = TerminalQuestion.open(asked, self._wait)
        if self._terminal:
            self._console.withhold()
        elif not self._task.waits_without_terminal:
            return False
        elif is_new:
            self._console.say(waiting_lines(asked, self._wait, self._task.name))
        self.is_asking = True
        self._recorder.clock.hold()
        if is_new:
            self._announce()
        return True

    def poll(self) -> Replied | None:
        asked = self._questions.current
        if asked is None or self._is_moot:
            return None
        replied = self._reply_by_command() or self._reply_by_ntfy() or self._reply_on_terminal()
        return replied if replied and is_fitting(replied, asked) else None

    def record(self, replied: Replied) -> None:
        self._recorder.record(replied)
        self._recorder.sync()
        if self._ntfy:
            self._notifier.publish(receipt(self._state, replied))
        self.close()

    def end(self) -> None:
        """Stop asking, and let the clock run. A question with no reply stays open in the journal."""
        if self.is_asking:
            self.is_asking = False
            self._leave_the_terminal()
            self._recorder.clock.release()

    def close(self) -> None:
        """Stop listening on `ask_via`."""
        if self._ntfy:
            self._ntfy.close()
            self._ntfy = None

    def ask_and_wait(self, can_go_on: Callable[[], bool]) -> Replied | None:
        """Put the open question between cycles. None if no reply came, or if the run `can_go_on` without one."""
        if not self.begin():
            return None
        while not (replied := self.poll()) and not self.has_given_up and not can_go_on():
            self._wakeups.wait(self.next_poll, self.readers())
        self.end()
        self._wakeups.raise_if_interrupted()
        return replied

    @property
    def _wait(self) -> float | None:
        wait, asked = self._context.settings.gate.wait, self._questions.current
        if asked and asked.cause in ABOUT_FINISHED_WORK:
            return min(wait or _WAIT_WHEN_FINISHED, _WAIT_WHEN_FINISHED)
        return wait

    def _seconds_left(self) -> float:
        return min(self._deadline - running_time(), self._context.time_to_expiry())

    def _announce(self) -> None:
        self.close()
        self._announced = self._questions.serial
        self._recorder.sync()
        self._notifier.send(summary(self._state, "waiting"))
        if self._task.topic is None:
            return
        from loopguard.supervisor.person.ntfy import NtfyClient, NtfyQuestion, new_token, token_digest

        token, asked = new_token(), self._questions.current
        assert asked is not None
        self._recorder.record(Posted(token_digest(token)))
        self._recorder.sync()  # before it is sent, so that a resumed run can recognise the reply
        client = NtfyClient(self._task.topic)
        messages = notifications.question(self._state, token, self._wait, client.arrives_whole)
        self._ntfy = NtfyQuestion(client, asked, messages, self._questions.token_digests, self._wakeups.wake)

    def _reply_by_command(self) -> Replied | None:
        while self._wakeups.replies:
            order = self._wakeups.replies.pop(0)
            if order.get("question") == self._questions.serial:
                return Replied(order["reply"], order["text"])
        return None

    def _reply_by_ntfy(self) -> Replied | None:
        if self._ntfy is None:
            return None
        while self._ntfy.faults:
            self._context.warn(f"{self._ntfy.faults.popleft()}. loopguard keeps trying", urgent=True)
        return self._ntfy.replied

    def _reply_on_terminal(self) -> Replied | None:
        try:
            return self._terminal.poll() if self._terminal else None
        except EOFError:
            self._deadline = 0
        except TerminalLost:
            self._leave_the_terminal()
            if not self._task.waits_without_terminal:
                self._deadline = 0
        return None

    def _leave_the_terminal(self) -> None:
        if self._terminal:
            self._terminal.close()
            self._terminal = None
            self._console.resume()
