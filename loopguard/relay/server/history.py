"""What the relay remembers between requests. Each part is bounded."""

import time
from collections import OrderedDict

from loopguard.relay.dialects.base import Call
from loopguard.relay.server.sizes import Sizes

_OPEN_CALLS = 1_000


class History:
    """What one request leaves for later ones."""

    def __init__(self) -> None:
        self.sizes = Sizes()
        self.open_calls: OrderedDict[str, list[tuple[Call, float]]] = (
            OrderedDict()
        )  # let through, and with no result yet
        self.longest_replies: dict[str, int] = {}  # what the models that refused a limit cannot reach

    def note_out_of_reach(self, model: str, tokens: int) -> None:
        """Remember that a model cannot write a reply of this length."""
        self.longest_replies[model] = min(tokens, self.longest_replies.get(model, tokens))

    def open(self, call: Call) -> None:
        """Expect a call's result."""
        alike = self.open_calls.setdefault(call.key, [])
        alike[:] = [*alike[-8:], (call, time.monotonic())]
        if len(self.open_calls) > _OPEN_CALLS:
            self.open_calls.popitem(last=False)

    def close(self, key: str) -> tuple[Call, float] | None:
        """The call that a result answers, and when it was let through. None for a result that a retry repeats."""
        alike = self.open_calls.get(key)
        if not alike:
            return None
        if len(alike) == 1:
            del self.open_calls[key]
        return alike.pop()
