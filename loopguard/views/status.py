"""Where a run stands, live or ended, and the list of all jobs."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from loopguard.core import stops
from loopguard.core.state import RunState
from loopguard.core.words import duration, plural, quantity
from loopguard.views import card, phrases
from loopguard.views.card import Headline
from loopguard.views.live import Now, activity, gauges, live_view
from loopguard.views.text import Rows, Screen, command_line, printable, table

_AFTER_A_CRASH = "`loopguard resume` goes on where it stopped. `loopguard stop` ends anything that it left running."
_WHILE_AT_WORK = "`loopguard logs -f` follows its output; `loopguard stop` ends it after this cycle."
_WHILE_SUSPENDED = "`fg` or `bg` in its terminal lets it and its agent go on. `loopguard stop --now` ends it."


class SeenRun(NamedTuple):
    """A run that has started, as another process finds it."""

    state: RunState
    phase: str  # store.latest.phase
    at: float
    is_suspended: bool = False

    @property
    def is_live(self) -> bool:
        return self.phase in ("running", "waiting")

    @property
    def now(self) -> Now:
        """The run's times. While it works, its clock has gone on since its last record."""
        unrecorded = max(self.at - self.state.at, 0) if self.phase == "running" and not self.is_suspended else 0
        return Now(self.at, self.state.clock + unrecorded)


def headline(seen: SeenRun) -> Headline:
    state, ended = seen.state, seen.state.ended
    if ended:
        if ended.reason == "human" and not state.questions.unanswered:
            ended = ended._replace(advice="The question has had its reply. `loopguard resume` goes on.")
        return card.ending(ended, state)
    needed = None
    if state.needs_reply:
        needed = stops.for_person(state.questions.open[0], once=False) if state.questions.open else stops.blocked(state)
    why = needed.message if needed else ""
    if not seen.is_live:
        why = "; ".join(filter(None, ["loopguard was killed, or the machine went down", why]))
        advice = needed.advice if needed else _AFTER_A_CRASH
        return Headline("crashed", "red", why, advice, phrases.best_checkpoint(state))
    if seen.is_suspended:
        return Headline("suspended", "yellow", why, _WHILE_SUSPENDED)
    if needed:
        return Headline("waiting for a person", "yellow", why, needed.advice.removesuffix(" Then `loopguard resume`."))
    return Headline(f"{seen.phase}, cycle {state.cycles}" if state.cycle else seen.phase, "cyan", "", _WHILE_AT_WORK)


def identity(seen: SeenRun) -> Rows:
    state, started = seen.state, seen.state.started
    assert started is not None
    times = f"started {time.strftime('%Y-%m-%d %H:%M', time.localtime(state.first_at))}"
    if not seen.is_live:
        times += f", {'ended' if state.ended else 'last seen'} {_ago(seen)}"
    return [
        ("job", [_job(seen)]),
        ("run", [printable(f"{started.run}, {times}")]),
        ("loop", [command_line(started.command)]),
    ]


def status(seen: SeenRun, screen: Screen | None) -> list[str]:
    """The lines of `loopguard status`. A run at work also gets its caps, as the live view on a screen."""
    head = headline(seen)
    rows = [*identity(seen), *card.all_rows(head, seen.state, seen.now.clock)]
    is_at_work = seen.is_live and not seen.is_suspended
    if is_at_work and screen:
        rows = [row for row in rows if row[0] not in ("measure", "plan")]  # the view has them
        return [*card.laid_out(head, rows, screen), *live_view(seen.state, seen.now, screen)]
    if is_at_work:
        *facts, next_step = rows
        caps = [(gauge.label, [gauge.text]) for gauge in gauges(seen.state, seen.now)]
        rows = [*facts, *caps, ("now", [printable(activity(seen.state, seen.now))]), next_step]
    return card.laid_out(head, rows, screen)


def overview(seen_runs: Sequence[SeenRun], screen: Screen | None) -> list[str]:
    """Every run on a line, or on three where the screen is narrow."""
    if not seen_runs:
        return ["No job has run yet. Start with `loopguard init`."]
    colours = [headline(seen).colour for seen in seen_runs]
    rows = [("state", "cycles", "best", "cost", "when", "run", "job")]
    rows += [(_state(seen), *_figures(seen), _run_id(seen, screen), _job(seen)) for seen in seen_runs]
    aligned = table(rows)
    if screen is None:
        return aligned
    if max(map(len, aligned)) + 2 <= screen.columns:
        return [
            screen.paint(row[0], style) + line.removeprefix(row[0])
            for row, line, style in zip(rows, aligned, ["dim", *colours], strict=True)
        ]
    lines = []
    for seen, colour, (title, _, best, cost, when, run, job) in zip(seen_runs, colours, rows[1:], strict=True):
        figures = [plural(seen.state.cycles, "cycle"), best and f"best {best}", cost, when, f"run {run}"]
        details = [*screen.wrap(title, 2, colour), *screen.wrap(" · ".join(filter(None, figures)), 2)]
        lines += [*screen.wrap(job, style="bold"), *(f"  {line}" for line in details)]
    return lines


def _state(seen: SeenRun) -> str:
    if seen.is_suspended:
        return "suspended"
    if seen.state.questions.current:
        return "needs a person"
    return seen.state.ended.reason if seen.state.ended else seen.phase


def _figures(seen: SeenRun) -> tuple[str, str, str, str]:
    state = seen.state
    best, usd = state.progress.best, state.usd.total
    cost = "" if usd is None else phrases.marked_notional(phrases.short_money(usd, state), state)
    when = "now" if seen.is_live else _ago(seen)
    return f"{state.cycles:,}", "" if best is None else quantity(best, state.progress.unit), cost, when


def _ago(seen: SeenRun) -> str:
    return f"{duration(round(max(seen.at - seen.state.at, 1)))} ago"


def _run_id(seen: SeenRun, screen: Screen | None) -> str:
    """What `--run` takes. A screen has room only for its end, which is enough."""
    run = printable(seen.state.run_id)
    return run.rpartition("-")[2] if screen else run


def _job(seen: SeenRun) -> str:
    started = seen.state.started
    assert started is not None
    return phrases.job_name(started.folder, started.name)
