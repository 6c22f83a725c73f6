"""The human gate: a tool call goes in, and a reason to hold it, or none, comes out."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from loopguard.gate.calls import Call, Held, Hold, Process, RefusedCall
from loopguard.gate.losses import Copies, Losses
from loopguard.gate.places import Disk
from loopguard.shell.model import UNKNOWN, TooComplex

__all__ = ["Copies", "Gate", "Hold", "Process", "load_rules"]


def load_rules() -> None:
    """Load now what the first call to be judged would wait for."""
    import_module("loopguard.gate.inspection")


def _any_loopguard() -> Sequence[Process]:
    return [Process("loopguard", name, "python3 loopguard run") for name in ("loopguard", "python3", "python")]


@dataclass(frozen=True)
class Gate:
    """Judges tool calls for one project.

    With no project, no file is read, and deletes are held only in home and system folders.
    """

    project: Path | None
    ask: Sequence[str] = ()  # the user's patterns
    allow: Sequence[str] = ()
    protected: Sequence[Path] = ()  # loopguard's state folder, and the caps file
    checkout: Path | None = None  # the user's own, if the project is a worktree
    cwd: str | None = None  # of a call that names none, if that is not the project

    def judge(
        self,
        tool: str,
        args: Any,
        cwd: str | None = None,
        processes: Callable[[], Sequence[Process]] = _any_loopguard,
        copies: Copies | None = None,
    ) -> Hold | None:
        """Say why the call needs a person, or None if it may run. A call that cannot be judged is held.

        `processes` lists those that a kill by name must spare. For a call that has already run, it lists none.
        With `copies`, a call that is yet to run is held if it would destroy what has no copy.
        """
        name = tool
        try:
            call = Call(tool, args)
            name = call.name(str(self.project or ""))
            self._inspect(call, cwd or self.cwd, processes, copies)
        except Held as held:
            return Hold(held.kind, held.why, name, isinstance(held, RefusedCall))
        except TooComplex as limit:
            return Hold("decision", f"the command is {limit} for the gate to read", name)
        except RecursionError:
            return Hold("decision", "the command is nested too deeply for the gate to read", name)
        except Exception as error:
            return Hold("decision", f"the gate could not judge the call ({type(error).__name__})", name)
        return None

    def _inspect(
        self, call: Call, cwd: str | None, processes: Callable[[], Sequence[Process]], copies: Copies | None
    ) -> None:
        """Read the call. If a path that it deletes is in doubt, read it with the environment, then with the rest unset.

        The first reading leaves the environment out, so that its secrets reach no question that has no need of them.
        """
        from loopguard.gate.inspection import Inspection  # loads tree-sitter, and all the rules

        def read(inherited: Mapping[str, str], unset: list[str] | None = None) -> Disk:
            disk = Disk(self.project, self.protected, Losses(copies) if copies else None, self.checkout)
            Inspection(disk, self.ask, self.allow, processes, unset).call(call, cwd, inherited)
            return disk

        if copies:
            copies.note_first_call()
        disk = read({})
        if disk.destroys_unknown_path and self.project:
            disk = read(environment := _agents_environment())
            unset: list[str] = []
            try:
                read(environment, unset)
            except Held as held:
                names = ", ".join(f"${name}" for name in dict.fromkeys(unset))
                raise RefusedCall(f"with {names} not set, {held.why}. Set the value in the same command") from None
        if disk.losses and disk.deletes_anywhere:
            raise RefusedCall(
                "it deletes a path that only running it would show. Print the path, and then write it out"
            )
        if disk.losses:
            disk.losses.copies.stashed -= disk.losses.unstashed


def _agents_environment() -> dict[str, str]:
    """The variables of loopguard and of all that runs under it, since a wrapper script may have added its own.

    One on which these processes disagree is not known.
    """
    import psutil

    found = dict(os.environ)
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, OSError):
            for name, value in process.environ().items():
                found[name] = value if found.get(name, value) == value else UNKNOWN
    return found
