"""What a run has spent, in dollars, tokens and the share of a subscription's windows, and what it may spend."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, get_args

from loopguard.core.events import AgentSeen, BillingKind, QuotaUsed, Refused, Usage
from loopguard.core.words import duration, percent

_LONGEST_SHORT_WINDOW = 86400
_WEEK = 7 * 86400

MAIN = ""  # the conversation that is no subagent's
RECENT_REQUESTS = 8
_ROUNDING = 1e-9  # ten requests of $0.10 must fit under $1

NOTIONAL = ("subscription", "unconfirmed")


class Quota:
    """The latest word on each window of each agent's account."""

    def __init__(self) -> None:
        self._windows: dict[tuple[str, float, str], QuotaUsed] = {}
        self.reporters: dict[str, int] = {}  # by agent, the command that reported. A fallback may have another account

    def note(self, window: QuotaUsed, command: int, at: float) -> None:
        """Take a report. A window that names no end lasts for its whole length."""
        self.reporters[window.agent] = command
        reset_at = window.reset_at or at + window.seconds
        self._windows[window.agent, window.seconds, window.scope] = window._replace(reset_at=reset_at)

    def windows(self, at: float) -> list[QuotaUsed]:
        """Those that have not been reset since their report, the shortest first."""
        return [window for _, window in sorted(self._windows.items()) if (window.reset_at or 0) > at]

    def refusal(self, launches: Iterable[AgentSeen], command: int, allowed: float, at: float) -> Refused | None:
        """A usage limit, if one of a command's launches has used the `allowed` share of a window."""
        agents = {seen.agent for seen in launches if self.reporters.get(seen.agent) == command}
        full = [window for window in self.windows(at) if window.agent in agents and window.share >= allowed - _ROUNDING]
        if not full:
            return None
        window = max(full, key=lambda window: window.seconds)
        text = f"{window.agent} has used {percent(window.share)} of its {name_of(window)} window"
        text += f", and `quota` is {percent(allowed)}"
        may_wait = window.seconds <= _LONGEST_SHORT_WINDOW
        return Refused("usage_limit", text, window.reset_at, may_wait=may_wait, by_quota=True)


def name_of(window: QuotaUsed) -> str:
    """`5h`, `weekly`, `weekly opus`."""
    length = "weekly" if window.seconds == _WEEK else duration(window.seconds)
    return f"{length} {window.scope}".strip()


class _Size(NamedTuple):
    amount: float
    is_foreseen: bool  # it is the next request's, with room to grow; otherwise it is what the last one took


class Consumption:
    """One quantity, dollars or tokens, over a run, and what its next requests may take."""

    def __init__(self) -> None:
        self.total: float | None = None  # None until something is reported: unknown is not zero
        self._sizes: dict[str, deque[_Size]] = {}  # of each open conversation's recent requests
        self._largest_opening = 0.0  # of a subagent
        self._is_from_last_cycle = False

    def add(self, amount: float) -> None:
        self.total = (self.total or 0) + amount

    def note_request(self, amount: float, foreseen: float | None = None, conversation: str = MAIN) -> None:
        """Size a conversation's next request: as `foreseen` from its tokens, or else like this one."""
        if conversation == MAIN and self._is_from_last_cycle:
            self._is_from_last_cycle = False
            if foreseen is not None:  # the tokens tell how large this cycle's conversation is
                self._sizes.pop(MAIN, None)
        if not (size := foreseen or amount):
            return
        if conversation != MAIN and conversation not in self._sizes:
            self._largest_opening = max(self._largest_opening, size)
        self._sizes.setdefault(conversation, deque(maxlen=RECENT_REQUESTS)).append(_Size(size, foreseen is not None))

    def end_conversation(self, conversation: str) -> None:
        self._sizes.pop(conversation, None)

    def begin_cycle(self) -> None:
        """The main conversation may be resumed, so it keeps its size until a request shows otherwise."""
        self._sizes = {name: sizes for name, sizes in self._sizes.items() if name == MAIN}
        self._is_from_last_cycle = True

    def reserve(self, conversations: Sequence[str] = (MAIN,), unseen: float = 0.0) -> float:
        """What the next request of each of these conversations may take, and at least that of any open one.

        One that has made no request yet is sized like the largest that is known, or as `unseen` if that is more.
        """
        if not conversations:
            return 0.0
        known = {name: _next_size(sizes) for name, sizes in self._sizes.items()}
        largest = max(known.values(), default=0.0)
        first = max(largest, self._largest_opening, unseen)
        return max(largest, sum(known.get(name, first) for name in conversations))


def _next_size(sizes: deque[_Size]) -> float:
    """What a conversation's next request may take: the largest of its recent ones, plus the growth to expect.

    The growth is the largest rise between two requests, and at most half of that size. A foreseen size has room
    to grow in it already, so there only a rise that the last two steps both show is added.
    """
    largest = max(size.amount for size in sizes)
    steps = [later.amount - earlier.amount for earlier, later in pairwise(sizes)] or [0.0]
    rise = min(steps[-2:]) if sizes[-1].is_foreseen else max(steps)
    return largest + min(max(rise, 0), largest / 2)


def would_pass(spent: float | None, reserve: float, cap: float | None) -> bool:
    """Whether spending the reserve would pass the cap. With no reserve: whether it is passed already."""
    return cap is not None and (spent or 0) + reserve > cap + _ROUNDING


class Spending(NamedTuple):
    """A row of the ledger that all jobs share. It is stored as a list, so add fields at the end, with a default."""

    at: float
    run: str
    usd: float
    total: float  # the run's, so that what is reported again after a crash counts once
    reserve: float  # for its next request
    notional: bool  # under a subscription
    folder: str = ""
    name: str = ""
    model: str | None = None
    tokens: int = 0
    estimated: bool = False
    unconfirmed: bool = False  # notional, unless the subscription was in overage
    is_move: bool = False  # one of two rows that change the billing of earlier dollars; the first is negative
    in_flight: float = 0.0  # the most that its relayed requests in flight can cost

    @property
    def billing(self) -> BillingKind:
        if not self.notional:
            return "api"
        return "unconfirmed" if self.unconfirmed else "subscription"


class Rebilled(NamedTuple):
    """Dollars that were counted before their billing was known."""

    was: BillingKind
    model: str | None
    usd: float


class Billing:
    """A run's dollars by billing. An agent may name its billing only after its first request, which is then moved."""

    def __init__(self) -> None:
        self.latest: BillingKind | None = None  # the next request is expected to be billed so
        self.launches: dict[str, AgentSeen] = {}  # of the latest cycle
        self._dollars: dict[BillingKind, float] = dict.fromkeys(get_args(BillingKind), 0.0)
        self._unsettled: dict[str, dict[tuple[BillingKind, str | None], float]] = {}  # by launch, then by model

    @property
    def notional(self) -> float:
        """The dollars that a subscription pays for, as far as is known."""
        return self._dollars["subscription"] + self._dollars["unconfirmed"]

    @property
    def real(self) -> float:
        """The dollars that are billed."""
        return self._dollars["api"] + self._dollars["overage"]

    @property
    def maybe_real(self) -> float:
        """The dollars that are billed, or may be. The default caps count these."""
        return self.real + self._dollars["unconfirmed"]

    @property
    def is_all_notional(self) -> bool:
        """Whether a subscription pays for the whole run."""
        return not self.real and (self.notional > 0 or self.latest in NOTIONAL)

    def kind_of(self, usage: Usage) -> BillingKind:
        """A request's billing. It is real money until something says otherwise."""
        return usage.billing or self._named_by(usage.launch) or "api"

    def add(self, usage: Usage) -> None:
        kind = self.kind_of(usage)
        is_unsettled = usage.usd and (usage.billing or self._named_by(usage.launch)) in (None, "unconfirmed")
        # An agent may name its billing just after its first request, so that one predicts nothing yet.
        may_yet_be_named = is_unsettled and usage.launch not in self._unsettled
        if (usage.usd is not None or usage.tokens) and not may_yet_be_named:
            self.latest = kind
        self._dollars[kind] += usage.usd or 0
        if usage.usd and is_unsettled:
            unsettled = self._unsettled.setdefault(usage.launch, {})
            unsettled[kind, usage.model] = unsettled.get((kind, usage.model), 0.0) + usage.usd

    def rebilled_by(self, seen: AgentSeen) -> list[Rebilled]:
        """What `note_launch` will move to the billing that a launch names."""
        unsettled = self._unsettled.get(seen.launch, {})
        return [Rebilled(was, model, usd) for (was, model), usd in unsettled.items() if seen.billing not in (None, was)]

    def note_launch(self, seen: AgentSeen) -> None:
        """Take a launch's word on its billing, and move its earlier dollars there. With no billing, a launch begins."""
        if seen.billing is not None:
            for was, _, usd in self.rebilled_by(seen):
                self._dollars[was] = max(round(self._dollars[was] - usd, 9), 0.0)
                self._dollars[seen.billing] += usd
            # A launch on a login starts unconfirmed. That alone does not undo what an earlier launch confirmed.
            was_confirmed = self.latest == "subscription" and seen.billing == "unconfirmed"
            if not was_confirmed:
                self.latest = seen.billing
        if seen.billing is None or seen.billing != self._named_by(seen.launch):
            self._unsettled.pop(seen.launch, None)
        self.launches[seen.launch] = seen

    def begin_cycle(self) -> None:
        """Forget the last cycle's launches. Dollars whose billing they never named stay where they were counted."""
        for unsettled in self._unsettled.values():
            self.latest, _ = next(iter(unsettled))
        self.launches.clear()
        self._unsettled.clear()

    def _named_by(self, launch: str) -> BillingKind | None:
        return self.launches[launch].billing if launch in self.launches else None
