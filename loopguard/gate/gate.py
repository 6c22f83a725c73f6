"""Judges one tool call at a time."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from loopguard.gate.losses import Copies, Losses
from loopguard.gate.verdict import Held, Hold, Process, RefusedCall


def _any_loopguard() -> Sequence[Process]:
    return [Process("loopguard", name, "python3 loopguard run") for name in ("loopguard", "python3", "python")]


class Gate:
    """Judges tool calls for one project.

    `ask` and `allow` are the user's patterns, and `protected` are loopguard's state folders. With no project, no file
    is read, and deletes are held only in home and system folders.
    """

    def __init__(
        self,
        project: Path | None,
        *,
        ask: Sequence[str] = (),
        allow: Sequence[str] = (),
        protected: Sequence[Path] = (),
    ) -> None:
        self.project = project
        self._ask, self._allow, self._protected = tuple(ask), tuple(allow), tuple(protected)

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
        from loopguard.gate.calls import Call
        from loopguard.gate.inspection import Inspection
        from loopguard.gate.places import Places
        from loopguard.shell.model import TooComplex

        name = tool
        try:
            call = Call(tool, args)
            name = call.name(str(self.project or ""))
            losses = Losses(copies) if copies else None
            if losses and self.project:
                losses.note_start(os.path.realpath(self.project))
            places = Places(self.project, self._protected, losses)
            Inspection(places, self._ask, self._allow, processes).call(call, cwd)
        except Held as held:
            return Hold(held.kind, held.why, name, isinstance(held, RefusedCall))
        except TooComplex as limit:
            return Hold("decision", f"the command is {limit} for the gate to read", name)
        except RecursionError:
            return Hold("decision", "the command is nested too deeply for the gate to read", name)
        except Exception as error:
            return Hold("decision", f"the gate could not judge the call ({type(error).__name__})", name)
        return None
