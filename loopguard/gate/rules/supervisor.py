"""Commands that control or end loopguard from inside the loop. `files.py` guards its files.

A kill by name is judged on the real command lines of loopguard and the agent, which hold the words of the prompt.
"""

import getpass
import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property

from loopguard.gate.calls import Held, Process, RefusedCall
from loopguard.gate.places import Disk
from loopguard.shell.model import MATCHED, SUPERVISOR, UNKNOWN, Command, Options, is_known

KILLERS = ("kill", "pkill", "killall")
_SIGNAL = re.compile(r"-(?:\d+|(?:SIG)?[A-Z]{3,6}\d?|(?:sig)?(?:kill|term|hup|int|quit|stop))")
_PGREP_VALUED = "-u -U -P -g -G -s -t -d -F -O --signal --euid --uid --user --parent --pgroup --session --pidfile"
_NARROWS = "-n -P -g -s -t -F --newest --parent --pgroup --session --pidfile"
_NAME_LENGTH = 15  # the kernel keeps no more of a program's name
_MAX_CHOICES = 200
_GROUP = re.compile(r"(?<!\\)\(((?>[^()\\]|\\.)*+)\)([?*+]?)")
_CLASSES = {"alpha": "a-zA-Z", "digit": "0-9", "alnum": "a-zA-Z0-9", "space": r"\s", "blank": r" \t"}


def _signals_here(command: Command) -> bool:
    """Whether a kill sends a signal on this machine. `-0` only probes, and `-l` lists the signals."""
    return not command.scope.in_container and command.args[:1] not in (["-0"], ["-l"])


def _kill(command: Command, disk: Disk) -> None:
    args = command.args
    if not _signals_here(command):
        return
    own_id = str(os.getpid()) if disk.project else None
    if any(SUPERVISOR in word or word == own_id for word in args):
        raise Held("it signals loopguard or the agent that it runs", "decision")
    if "-1" in args[1:]:
        raise Held("it signals every process of this user, loopguard among them", "decision")


def _claude(command: Command, disk: Disk) -> None:
    if command.scope.variables.get("CLAUDE_CODE_SIMPLE"):
        raise Held("CLAUDE_CODE_SIMPLE starts an agent with its hooks off, outside the gate", "decision")


class KillsByName:
    """Refuses a signal that would reach loopguard or the agent. `processes` lists these, once a command searches."""

    def __init__(self, processes: Callable[[], Sequence[Process]]) -> None:
        self._list = processes
        self._listed: list[tuple[Process, str]] = []  # what `ps` and `pgrep` have printed; MATCHED gives the index

    @cached_property
    def _processes(self) -> Sequence[Process]:
        return self._list()

    def check(self, command: Command) -> None:
        """Raise `RefusedCall` if the command signals one of the processes."""
        if command.program not in KILLERS or not _signals_here(command) or command.asks_for_help():
            return
        found = [process for process, _ in self._rows(" ".join(command.args))]
        if command.program != "kill":
            found += self._selected(command)
        if found:
            raise RefusedCall(
                f"it would also signal {found[0].role}, whose name or command line matches. "
                "Find the id of the process that you mean, and use `kill ID`"
            )

    def printed_by(self, command: Command) -> str | None:
        """What a command that lists or filters processes would print of these; None for any other command."""
        program = command.program
        if command.scope.in_container:
            return None
        if program in ("pgrep", "pidof"):
            return self._print([(process, "") for process in self._selected(command)])
        if program == "ps" and not Options(command.args).has("-p -C -q --pid --ppid"):
            is_full = re.search(r"[fFxu]|args|cmd|command", " ".join(command.args))
            return self._print([(each, each.command_line if is_full else each.name) for each in self._processes])
        rows = self._rows(command.stdin or "")
        if rows and program in ("grep", "egrep", "rg"):
            options = Options(command.args, "-e -m -A -B -C")
            patterns = options.values("-e") or options.operands[:1]
            if options.has("-F"):
                patterns = [re.escape(pattern) for pattern in patterns]
            pattern = "|".join(patterns).replace("\\|", "|")
            if options.has("-w"):
                pattern = rf"\b({pattern})\b"
            return self._print([row for row in rows if _search(pattern, row[1], options) != options.has("-v")])
        if rows and program == "awk":
            script = "".join(Options(command.args, "-F -v").operands[:1])
            plain = re.fullmatch(r"\s*(?:/([^/]+)/)?(?:\s*&&\s*!/\w+/)?\s*\{\s*print[^{}]*\}\s*", script)
            return self._print([row for row in rows if plain and _search(plain[1] or "", row[1], Options([]))])
        return command.stdin if rows and program in ("cut", "tr") else None

    def _selected(self, command: Command) -> list[Process]:
        options = Options([word for word in command.args if not _SIGNAL.fullmatch(word)], _PGREP_VALUED)
        is_pgrep = command.program in ("pgrep", "pkill")
        users = ",".join(options.values("-u -U --euid --uid --user"))
        if is_pgrep and options.has(_NARROWS):
            return []
        if users and is_known(users) and {getpass.getuser(), str(os.getuid())}.isdisjoint(users.split(",")):
            return []
        patterns = options.operands or ([".*"] if users else [])
        if not is_pgrep and options.operands and not options.has("-r -m --regexp"):
            names = {word.rpartition("/")[2][:_NAME_LENGTH] for word in patterns}
            return [process for process in self._processes if process.name[:_NAME_LENGTH] in names]
        if options.has("-x --exact"):
            patterns = [f"^({pattern})$" for pattern in patterns]
        found = []
        for process in self._processes:
            text = process.command_line if options.has("-f --full") else process.name[:_NAME_LENGTH]
            if any(_search(pattern, text, options) != options.has("--inverse") for pattern in patterns):
                found.append(process)
        return found

    def _print(self, rows: list[tuple[Process, str]]) -> str:
        start = len(self._listed)
        self._listed += rows
        return "".join(f"{MATCHED}{index}\n" for index in range(start, len(self._listed))) or UNKNOWN

    def _rows(self, text: str) -> list[tuple[Process, str]]:
        indexes = map(int, re.findall(rf"{MATCHED}(\d{{1,6}})", text)) if MATCHED in text else ()
        return [self._listed[index] for index in indexes if index < len(self._listed)]


def _search(pattern: str, text: str, options: Options) -> bool:
    """Whether a POSIX regular expression matches, read so that no pattern can take more than linear time."""
    pattern = re.sub(r"\[:(\w+):\]", lambda name: _CLASSES.get(name[1], r"\w"), pattern[:1000])
    flags = re.DOTALL | (re.IGNORECASE if options.has("-i -I --ignore-case") else 0)
    try:
        return any(_matches_in_order(re.split(r"(?<!\\)\.[*+]", choice), text, flags) for choice in _choices(pattern))
    except re.error:
        return False


def _choices(pattern: str) -> list[str]:
    """The pattern's alternatives, with no group left in them. A group that repeats is taken once."""
    done: list[str] = []
    pending = [pattern]
    while pending and len(done) + len(pending) < _MAX_CHOICES:
        text = pending.pop()
        if group := _GROUP.search(text):
            choices = [*group[1].split("|"), ""] if group[2] in ("?", "*") else group[1].split("|")
            pending += [text[: group.start()] + choice + text[group.end() :] for choice in choices]
        else:
            done += text.split("|")
    return done


def _matches_in_order(parts: list[str], text: str, flags: int) -> bool:
    at = 0
    for part in parts:
        bounded = re.sub(r"(?<!\\)[+*]", lambda sign: "{1,64}+" if sign[0] == "+" else "{0,64}+", part)
        found = re.compile(bounded, flags).search(text, at)
        if not found:
            return False
        at = found.end()
    return True


CHECKS = {"kill": _kill, "claude": _claude}
