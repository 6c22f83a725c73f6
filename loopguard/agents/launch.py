"""One start of an agent's program: what its arguments, its environment and the user's settings say of it."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from loopguard.core.events import Blind, Json, Notice
from loopguard.metering.fields import parse, table

WITHOUT_THE_GATE = "or do without the gate: --set gate.enabled=false"
PLAIN, AFTER_DASHES = "", "--"  # in place of an option's name, for the words that are none
_AN_OPTION = r"--?\w[^\s=]*(=|\Z)"  # and so not the value of the one before. A prompt may begin with a dash too

Layers = dict[str, Json]  # settings by the place where they stand, the weakest first
ToolVariables = Callable[[Mapping[str, str]], dict[str, str]]  # given a tool's environment, what to add to it


class Origin(Enum):
    """How loopguard came to know of a launch. Only one from the launcher can be changed before it runs."""

    LAUNCHER = auto()
    ADOPTED = auto()  # from its process, such as the one above an inherited hook
    STDOUT = auto()  # from what the command prints, and so with no arguments, environment or process


class GivenOption(NamedTuple):
    name: str
    value: str | None
    places: range  # in the arguments. The value ends the last of them


class Setting(NamedTuple):
    value: Any
    place: str


@dataclass
class AgentLaunch:
    """An agent's folder fills in a subclass. Its session changes `args`, `env` and `wrapper` before it starts."""

    agent: ClassVar[str]  # as in the registry
    valued_options: ClassVar[Collection[str]] = ()  # these take a value
    housekeeping: ClassVar[Collection[str]] = ("-h", "--help", "-v", "--version")  # options and subcommands
    schema_option: ClassVar[str | None] = None  # by which the user asks for a result in a shape of their own
    format_options: ClassVar[Collection[str]] = ("--output-format",)  # by which the user asks for JSON on stdout
    unattended: ClassVar[Collection[str]] = ()  # the arguments that `init` writes. The task comes on stdin
    reviewing: ClassVar[Collection[str]] = ()  # those that start it afresh as a reviewer, in the same way
    model_options: ClassVar[Collection[str]] = ()  # a reviewer keeps these

    args: list[str] = field(default_factory=list)  # without the program
    env: dict[str, str] = field(default_factory=os.environ.copy)
    cwd: str = ""
    pid: int | None = None
    key: str = field(default_factory=lambda: os.urandom(6).hex())  # its hooks carry it
    origin: Origin = Origin.LAUNCHER
    is_nested: bool = False  # started by another agent of this cycle, so its result is not the cycle's
    is_relayed: bool = False  # the relay meters and gates it, and its session does neither
    wrapper: list[str] = field(default_factory=list)  # a command that starts it, given its path and its words
    _exited: bool = field(default=False, init=False)

    # What an agent's folder fills in.

    @property
    def calls_a_model(self) -> bool:
        """Whether it sets a model to work. Housekeeping, such as `--version` or `login`, passes untouched."""
        return not (self.has(*self.housekeeping) or any(word in self.housekeeping for word in self.words[:1]))

    @property
    def is_in_reach(self) -> bool:
        """Whether it does the work itself. One that hands it to a server gets no session."""
        return True

    @property
    def needs_relay(self) -> bool:
        """Whether it has no hooks, so that only the relay could gate it."""
        return False

    @property
    def model_url(self) -> str | None:
        """Where its requests go, if the relay could take them."""
        return None

    @property
    def login(self) -> str | None:
        """The provider to whose model host it may send the token of a login."""
        return None

    @property
    def will_run_inherited_hooks(self) -> bool:
        return False

    @property
    def is_driven(self) -> bool:
        """Whether a program talks to it, as through an SDK, so that the end of a turn is not its own end."""
        return False

    def lack_of_hooks(self) -> Blind | None:
        """The complaint if it is known that loopguard's hooks will not run."""
        return None

    def warnings(self) -> list[Blind | Notice]:
        """What else is known before it starts, such as usage that it will not show."""
        return []

    def writable(self) -> list[Path]:
        """The agent's own folders and files, which `read_only` must leave writable."""
        return []

    def unattended_args(self, in_git: bool) -> list[str]:
        return [*self.unattended]

    def escaped(self, prompt: str) -> str:
        """A prompt as it must be given, for the agent to take all of it as text."""
        return prompt

    def reach_tools(self, variables: ToolVariables, folder: Path) -> str | None:
        """Have its tools get the relay's variables, and not itself. Or say why they cannot."""
        return f"{self.agent} passes no variables to its tools alone"

    # The arguments.

    def options(self, *names: str) -> list[GivenOption]:
        """Each use of these options, as `--name value`, `--name=value`, `-nvalue` or a bare switch."""
        args, end = self.args, self.end_of_options
        found = []
        start = 0
        while start < end:
            word = args[start]
            name, equals, attached = word.partition("=")
            value, length = attached if equals else None, 1
            if word == "-" or not word.startswith("-"):
                name, value = PLAIN, word
            elif word in self.valued_options and start + 1 < end and not re.match(_AN_OPTION, args[start + 1]):
                value, length = args[start + 1], 2
            elif len(word) > 2 and word[:2] in self.valued_options:
                name, value = word[:2], word[2:].removeprefix("=")
            found.append(GivenOption(name, value, range(start, start + length)))
            start += length
        found += (GivenOption(AFTER_DASHES, args[at], range(at, at + 1)) for at in range(end + 1, len(args)))
        return [option for option in found if option.name in names]

    def has(self, *names: str) -> bool:
        return bool(self.options(*names))

    def values(self, *names: str) -> list[str]:
        return [option.value for option in self.options(*names) if option.value is not None]

    def value(self, *names: str) -> str | None:
        """The last value, which is the one that counts."""
        return next(reversed(self.values(*names)), None)

    def as_given(self, *names: str) -> list[str]:
        """The arguments that make up these options."""
        return [self.args[place] for option in self.options(*names) for place in option.places]

    @property
    def words(self) -> list[str]:
        """The arguments that are no options, subcommands first."""
        return self.values(PLAIN)

    @property
    def end_of_options(self) -> int:
        return self.args.index("--") if "--" in self.args else len(self.args)

    def add_last(self, *words: str) -> None:
        """Put options after all others, so that they win."""
        self.args[self.end_of_options : self.end_of_options] = words

    def reviewing_args(self) -> list[str]:
        return [*self.reviewing, *self.as_given(*self.model_options)]

    @property
    def prints_json(self) -> bool:
        return self.origin is Origin.STDOUT or self.value(*self.format_options) in ("json", "stream-json")

    def switch(self, flag: str, variable: str) -> str | None:
        """Whichever is given of a flag and the variable that does the same."""
        if self.has(flag):
            return flag
        return variable if is_on(self.env, variable) else None

    # The rest.

    @property
    def home(self) -> Path:
        return Path(self.env.get("HOME") or os.path.expanduser("~"))

    @property
    def is_alive(self) -> bool:
        """Whether its process is still there, as far as is known."""
        if self.pid and not self._exited:
            try:
                os.kill(self.pid, 0)
            except OSError as error:
                self._exited = isinstance(error, ProcessLookupError)
        return not self._exited

    def foresee(self) -> list[Blind | Notice]:
        """All that the user should be told before it starts."""
        lack = None if self.is_relayed else self.lack_of_hooks()
        return [lack, *self.warnings()] if lack else self.warnings()

    def hooks_are_off(self, switch: str, *, is_policy: bool = False) -> Blind:
        """The complaint about a flag, a variable or a setting that keeps loopguard's hooks from running."""
        cure = "Ask whoever manages that file" if is_policy else "Remove it"
        return Blind("gate", f"the gate is down: {switch} turns {self.agent}'s hooks off. {cure}, {WITHOUT_THE_GATE}")

    def export_before_commands(self, name: str, folder: Path, condition: str, variables: Mapping[str, str]) -> None:
        """Export variables from a script that the agent's shell reads, which `name` names. The user's runs first."""
        own = [f". {shlex.quote(self.env[name])}"] if os.path.isfile(self.env.get(name, "")) else []
        exports = (f"export {variable}={shlex.quote(value)}" for variable, value in variables.items())
        script = folder / "tools.sh"
        script.write_bytes(os.fsencode("\n".join([*own, f"if {condition}; then", *exports, "fi", ""])))
        self.env[name] = str(script)


def read_settings(path: Path, parse: Callable[[str], object] = parse) -> Json:
    """An agent's settings file, or nothing if it cannot be read. A pipe is the agent's to read."""
    try:
        return table(parse(path.read_text("utf-8-sig", "replace"))) if path.is_file() else {}
    except (OSError, ValueError):
        return {}


def deciding(layers: Layers, name: str) -> Setting:
    """The setting of a dotted name in the strongest layer that has it."""
    *sections, key = name.split(".")
    for place, values in reversed(layers.items()):
        if key in (section := table(values, *sections)):
            return Setting(section[key], place)
    return Setting(None, "")


def variables_in(layers: Layers, name: str) -> dict[str, str]:
    """The environment variables in the table of a dotted name, to which each layer adds its own."""
    return {key: str(value) for values in layers.values() for key, value in table(values, *name.split(".")).items()}


def is_on(env: Mapping[str, str], variable: str) -> bool:
    return env.get(variable, "").strip().lower() in ("1", "true", "yes", "on")
