"""The settings that decisions depend on. The journal stores them, so a run can be folded without its caps file."""

from typing import NamedTuple

from loopguard.core.events import Json


class Caps(NamedTuple):
    """None turns a cap off. The defaults that users get are in `settings`."""

    turns: int | None = None
    timeout: float | None = None
    idle: float | None = None
    total_time: float | None = None
    expires: float | None = None
    memory: int | None = None
    stagnation: int | None = None
    cost: float | None = None
    cost_is_default: bool = False
    cycle_cost: float | None = None
    daily_cost: float | None = None
    daily_cost_is_default: bool = False
    quota: float | None = None
    tokens: int | None = None
    cycle_tokens: int | None = None
    steps: int | None = None
    progress: str | None = None
    direction: str = "auto"
    measure: str = "auto"
    samples: int | None = None  # None is "auto"
    on_regress: str = "keep"
    target: float | None = None
    done: str | None = None
    until: str = "check"
    plan: str | None = None
    review: str | None = None
    on_kill: str = "continue"
    on_blocked: str = "stop"
    repeat_limit: int | None = None
    repeat_window: int = 12
    repeat_compare: str = "action+output"
    breaker_failures: int | None = None
    breaker_cooldown: float = 0.0
    pause: float | None = None
    usage_wait: float | None = None
    fallbacks: int = 0
    context_window: int = 10
    gate: bool = True
    gate_is_default: bool = True
    once: bool = False

    @classmethod
    def from_json(cls, stored: Json) -> "Caps":
        """Caps as a journal holds them; those of a later release are left out."""
        return cls(**{key: value for key, value in stored.items() if key in cls._fields})

    @property
    def has_check(self) -> bool:
        """Whether anything but the agent's word can show the work done."""
        return self.done is not None or self.target is not None

    @property
    def has_goal(self) -> bool:
        """Whether the run has an end to reach, so that using up its turns is a failure."""
        return self.has_check or self.plan is not None

    @property
    def wants_dollars(self) -> bool:
        chose_cost = self.cost is not None and not self.cost_is_default
        chose_daily_cost = self.daily_cost is not None and not self.daily_cost_is_default
        return chose_cost or chose_daily_cost or self.cycle_cost is not None

    @property
    def wants_usage(self) -> bool:
        """Whether the user set a cap that needs the agent's usage."""
        return self.wants_dollars or self.tokens is not None or self.cycle_tokens is not None
