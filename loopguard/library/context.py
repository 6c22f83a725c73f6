"""A conversation that stays within a model's context."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from loopguard.core.words import as_text, clip
from loopguard.library.guards import BudgetExceeded, require_whole

Message = dict[str, str]

_BACKLOG_MESSAGES = 500  # kept whole for a summary that has not come
_BACKLOG_WINDOWS = 8  # the same, in multiples of `max_chars`
_FOLDED_LINES = 40
_FOLDED_LINE_LENGTH = 160
_SUMMARY_HEADING = "Summary of the conversation so far:\n"
_SUMMARY_REQUEST = (
    "Summarize the conversation below for the agent that will carry on with it, in at most {size} characters. "
    "Keep decisions, facts learnt, what was tried and failed, and what is left to do. Answer with the summary alone."
)


@contextmanager
def surviving_a_failed_summary() -> Iterator[None]:
    """Log the error of a model that is asked for a summary. A spent budget still ends the work."""
    try:
        yield
    except BudgetExceeded:
        raise
    except Exception:
        logging.getLogger("loopguard").warning("the summary failed", exc_info=True)


class ContextManager:
    """Keeps the system message, the objective, a summary, and as many recent messages as fit beside them.

    The objective is `objective`, or else the first user message. Neither it nor the system message is ever cut.
    """

    def __init__(
        self,
        max_messages: int = 12,
        *,
        max_chars: int = 48_000,
        system: str | None = None,
        objective: str | None = None,
    ) -> None:
        require_whole(1, max_messages=max_messages)
        require_whole(400, max_chars=max_chars)
        self.max_messages = max_messages
        self.max_chars = max_chars
        self.system = system
        self.objective = objective
        self.messages: deque[Message] = deque()  # all that no summary covers yet, oldest first
        self._model_summary = ""
        self._folded: deque[str] = deque(maxlen=_FOLDED_LINES)  # a line for each later message that was folded by rule

    @property
    def summary(self) -> str:
        """What stands for the messages that are gone."""
        size = self._summary_size
        lines = "\n".join(self._folded)[-(size // 2 if self._model_summary else size) :]
        return f"{clip(self._model_summary, size - len(lines) - 1)}\n{lines}".strip() if self._model_summary else lines

    def add(self, role: str, content: object) -> None:
        """Append a message. One longer than a quarter of `max_chars` loses its middle."""
        text = as_text(content)
        if role == "system" and self.system is None:
            self.system = text
        elif role == "system" and self._fits_system_message(f"{self.system}\n\n{text}"):
            self.system = f"{self.system}\n\n{text}"
        elif role == "user" and self.objective is None:
            self.objective = text
        else:
            self.messages.append({"role": role, "content": clip(text, self.max_chars // 4)})
        most_messages = max(_BACKLOG_MESSAGES, 2 * self.max_messages)
        while len(self.messages) > most_messages or _chars_in(self.messages) > _BACKLOG_WINDOWS * self.max_chars:
            self._fold_oldest()

    def should_summarize(self) -> bool:
        """Whether some messages no longer fit the window, and no summary covers them."""
        return self._count_fitting() < len(self.messages)

    def summarize(self, llm: Callable[[str], str] | None = None) -> bool:
        """Fold the older messages into the summary: by `llm`, or without one into a line each.

        Returns False, having changed nothing, if `llm` raised or gave no text.
        """
        if llm is None:
            while self.should_summarize():
                self._fold_oldest()
            return True
        if not (older := self._older()):
            return True
        with surviving_a_failed_summary():
            written = llm(self.summary_prompt())
            if not isinstance(written, str) or not written.strip():
                raise ValueError(f"it was {written!r:.40}, not text")
            self._model_summary = clip(written.strip(), self._summary_size)
            self._folded.clear()
            for _ in older:
                self.messages.popleft()
            return True
        return False

    def summary_prompt(self) -> str:
        """What `summarize` would ask. With an async model, await its answer, then `summarize(lambda _: answer)`."""
        parts = [_SUMMARY_REQUEST.format(size=self._summary_size)]
        if self.objective:
            parts.append(f"The objective, which stays in view and need not be repeated:\n{self.objective}")
        if self._model_summary or self._folded:
            parts.append("\n".join([_SUMMARY_HEADING + self._model_summary, *self._folded]))
        return "\n\n".join([*parts, *(f"{message['role']}: {message['content']}" for message in self._older())])

    def build_messages(self) -> list[Message]:
        """The messages to send, as a new list."""
        recent = [dict(self.messages[index]) for index in range(-self._count_fitting(), 0)]
        return self._pinned() + recent

    @property
    def _summary_size(self) -> int:
        return self.max_chars // 6

    def _fits_system_message(self, system: str) -> bool:
        """Whether a further system message is still part of the instructions."""
        return not self.messages and self.objective is None and len(system) <= self.max_chars // 2

    def _pinned(self) -> list[Message]:
        summary = self.summary
        parts = (("system", self.system), ("user", self.objective), ("user", summary and _SUMMARY_HEADING + summary))
        return [{"role": role, "content": content} for role, content in parts if content]

    def _count_fitting(self) -> int:
        """How many of the latest messages fit. The very latest always does: the model must see what to answer."""
        pinned = self._pinned()
        room = self.max_chars - _chars_in(pinned)
        count = 0
        for message in reversed(self.messages):
            room -= len(message["content"])
            if count and (room < 0 or len(pinned) + count >= self.max_messages):
                break
            count += 1
        return count

    def _older(self) -> list[Message]:
        """What a summary takes in. Half of the window is freed, so that the next summary is some way off."""
        return list(self.messages)[: -max(1, self._count_fitting() // 2)]

    def _fold_oldest(self) -> None:
        message = self.messages.popleft()
        self._folded.append(f"{message['role']}: {' '.join(clip(message['content'], _FOLDED_LINE_LENGTH).split())}")


def _chars_in(messages: Iterable[Message]) -> int:
    return sum(len(message["content"]) for message in messages)
