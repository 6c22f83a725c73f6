"""Runs a shell command of the user's once, outside a cycle, and counts what it asks of a model under the caps."""

import os
from pathlib import Path

from loopguard.contain import Exit
from loopguard.core import events, stops
from loopguard.core.guards import Cut, unenforceable
from loopguard.supervisor.commands import Watcher, keeper_fault
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.sources import Sources
from loopguard.supervisor.wakeups import Interrupted


def raise_if_cut(cut: Cut | None, what: str) -> None:
    """End the run: a command that was cut short shows nothing, and the next would be cut as well."""
    if cut:
        cut = cut._replace(detail=f"in {what}, {cut.detail}")
        raise Interrupted(stops.unenforceable(cut.detail) if cut.cause == "error" else stops.spent(cut))


def run_metered(
    context: RunContext,
    sources: Sources | None,
    script: str,
    env: dict[str, str],
    watcher: Watcher,
    stdin: str | Path = os.devnull,
) -> tuple[Exit, Cut | None]:
    """How it ended, and the cut if a request did not fit or could not be metered. Without `sources` it is only run.

    It is the user's own command, so nothing of it is gated.
    """
    if sources is None:
        outcome, cut = context.commands.run_shell(script, env, watcher, stdin), None
    else:
        meter = _Meter(watcher, context, sources)
        with sources.running_aside(script, context.commands) as variables:
            outcome = context.commands.run_shell(script, variables | env, meter, stdin)
            cut = meter.finish()
    if outcome.cause == "keeper_died":
        raise keeper_fault(outcome)
    return outcome, cut


class _Meter(Watcher):
    """Serves the relay, beside the command's own watcher."""

    def __init__(self, watcher: Watcher, context: RunContext, sources: Sources) -> None:
        self.merges_streams = watcher.merges_streams
        self._watcher = watcher
        self._context = context
        self._sources = sources
        self._relay = sources.relay
        self._cut: Cut | None = None

    def take(self, stream: int, data: bytes) -> None:
        self._watcher.take(stream, data)

    def readers(self) -> list[int]:
        return self._relay.readers()

    def poll(self) -> float:
        """Count its requests, and admit the next ones."""
        was_cut = self._cut is not None
        self._record(self._relay.events([]))
        self._cut = self._cut or self._sources.admit_requests()
        if self._cut and not was_cut:
            self._context.commands.keeper.end(0)
        return min(self._relay.next_poll, self._sources.look_for_bypasses(), self._watcher.poll())

    def finish(self) -> Cut | None:
        self._sources.look_for_bypasses(is_last=True)
        is_in_a_cycle = self._sources.is_beside_the_command  # whose own requests must go on
        self._record(self._relay.events([]) if is_in_a_cycle else self._relay.finish([], succeeded=True))
        self._sources.admit_requests()  # tells the other jobs that nothing is in flight
        return self._cut

    def _record(self, arrived: list[events.AgentEvent]) -> None:
        for event in arrived:
            if not isinstance(event, events.Action):
                self._context.record(event)
            if isinstance(event, events.Blind) and (why := unenforceable(self._context.state)):
                self._cut = self._cut or Cut("error", why)
