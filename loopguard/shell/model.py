"""A simple command, its options, and what is known of the shell around it."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

# Stand-ins, from Unicode's private use area, for text that only running the command would show.
UNKNOWN = "\ue000"
DOWNLOADED = "\ue001"  # the body of a reply from another host
SUPERVISOR = "\ue002"  # the id of one of loopguard's processes
MATCHED = "\ue003"  # the id of such a process, or of the agent, as a search by name gives it

SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "ash", "mksh", "fish", "csh", "tcsh")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_DRY_RUN = re.compile(r"(?:--?dry-?run|--dryRun|-DdryRun)(?:=(?:true|client|server|1))?|--what-?if|--noop")
# The word after one of these is prose, also if it looks like an option, as in `git commit -m --help`.
TAKES_TEXT = frozenset(
    {"-m", "--message", "-b", "--body", "--title", "--subject", "--notes", "--text", "--data"}
    | {"--comment", "--description", "--push-option"}
)
_MOST_EARLIER_VALUES = 8
PARAMETERS = "123456789@*#"
_SET_BY_THE_SHELL = re.compile(
    r"BASH\w*|ZSH\w*|S?RANDOM|E?UID|HOSTNAME|(?:HOST|MACH|OS)TYPE|SECONDS|EPOCH\w+|LINENO|FUNCNAME|PIPESTATUS"
    r"|OPTARG|OPTIND|REPLY|MAPFILE|OLDPWD|IFS|\d+|\W"
)
_TILDE = re.compile(r"~([\w.-]*)(?=[/:]|$)")
_VERSIONED = re.compile(r"(python|pypy|pip|ruby|perl|php|node)[\d.]+$")


class TooComplex(Exception):
    """The text is past one of the reader's limits. The message is "too long" or "nested too deeply"."""


def is_known(text: str) -> bool:
    """Whether the text holds no stand-in."""
    return UNKNOWN not in text and DOWNLOADED not in text and SUPERVISOR not in text and MATCHED not in text


def program_of(word: str) -> str:
    """The program's name without its folder or version: `python` for `/usr/bin/python3.12`."""
    name = word.rpartition("/")[2].removesuffix(".exe")
    versioned = _VERSIONED.match(name)
    return versioned[1] if versioned else name


def assignments(words: Iterable[str]) -> dict[str, str]:
    """The values that the `NAME=value` words among these give."""
    return {name: value for name, equals, value in (word.partition("=") for word in words) if equals}


@dataclass
class Scope:
    """The state of one shell process."""

    variables: dict[str, str]
    cwd: str
    inherited: Mapping[str, str] = field(default_factory=dict)  # what is known of the environment
    # With a list, a variable that nothing has set is empty, and its name is added. With None, it may hold anything.
    unset: list[str] | None = None
    tested: frozenset[str] = frozenset()  # the text looks at these before it uses them, so none is taken for empty
    arrays: dict[str, list[str]] = field(default_factory=dict)
    functions: dict[str, Callable[["Command"], str]] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    parameters: list[str] | None = None  # $0, $1...; None when they are not known
    unsure: set[str] = field(default_factory=set)  # set in a branch or a loop, so no condition is decided on them
    earlier: dict[str, tuple[str, ...]] = field(default_factory=dict)  # what a variable holds if a branch did not run
    assumes_a_branch: bool = False  # a variable is taken for set, although a way that leads here does not set it
    ended: str | None = None  # `exit` or `return`, once one has certainly run
    can_return: bool = False  # outside a function or a sourced file, bash refuses `return` and goes on
    may_have_returned: bool = False  # on some way through the function, so its caller goes on whatever follows
    in_background: bool = False
    is_powershell: bool = False  # cmdlets stand for the programs that do the same
    in_container: bool = False  # paths here are not this machine's
    env_files: tuple[str, ...] = ()  # which a wrapper such as `dotenv -e FILE` has loaded
    remote: str | None = None  # the program that carries the commands to another machine

    def child(self, variables: Mapping[str, str] | None = None, cwd: str | None = None) -> "Scope":
        """A copy for a subshell or a child process."""
        return replace(
            self,
            variables={**self.variables, **(variables or {})},
            cwd=self.cwd if cwd is None else self.path(cwd),
            arrays=dict(self.arrays),
            functions=dict(self.functions),
            aliases=dict(self.aliases),
            unsure=set(self.unsure),
            earlier={name: values for name, values in self.earlier.items() if name not in (variables or {})},
        )

    def assign(self, name: str, value: str, *otherwise: str) -> None:
        """Set a variable. `otherwise` are values that it may have instead."""
        self.variables[name] = value
        others = [other for other in dict.fromkeys(otherwise) if other.strip(UNKNOWN) and other != value]
        self.earlier.pop(name, None)
        if others:
            self.earlier[name] = tuple(others[-_MOST_EARLIER_VALUES:])

    def lacks(self, name: str) -> bool:
        """Whether nothing in the text, and not the shell itself, can have set the variable."""
        may_be_set = name in self.variables or name in self.arrays or name in self.unsure
        return not may_be_set and not _SET_BY_THE_SHELL.fullmatch(name)

    def join(self, start: "Scope", ways: Sequence["Scope"]) -> None:
        """Go on after one of several ways from `start`, each given as a copy of the scope at its end.

        Where they differ, the last new value is the best guess, and no condition is decided on it. A variable that one
        of them lacks is left unset, if the environment or `unset` tells what it then holds.
        """
        ways = [way for way in ways if way.ended != "exit"] or ways  # after `return`, the caller sees the variables
        going_on = [way for way in ways if not way.ended]
        self.ended = None if going_on else ways[0].ended
        self.variables, self.earlier = dict(ways[0].variables), dict(ways[0].earlier)
        self.unsure = set().union(*(way.unsure for way in ways))
        if any(way.parameters is not self.parameters for way in ways):
            self.unsure.update(PARAMETERS)
        differing = {name for one, other in pairwise(ways) for name, _ in one._values() ^ other._values()}
        for name in sorted(differing):
            is_lacking = any(way.lacks(name) for way in going_on)
            self.assumes_a_branch |= is_lacking
            would_be_empty = self.unset is not None and name not in self.tested
            if is_lacking and (name in self.inherited or would_be_empty):
                self.variables.pop(name, None)
                self.earlier.pop(name, None)
                self.unsure.discard(name)
                continue
            guesses = [way.variables[name] for way in ways if name in way.variables]
            new = [guess for guess in guesses if guess != start.variables.get(name)]
            others = (other for way in ways for other in way.earlier.get(name, ()))
            self.assign(name, (new or guesses)[-1], *others, *guesses)
            self.unsure.add(name)

    def _values(self) -> set[tuple[str, object]]:
        return {*self.variables.items(), *self.earlier.items()}

    def alternatives(self, text: str) -> Iterator["Scope"]:
        """A copy for each other value that a variable in the text may have."""
        for name in dict.fromkeys(re.findall(r"\$\{?(\w+)", text)) if self.earlier else ():
            for value in self.earlier.get(name, ()):
                yield replace(self.child({name: value}), earlier={})

    @contextmanager
    def calling(self, parameters: list[str] | None) -> Iterator[None]:
        """Around a function or a sourced file, which has its own parameters, and which `return` ends."""
        outer = self.parameters, self.can_return, self.may_have_returned
        self.parameters, self.can_return, self.may_have_returned = parameters, True, False
        yield
        if self.may_have_returned:
            self.ended = None
        self.parameters, self.can_return, self.may_have_returned = outer

    def path(self, word: str) -> str:
        """The word as a normal path: absolute, or starting with UNKNOWN."""
        if word.startswith(UNKNOWN):
            return word
        path = posixpath.normpath(posixpath.join(self.cwd, word))
        if path.startswith("//"):
            return path[1:]
        return path if path.startswith(("/", UNKNOWN)) else f"{UNKNOWN}/{path}"


def expand_home(word: str, scope: Scope) -> str:
    if not (tilde := _TILDE.match(word)):
        return word
    folder = {"": scope.variables.get("HOME", UNKNOWN), "root": "/root"}.get(tilde[1], f"/home/{tilde[1]}")
    return folder + word[tilde.end() :]


class Command:
    """One program with its expanded arguments."""

    def __init__(self, argv: list[str], scope: Scope, stdin: str | None = None) -> None:
        self.argv = argv
        self.args = argv[1:]
        self.scope = scope
        self.stdin = stdin  # None: nothing is fed to it
        self.program = program_of(argv[0])

    def asks_for_help(self) -> bool:
        """Whether the command only prints its usage or its version."""
        if self.args in (["--version"], ["help"], ["-V"]):
            return True
        is_short = self.args[-1:] == ["-h"] and len(self.args) <= 3 and self.program not in ("rsync", "shutdown")
        return is_short or not self._switches.isdisjoint(("--help", "-help"))

    def is_dry_run(self) -> bool:
        """Whether the command is told to show what it would do, and no more."""
        return any(map(_DRY_RUN.fullmatch, self._switches)) and "--no-dry-run" not in self.args

    @cached_property
    def _switches(self) -> set[str]:
        own = self.args[: self.args.index("--")] if "--" in self.args else self.args
        return {word for before, word in zip(["", *own], own, strict=False) if before not in TAKES_TEXT}

    def running(self, argv: list[str]) -> "Command":
        """Another command in the same scope, with the same input."""
        return Command(argv, self.scope, self.stdin)


class Options:
    """Arguments read as getopt would, given the options that take a value (separated by spaces).

    With `stop`, the first operand after `skip` others ends the options, as where a wrapper's command starts.
    """

    def __init__(self, args: Sequence[str], valued: str = "", *, stop: bool = False, skip: int = 0) -> None:
        self.given: list[tuple[str, str]] = []
        self.operands: list[str] = []
        takes_value = valued.split()
        rest = iter(args)
        for word in rest:
            if word == "--":
                self.operands += rest
            elif word == "-" or not word.startswith("-"):
                self.operands += [word, *rest] if stop and len(self.operands) >= skip else [word]
            elif word.startswith("--") or word in takes_value:
                name, equals, value = word.partition("=")
                self.given.append((name, next(rest, "") if name in takes_value and not equals else value))
            else:
                for end, letter in enumerate(word[1:64], 2):
                    if f"-{letter}" in takes_value:
                        self.given.append((f"-{letter}", word[end:] or next(rest, "")))
                        break
                    self.given.append((f"-{letter}", ""))
        self._names = {name for name, _ in self.given}  # rules ask once for each operand

    def has(self, names: str) -> bool:
        return not self._names.isdisjoint(names.split())

    def values(self, names: str) -> list[str]:
        wanted = names.split()
        return [value for name, value in self.given if name in wanted]

    def value(self, names: str) -> str | None:
        """The last value given to one of these options, as later ones override earlier ones."""
        values = self.values(names)
        return values[-1] if values else None


def git_options(args: Sequence[str]) -> Options:
    """The options of git itself. Their operands are the subcommand and its arguments."""
    return Options(args, "-C -c --git-dir --work-tree", stop=True)


class GitCall:
    """A git command: its subcommand with its arguments, the settings that `-c` gives, and the folder it works in."""

    def __init__(self, command: Command) -> None:
        options, scope = git_options(command.args), command.scope
        self.subcommand, *self.args = options.operands or [""]
        self.settings = assignments(options.values("-c"))
        for folder in options.values("-C --work-tree"):
            scope = scope.child(cwd=folder)
        self.folder = scope.cwd
