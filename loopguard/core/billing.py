"""Who pays for a run's dollars: the user, or a subscription."""

from typing import NamedTuple, get_args

from loopguard.core.events import BillingKind, Usage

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
        self._of_launch: BillingKind | None = None
        self._dollars: dict[BillingKind, float] = dict.fromkeys(get_args(BillingKind), 0.0)
        self._unsettled: dict[tuple[BillingKind, str | None], float] = {}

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
        return usage.billing or self._of_launch or "api"

    def add(self, usage: Usage) -> None:
        """Count a request."""
        kind = self.kind_of(usage)
        if usage.usd is not None or usage.tokens:
            self.latest = kind
        self._dollars[kind] += usage.usd or 0
        if usage.usd and (usage.billing or self._of_launch) in (None, "unconfirmed"):
            self._unsettled[kind, usage.model] = self._unsettled.get((kind, usage.model), 0.0) + usage.usd

    def rebilled_by(self, kind: BillingKind | None) -> list[Rebilled]:
        """What `hear` will move to `kind`."""
        return [Rebilled(was, model, usd) for (was, model), usd in self._unsettled.items() if kind not in (None, was)]

    def hear(self, kind: BillingKind | None) -> None:
        """Take an agent's word on its billing. None begins a new launch, of which nothing is known."""
        if kind is not None:
            for was, _, usd in self.rebilled_by(kind):
                self._dollars[was] = max(round(self._dollars[was] - usd, 9), 0.0)
                self._dollars[kind] += usd
            self.latest = kind
        if kind != self._of_launch or kind is None:
            self._unsettled.clear()
        self._of_launch = kind
