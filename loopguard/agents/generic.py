"""Any program as an agent: the lines that it appends to `LOOPGUARD_EVENTS`."""

import json

from loopguard.agents.adapter import Reader
from loopguard.agents.ledger import TOKEN_KINDS
from loopguard.agents.rows import amount, count, text
from loopguard.core.events import Action, AgentEvent, Json, Undercounted, Usage


def kind_of(row: Json) -> str:
    """A line's `type`. People type these lines, and `"Usage"` must not spend unseen."""
    return text(row.get("type")).strip().lower()


class EventsReader(Reader):
    """Reads `usage` and `action` lines. A field that is no number, or is negative, adds nothing."""

    _complained = False

    def read(self, row: Json) -> list[AgentEvent]:
        """The request or the action that `row` reports."""
        if (kind := kind_of(row)) == "usage":
            return self._usage(row)
        if kind == "action":
            output = row.get("output")
            if not isinstance(output, str):
                output = "" if output is None else json.dumps(output, sort_keys=True)
            return [Action(text(row.get("tool")) or "tool", row.get("args"), output, bool(row.get("error")))]
        return []

    def _usage(self, row: Json) -> list[AgentEvent]:
        fresh, written, read, stored = (count(row.get(kind)) for kind in TOKEN_KINDS)
        usage = Usage(amount(row.get("usd")), fresh, written, read, stored, text(row.get("model"))[:200] or None)
        events = self.ledger.charge(None, usage)
        bad = [key for key in ("usd", *TOKEN_KINDS) if row.get(key) is not None and amount(row[key]) is None]
        if bad and not self._complained:
            self._complained = True
            events.append(Undercounted(f'"{bad[0]}" in a usage line was not a number of zero or more'))
        return events
