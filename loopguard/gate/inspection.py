"""Walks what one call would run, and shows each command to the user's patterns and the rules."""

import os
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial

from loopguard.gate import launch, rules
from loopguard.gate.calls import Call, Held, Process, RefusedCall
from loopguard.gate.launch import powershell
from loopguard.gate.launch.scripts import refuse_download
from loopguard.gate.output import printed_by
from loopguard.gate.places import Disk
from loopguard.gate.rules import files, secrets, tools
from loopguard.gate.rules.supervisor import KillsByName
from loopguard.shell.model import SUPERVISOR, UNKNOWN, Command, Scope, TooComplex, expand_home, is_known
from loopguard.shell.walk import walk

_CLAUDE_RULE = re.compile(r"(\w+)\((.*?)(?::\*)?\)", re.DOTALL)
_MAX_GLOBAL_WORDS = 24

MAX_STEPS = 100_000
MAX_DEPTH = 32


class Patterns:
    """Each pattern is the start of a command, or a tool's name; `*` stands for any text."""

    def __init__(self, patterns: Sequence[str], home: str, *, in_any_order: bool = False) -> None:
        self._in_any_order = in_any_order  # the words after a command's subcommand
        self._words = {pattern: words for pattern in patterns if (words := _split(pattern, home))}

    def whole(self, text: str) -> str | None:
        """The pattern that is this very text, pipes and all."""
        return next((pattern for pattern in self._words if pattern.split() == text.split()), None)

    def tool(self, name: str, paths: Sequence[str] = ()) -> str | None:
        """The pattern that names the tool or its MCP server and, if it goes on, one of the paths."""
        for pattern, (tool, *rest) in self._words.items():
            is_named = fnmatchcase(name, tool) or name.startswith(f"{tool}__")
            if is_named and (not rest or any(fnmatchcase(path, " ".join(rest)) for path in paths)):
                return pattern
        return None

    def command(self, command: Command) -> str | None:
        """The pattern that the command starts with, not counting options before its subcommand."""
        if not self._words:
            return None
        programs = dict.fromkeys((command.argv[0], command.argv[0].removeprefix("./"), command.program))
        plain = [posixpath.normpath(word) if "/../" in word else word for word in command.args]
        spellings = [" ".join([name, *args]) for args in _subcommands(plain) for name in programs]
        for pattern, words in self._words.items():
            glob = " ".join(words).replace("[", "[[]")
            if any(fnmatchcase(text, glob) or fnmatchcase(text, f"{glob} *") for text in spellings):
                return pattern
            if self._in_any_order and _fits_in_any_order(words, command):
                return pattern
        return None


def _fits_in_any_order(pattern: list[str], command: Command) -> bool:
    program, *words = pattern
    if program != command.program or not words:
        return False
    if not all(any(fnmatchcase(arg, word) for arg in command.args) for word in words):
        return False
    return words[0].startswith("-") or any(fnmatchcase(args[0], words[0]) for args in _subcommands(command.args))


def _split(pattern: str, home: str) -> list[str]:
    text = pattern
    if rule := _CLAUDE_RULE.fullmatch(pattern.strip()):
        text = rule[2] if rule[1] == "Bash" else f"{rule[1]} {rule[2].removeprefix('./')}"
    try:
        words = shlex.split(text)
    except ValueError:  # a lone quote is just a character
        words = text.split()
    if len(words) > 1 and words[-1] == "*":
        words.pop()
    words[:1] = [word.removeprefix("./") for word in words[:1]]
    return [re.sub(r"^(?:~|\$HOME)(?=/|$)", lambda _: home, word) for word in words if word]


def _subcommands(args: list[str]) -> Iterator[list[str]]:
    """The arguments, and what is left of them after each leading option, which may or may not take a value."""
    yield args
    for index, word in enumerate(args[: min(_MAX_GLOBAL_WORDS, len(args) - 1)]):
        if not word.startswith("-") and not (index and args[index - 1].startswith("-")):
            return
        yield args[index + 1 :]


class Inspection:
    """Raises `Held` at the first thing in the call that needs a person.

    It is the `Host` of the shell's walk and the `Inspector` of the launchers, which describe its methods.
    """

    def __init__(
        self,
        disk: Disk,
        ask: Sequence[str],
        allow: Sequence[str],
        processes: Callable[[], Sequence[Process]],
        unset: list[str] | None,
    ) -> None:
        self.disk = disk
        self._unset = unset  # as in `Scope`. With a list, only what the call destroys is judged
        self._kills = KillsByName(processes)
        self._ask, self._allow = Patterns(ask, disk.home, in_any_order=True), Patterns(allow, disk.home)
        self._steps = {"call": MAX_STEPS, "files": MAX_STEPS}
        self._open_files: list[str] = []
        self._depth = self._commands = 0

    def call(self, call: Call, cwd: str | None, inherited: Mapping[str, str]) -> None:
        """Judge a tool call made in the folder `cwd`. `inherited` is as in `Scope`."""
        variables, top = {**self.disk.variables, "PPID": SUPERVISOR}, next(iter(self.disk.project), UNKNOWN)
        scope = Scope(variables, top, inherited, self._unset)
        for folder in (cwd, call.folder()):
            scope.cwd = scope.path(expand_home(str(folder or "."), scope))
        is_own_shell = call.role == "shell" and not call.is_mcp
        if not is_own_shell and self._is_allowed(partial(Patterns.tool, name=call.tool)):
            return
        if call.role == "patch":
            files.patch(call.text(), scope, self.disk)
        elif call.role != "shell":
            self._tool(call, scope)
        elif self._is_allowed(partial(Patterns.whole, text=call.text())):
            return
        elif call.is_powershell:
            powershell.run(call.text(), scope, self)
        else:
            self.script(call.text(), scope)

    def script(self, text: str, scope: Scope, stdin: str | None = None) -> str:
        """A file or a task may call itself twice before that counts as a circle, since its arguments may differ."""
        if self._open_files and self._open_files.count(self._open_files[-1]) > 3:
            return UNKNOWN
        refuse_download(text)
        self.step(len(text))
        return walk(text, scope, self, stdin)

    def execute(self, command: Command) -> str:
        self.step(sum(map(len, command.argv)) + 80 * len(command.argv) + len(command.stdin or "") // 4)
        self._commands += 1
        if self.is_exempt(command):
            return UNKNOWN
        if self._depth >= MAX_DEPTH:
            raise TooComplex("nested too deeply")
        self._depth += 1
        try:
            if (alias := command.scope.aliases.get(command.argv[0])) is not None:
                scope = command.scope.child()
                del scope.aliases[command.argv[0]]
                return self.script(f"{alias} {shlex.join(command.args)}", scope, command.stdin)
            if command.scope.is_powershell and (same := powershell.as_command(command)):
                command = same
            printed = self._judge(command)
        finally:
            self._depth -= 1
        if printed is not None:
            return printed
        printed = self._kills.printed_by(command) or printed_by(command, self.disk)
        self.step(len(printed) // 20)
        return printed

    def _judge(self, command: Command) -> str | None:
        """Apply the rules. Gives what the commands that this one starts would print, as `launch.follow` does."""
        if self._unset is not None:
            rules.check_deletes(command, self.disk)
            return launch.follow(command, self)
        self._kills.check(command)
        is_harmless = rules.check(command, self.disk)
        if (printed := launch.follow(command, self)) is None:
            rules.check_innermost(command, self.disk, is_harmless)
        return printed

    def is_exempt(self, command: Command) -> bool:
        return self._is_allowed(partial(Patterns.command, command=command))

    def _is_allowed(self, match: Callable[[Patterns], str | None]) -> bool:
        """Whether one of the user's `allow` patterns matches. If none does, and one of `ask` does, raises `Held`."""
        if match(self._allow):
            return True
        if pattern := match(self._ask):
            raise Held(f"it matches the gate.ask pattern {pattern!r}", "decision")
        return False

    def read(self, word: str, scope: Scope) -> str:
        secrets.read(word, scope, self.disk)
        text = self.disk.text(word, scope)
        self.step(len(text or "") // 20)
        return UNKNOWN if text is None else text

    def write(self, word: str, scope: Scope, text: str, append: bool = False) -> None:
        self.step(len(text) // 4)
        files.write(word, scope, self.disk, text, append)

    def lacks(self, folder: str) -> bool:
        """That shows only before a call runs, and only at its first command, since any other may make the folder."""
        is_first = self.disk.losses is not None and self._commands == 1
        return is_first and is_known(folder) and "*" not in folder and not os.path.isdir(folder)

    def step(self, characters: int = 0) -> None:
        """The project's files have a limit of their own, so that a long script cannot use up that of the call."""
        account = "files" if self._open_files else "call"
        self._steps[account] -= 1 + characters // 200
        if self._steps[account] < 0:
            raise TooComplex("too long")

    @contextmanager
    def inside(self, name: str) -> Iterator[None]:
        """A file that is past the limits is left unread, as a compiled program is, and does not hold the call."""
        self._open_files.append(name)
        try:
            with self.disk.choosing_its_own_paths():
                yield
        except (TooComplex, RecursionError):
            pass
        except RefusedCall:
            raise
        except Held as held:
            if len(self._open_files) > 1:  # only the outermost file is named
                raise
            raise Held(f"{held.why} (in {name.removeprefix('./')})", held.kind) from None
        finally:
            self._open_files.pop()

    def _tool(self, call: Call, scope: Scope) -> None:
        """Judge a call that is no shell text: by the files that it names, and else by its name."""
        words = [expand_home(word, scope) for word in call.paths()]
        is_remote = tools.is_remote(call)
        if words and not (words := [word for word in words if not self._allows_file(call, word, scope)]):
            return
        if call.role and words and not is_remote:
            for word in words:
                self._file(call, word, scope)
            return
        paths = [scope.path(word) for word in words]
        tools.check(call, bool(paths) and not is_remote and not any(map(self.disk.is_foreign, paths)))
        if line := call.command_line():
            self.script(line, scope)

    def _allows_file(self, call: Call, word: str, scope: Scope) -> bool:
        path = scope.path(word)
        spellings = [path, *(path.removeprefix(f"{folder}/") for folder in self.disk.project)]
        return self._is_allowed(partial(Patterns.tool, name=call.tool, paths=spellings))

    def _file(self, call: Call, word: str, scope: Scope) -> None:
        match call.role:
            case "read":
                secrets.read(word, scope, self.disk)
            case "search":
                secrets.search(word, call.field("pattern query regex"), scope, self.disk)
            case "write" | "edit":
                files.write(word, scope, self.disk, call.text() or UNKNOWN, append=call.role == "edit")
            case "move":
                files.write(word, scope, self.disk)
            case "delete":
                files.delete(word, scope, self.disk)
