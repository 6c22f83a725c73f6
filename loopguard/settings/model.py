"""Every setting, defined once. Files, flags, `--set`, the help and the checks on the docs all come from here."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

from loopguard.core.calls import AGENTS
from loopguard.settings import kinds
from loopguard.settings.kinds import COMMAND, COUNT, DELAY, DURATION, MONEY, PATHS, SWITCH, TOKENS, Kind, choice

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
PRICE_FIELDS = ("input", "output", "cache_read", "cache_write")


def default_memory(ram: int) -> int:
    """8G, or three quarters of a smaller machine's RAM in whole megabytes."""
    return min(8 << 30, ram * 3 // 4 >> 20 << 20)


@dataclass(frozen=True)
class Key:
    """What is known of a setting besides its value. `name` is dotted, and is filled in from the attribute."""

    kind: Kind
    help: str
    group: str = ""
    aliases: tuple[str, ...] = ()
    default_words: str = ""
    name: str = ""

    def value_in(self, settings: "Settings") -> Any:
        return attrgetter(self.name)(settings)

    @property
    def shown_default(self) -> str:
        """The default, as the help and the reference give it."""
        if self.default_words:
            return self.default_words
        default = self.value_in(DEFAULTS)
        if default == () or (default is None and not self.kind.positive):
            return "none"
        return str(self.kind.write(default)).lower() if self.kind is SWITCH else str(self.kind.write(default))


class RepeatSettings(NamedTuple):
    """The `[repeat]` table: the guard against an agent that goes round in circles."""

    limit: Annotated[int | None, Key(replace(COUNT, least=2), "Times the same step may come with nothing new.")] = 5
    window: Annotated[int, Key(replace(kinds.WINDOW, least=2), "Recent steps that are compared.")] = 12
    compare: Annotated[
        str, Key(choice("action+output", "action"), "action+output, or action to ignore output and novelty.")
    ] = "action+output"
    allow: Annotated[tuple[str, ...], Key(kinds.PATTERNS, "Command patterns that may repeat freely.")] = ()


class BreakerSettings(NamedTuple):
    failures: Annotated[int | None, Key(COUNT, "Failed cycles in a row, without progress, that open it.")] = 4
    cooldown: Annotated[float, Key(DELAY, "Wait before its one trial cycle.")] = 20.0


class ContextSettings(NamedTuple):
    """The `[context]` table: the hand-over between cycles."""

    enabled: Annotated[bool, Key(SWITCH, "Tell each cycle what happened in the earlier ones.")] = True
    window: Annotated[int, Key(kinds.WINDOW, "Recent cycles that are kept whole.")] = 10
    max_size: Annotated[int, Key(kinds.FIXED_SIZE, "Largest size of the hand-over.")] = 8192
    summarize: Annotated[str | None, Key(COMMAND, "Shell command that sums up the older cycles.")] = None


class GateSettings(NamedTuple):
    enabled: Annotated[bool, Key(SWITCH, "Hold calls that cannot be undone until a person replies.")] = True
    ask: Annotated[tuple[str, ...], Key(kinds.PATTERNS, "More command patterns to hold.")] = ()
    allow: Annotated[tuple[str, ...], Key(kinds.PATTERNS, "Command patterns that are never held.")] = ()
    wait: Annotated[
        float | None, Key(DURATION, "Time to reply.", default_words="5m on a terminal; 8h with ask_via or --detach")
    ] = 5 * MINUTE


_TURNS, _TIME, _MEMORY, _PROGRESS, _COST = "Turns", "Time", "Memory and disk", "Stagnation and done", "Cost"
_AGENT, _ISOLATION, _UNATTENDED = "The agent and the person", "Isolation", "Unattended use"
_MARKERS = ("<promise>COMPLETE</promise>", "<promise>DONE</promise>")


class Settings(NamedTuple):
    """The effective settings: seconds, bytes and US dollars, with None for whatever is off."""

    turns: Annotated[int | None, Key(COUNT, "Cycles in a run.", _TURNS, ("turnos", "cycles"))] = 10
    steps: Annotated[int | None, Key(COUNT, "Tool calls in a cycle.", _TURNS)] = None

    timeout: Annotated[float | None, Key(DURATION, "Wall time of a cycle.", _TIME, ("tempo",))] = 20 * MINUTE
    total_time: Annotated[float | None, Key(DURATION, "Working time of a run.", _TIME)] = 8 * HOUR
    idle: Annotated[float | None, Key(DURATION, "Longest silence in a cycle.", _TIME)] = None
    grace: Annotated[float, Key(DELAY, "Wait between SIGTERM and SIGKILL.", _TIME)] = 5.0
    on_kill: Annotated[
        str, Key(choice("continue", "stop"), "continue or stop after a cycle is killed for time or memory.", _TIME)
    ] = "continue"

    memory: Annotated[
        int | None,
        Key(
            kinds.SIZE,
            "Resident memory of a cycle's whole process tree.",
            _MEMORY,
            ("memoria", "memória"),
            default_words="8G, at most 75% of RAM",
        ),
    ] = default_memory(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    memory_backend: Annotated[
        str, Key(choice("auto", "systemd", "watchdog", "rlimit"), "auto, systemd, watchdog or rlimit.", _MEMORY)
    ] = "auto"
    min_free: Annotated[
        int | None,
        Key(
            kinds.SIZE,
            "Free space under which a run that is using up a disk stops.",
            _MEMORY,
            default_words="1G, at most 5% of the disk",
        ),
    ] = 1 << 30

    stagnation: Annotated[
        int | None, Key(COUNT, "Cycles in a row without progress.", _PROGRESS, ("estagnacao", "estagnação"))
    ] = 3
    progress: Annotated[str | None, Key(COMMAND, "Shell command that prints the measure.", _PROGRESS)] = None
    measure: Annotated[
        str, Key(kinds.MEASURE, "What to read: auto, tests, coverage, problems or a regular expression.", _PROGRESS)
    ] = "auto"
    direction: Annotated[
        str, Key(choice("auto", "up", "down"), "auto, up or down: the way that is better.", _PROGRESS)
    ] = "auto"
    samples: Annotated[int | None, Key(kinds.SAMPLES, "Readings in one measure.", _PROGRESS, default_words="auto")] = (
        None
    )
    on_regress: Annotated[
        str, Key(choice("keep", "revert"), "keep or revert a cycle that made things worse.", _PROGRESS)
    ] = "keep"
    target: Annotated[float | None, Key(kinds.NUMBER, "The measure that means done.", _PROGRESS)] = None
    done: Annotated[str | None, Key(COMMAND, "Shell command whose exit 0 means done.", _PROGRESS)] = None
    results: Annotated[
        tuple[str, ...], Key(PATHS, "JUnit XML files or globs that the check writes.", _PROGRESS, default_words="auto")
    ] = ("auto",)
    until: Annotated[
        str, Key(choice("check", "both"), "check, or both: done also needs the agent's done result.", _PROGRESS)
    ] = "check"
    done_marker: Annotated[
        tuple[str, ...],
        Key(kinds.MARKERS, "Last lines that count as a done result.", _PROGRESS, default_words=", ".join(_MARKERS)),
    ] = _MARKERS
    plan: Annotated[str | None, Key(kinds.FILE, "Plan file whose open items are the work.", _PROGRESS)] = None
    review: Annotated[
        str | None,
        Key(kinds.REVIEWER, "Command that judges the work before it counts; auto is the run's own agent.", _PROGRESS),
    ] = None
    check_timeout: Annotated[float | None, Key(DURATION, "Time for progress, and for done.", _PROGRESS)] = 10 * MINUTE

    cost: Annotated[float | None, Key(MONEY, "US dollars a run.", _COST, ("custo",))] = 20.0
    cycle_cost: Annotated[float | None, Key(MONEY, "US dollars a cycle.", _COST)] = None
    daily_cost: Annotated[
        float | None,
        Key(MONEY, "US dollars in the last 24 h, over all your jobs. By default at least twice `cost`.", _COST),
    ] = 100.0
    quota: Annotated[float | None, Key(kinds.SHARE, "Share of a subscription's windows that loops may use.", _COST)] = (
        None
    )
    tokens: Annotated[int | None, Key(TOKENS, "Tokens a run, cached ones too.", _COST)] = None
    cycle_tokens: Annotated[int | None, Key(TOKENS, "Tokens a cycle.", _COST)] = None

    command: Annotated[
        str | None, Key(kinds.COMMAND_LINE, "The agent's command, for a run with nothing after --.", _AGENT)
    ] = None
    prompt: Annotated[str | None, Key(kinds.FILE, "File fed to each cycle's stdin; - is our own stdin.", _AGENT)] = None
    agent: Annotated[str, Key(choice("auto", *AGENTS, "generic"), f"auto, {', '.join(AGENTS)} or generic.", _AGENT)] = (
        "auto"
    )
    relay: Annotated[
        str, Key(choice("auto", "off"), "auto or off: meter and gate other programs at their model API.", _AGENT)
    ] = "auto"
    human: Annotated[
        tuple[str, ...], Key(kinds.SENTENCES, "More cases in which the agent must stop and ask.", _AGENT, ("humano",))
    ] = ()
    protect: Annotated[tuple[str, ...], Key(PATHS, "Paths or globs that the agent may not change.", _AGENT)] = ()
    keep_passing: Annotated[
        tuple[str, ...], Key(PATHS, "Tests that the agent may edit, while your versions must still pass.", _AGENT)
    ] = ()
    checkpoint: Annotated[bool, Key(SWITCH, "Save the folder after each cycle.", _AGENT)] = True
    worktree: Annotated[bool, Key(SWITCH, "Work in a git worktree, on the branch loopguard/NAME.", _AGENT)] = False
    setup: Annotated[str | None, Key(COMMAND, "Shell command that prepares the worktree.", _AGENT)] = None

    cpus: Annotated[float | None, Key(kinds.CPUS, "Cores for a cycle.", _ISOLATION)] = None
    pids: Annotated[int | None, Key(COUNT, "Processes and threads in a cycle.", _ISOLATION)] = None
    read_only: Annotated[bool, Key(SWITCH, "Make everything outside the project read-only.", _ISOLATION)] = False
    tmpfs: Annotated[tuple[str, ...], Key(kinds.MOUNTS, "Scratch mounts, such as /tmp:rw,size=256m.", _ISOLATION)] = ()
    writable: Annotated[tuple[str, ...], Key(PATHS, "More paths left writable.", _ISOLATION)] = ()

    stay_stopped: Annotated[bool, Key(SWITCH, "Start no new run after a bad stop.", _UNATTENDED)] = False
    on_blocked: Annotated[
        str, Key(choice("stop", "next"), "stop, or next: set a stuck or waiting item aside, and go on.", _UNATTENDED)
    ] = "stop"
    pause: Annotated[float | None, Key(DURATION, "Wait between cycles.", _UNATTENDED)] = None
    expires: Annotated[float | None, Key(DURATION, "Calendar life of a run.", _UNATTENDED)] = 7 * DAY
    usage_wait: Annotated[float | None, Key(DURATION, "Longest wait for the provider.", _UNATTENDED)] = 6 * HOUR
    fallback: Annotated[
        tuple[str, ...], Key(kinds.COMMAND_LINES, "Commands to use while the provider refuses the first.", _UNATTENDED)
    ] = ()
    ask_via: Annotated[
        str | None, Key(kinds.TOPIC, "An ntfy topic for questions and replies; also LOOPGUARD_ASK_VIA.", _UNATTENDED)
    ] = None
    notify: Annotated[str | None, Key(kinds.COMMAND_OR_URL, "Command or URL that is told of a stop.", _UNATTENDED)] = (
        None
    )
    failures_file: Annotated[str | None, Key(kinds.FILE, "The record of bad stops.", _UNATTENDED)] = "failures.md"

    repeat: RepeatSettings = RepeatSettings()
    breaker: BreakerSettings = BreakerSettings()
    context: ContextSettings = ContextSettings()
    gate: GateSettings = GateSettings()
    prices: dict[str, dict[str, float]] = {}  # noqa: RUF012 - `build` gives each value a dict of its own


def _keys_of(table: Any, prefix: str = "") -> Iterator[Key]:
    for name, annotation in table.__annotations__.items():
        if hasattr(annotation, "__metadata__"):
            yield replace(annotation.__metadata__[0], name=prefix + name)
        elif name in TABLES:
            yield from _keys_of(annotation, f"{name}.")


DEFAULTS = Settings()
TABLES: dict[str, Any] = {
    "repeat": RepeatSettings,
    "breaker": BreakerSettings,
    "context": ContextSettings,
    "gate": GateSettings,
}
KEYS = {key.name: key for key in _keys_of(Settings)}
TOP_LEVEL = tuple(key for key in KEYS.values() if "." not in key.name)


def price_key(model: str, field: str) -> Key:
    return Key(kinds.PRICE, "US dollars a million tokens.", name=f"prices.{model}.{field}")


def build(values: dict[str, Any]) -> Settings:
    """The defaults, with checked `values` by dotted name laid over them."""
    top: dict[str, Any] = {"prices": {}}
    for name, value in values.items():
        table, _, rest = name.partition(".")
        if table == "prices":
            model, _, field = rest.rpartition(".")
            top["prices"].setdefault(model, {})[field] = value
        elif rest:
            top[table] = top.get(table, TABLES[table]())._replace(**{rest: value})
        else:
            top[name] = value
    return Settings(**top)
