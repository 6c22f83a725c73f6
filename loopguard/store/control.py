"""The named pipe through which another terminal steers a live run."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import get_args

from loopguard.core.events import DecisionsDropped, Json, Parked, Replied, Told, Unparked

# What a person says that a live run only has to record. A reply is one only if its question was deferred.
Said = Told | DecisionsDropped | Replied | Parked | Unparked


def as_order(said: Said) -> Json:
    return {"record": type(said).__name__, "fields": said._asdict()}


def said_in(order: Json) -> Said | None:
    kinds = {kind.__name__: kind for kind in get_args(Said)}
    return kinds[order["record"]](**order["fields"]) if order.get("record") in kinds else None


def send(path: Path, order: Json) -> bool:
    """Hand an order to the run, and say whether one was listening."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        os.set_blocking(descriptor, True)
        with open(descriptor, "w") as pipe:
            pipe.write(json.dumps(order) + "\n")
    except OSError:
        return False
    return True


class Listener:
    """The run's end of the pipe."""

    def __init__(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        os.mkfifo(path, 0o600)
        self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # as a writer too, so that it never reads EOF
        self._partial = b""

    def fileno(self) -> int:
        """For `select`: it is readable when `receive` has something."""
        return self._descriptor

    def receive(self) -> list[Json]:
        """The orders that have arrived whole."""
        with suppress(BlockingIOError):
            self._partial += os.read(self._descriptor, 1 << 16)
        *lines, self._partial = self._partial.split(b"\n")
        orders = []
        for line in lines:
            with suppress(ValueError):
                orders.append(json.loads(line))
        return [order for order in orders if isinstance(order, dict)]

    def close(self) -> None:
        os.close(self._descriptor)
