"""The process's end of its link to the supervisor."""

import asyncio
import os
from itertools import count
from typing import Any, cast

from loopguard.relay.messages import Setup, ToSupervisor, Wanted, Withheld, encode, take_whole


class Link(asyncio.Protocol):
    """Sends messages, and hands each answer to the request that waits for it."""

    def __init__(self) -> None:
        self.setup = Setup({}, {})
        self.is_set_up = asyncio.Event()
        self.request_numbers = count(1)
        self._received = bytearray()
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Keep the way to the supervisor."""
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        """End the process at once: no request may go on without its supervisor."""
        os._exit(0)

    def data_received(self, data: bytes) -> None:
        """Take in the supervisor's messages."""
        self._received += data
        for message in take_whole(self._received):
            if isinstance(message, Setup):
                self.setup = message
                self.is_set_up.set()
            elif (answer := self._waiting.get(message.request)) and not answer.done():
                answer.set_result(message)

    def send(self, message: ToSupervisor) -> None:
        """Tell the supervisor something."""
        self._transport.write(encode(message))

    async def ask(self, question: Wanted | Withheld) -> Any:
        """The supervisor's answer. If it ends the cycle instead, this waits until the program is dead."""
        answer = self._waiting[question.request] = asyncio.get_running_loop().create_future()
        try:
            self.send(question)
            return await answer
        finally:
            del self._waiting[question.request]
