"""The gate's front door."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from loopguard.core.events import QuestionKind


class Hold(NamedTuple):
    """Why a call must wait for a person."""

    kind: QuestionKind
    why: str
    command: str


class Gate:
    """Judges tool calls for one project."""

    def __init__(
        self,
        project: Path | None,
        *,
        ask: Sequence[str] = (),
        allow: Sequence[str] = (),
        protected: Sequence[Path] = (),
    ) -> None:
        self.project = project

    def judge(self, tool: str, args: Any, cwd: str | None = None) -> Hold | None:
        """Say why the call needs a person, or None if it may run."""
        command = str(args.get("command", "")) if isinstance(args, dict) else str(args)
        if "git push" in command:  # placeholder until the rules land
            return Hold("irreversible", "git push publishes commits to a remote", command)
        return None
