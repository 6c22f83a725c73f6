"""The relay's process, and its end of the link to the supervisor. Nothing else imports this package, or aiohttp."""

import asyncio
import os
import traceback
from itertools import count
from typing import Any, cast

from loopguard.core.events import Notice
from loopguard.relay import messages
from loopguard.relay.messages import Abandoned, RelaySetup


class Link(asyncio.Protocol):
    """Sends messages, and hands each answer to the request that waits for it."""

    def __init__(self) -> None:
        self.setup = RelaySetup({}, {}, (), None, {}, must_meter=True)
        self.is_set_up = asyncio.Event()
        self.request_numbers = count(1)
        self.fetching: dict[int, asyncio.Task[None]] = {}  # by request
        self._received = bytearray()
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        """End the process at once: no request may go on without its supervisor."""
        os._exit(0)

    def data_received(self, data: bytes) -> None:
        self._received += data
        for message in messages.take_whole(self._received):
            if isinstance(message, RelaySetup):
                self.setup = message
                self.is_set_up.set()
            elif isinstance(message, Abandoned):
                if task := self.fetching.get(message.request):
                    task.cancel()
            elif (answer := self._waiting.get(message.request)) and not answer.done():
                answer.set_result(message)

    def send(self, message: messages.ToSupervisor) -> None:
        self._transport.write(messages.encode(message))

    def tell_of_fault(self, error: Exception) -> None:
        """Say that a request failed through the relay's own fault. The error's text may hold a prompt."""
        where = traceback.extract_tb(error.__traceback__)[-1]
        fault = f"{type(error).__name__} at line {where.lineno} of {os.path.basename(where.filename)}"
        self.send(Notice(f"warning: the relay failed on a request ({fault}). Please report it", urgent=True))

    async def ask(self, question: messages.Question) -> Any:
        """The supervisor's answer. If it ends the cycle instead, this waits until the program is dead."""
        answer = self._waiting[question.request] = asyncio.get_running_loop().create_future()
        try:
            self.send(question)
            return await answer
        finally:
            del self._waiting[question.request]
