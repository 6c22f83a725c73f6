"""Who pays for a run's dollars: the user, or a subscription."""

from typing import NamedTuple, get_args

from loopguard.core.events import AgentSeen, BillingKind, Usage

NOTIONAL = ("subscription", "unconfirmed")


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

    @property
    def billing(self) -> BillingKind:
        """Who pays for it."""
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
        self._of_launch: dict[str, BillingKind | None] = {}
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
        return usage.billing or self._of_launch.get(usage.launch) or "api"

    def add(self, usage: Usage) -> None:
        """Count a request."""
        kind = self.kind_of(usage)
        is_unsettled = usage.usd and (usage.billing or self._of_launch.get(usage.launch)) in (None, "unconfirmed")
        may_yet_be_named = is_unsettled and usage.launch not in self._unsettled  # it is its launch's first request
        if (usage.usd is not None or usage.tokens) and not may_yet_be_named:
            self.latest = kind
        self._dollars[kind] += usage.usd or 0
        if usage.usd and is_unsettled:
            unsettled = self._unsettled.setdefault(usage.launch, {})
            unsettled[kind, usage.model] = unsettled.get((kind, usage.model), 0.0) + usage.usd

    def rebilled_by(self, seen: AgentSeen) -> list[Rebilled]:
        """What `hear` will move to the billing that a launch names."""
        unsettled = self._unsettled.get(seen.launch, {})
        return [Rebilled(was, model, usd) for (was, model), usd in unsettled.items() if seen.billing not in (None, was)]

    def hear(self, seen: AgentSeen) -> None:
        """Take a launch's word on its billing. With none, the launch begins."""
        if seen.billing is not None:
            for was, _, usd in self.rebilled_by(seen):
                self._dollars[was] = max(round(self._dollars[was] - usd, 9), 0.0)
                self._dollars[seen.billing] += usd
            if (self.latest, seen.billing) != ("subscription", "unconfirmed"):  # a login's first report may confirm it
                self.latest = seen.billing
        if seen.billing is None or seen.billing != self._of_launch.get(seen.launch):
            self._unsettled.pop(seen.launch, None)
        self._of_launch[seen.launch] = seen.billing

    def begin_cycle(self) -> None:
        """Forget the last cycle's launches. What they never named stays as it was counted."""
        for unsettled in self._unsettled.values():
            self.latest, _ = next(iter(unsettled))
        self._of_launch.clear()
        self._unsettled.clear()
