"""The repeat guard for a loop of one's own."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Literal

from loopguard.core.events import Action, Step
from loopguard.core.repeat.commands import is_allowed
from loopguard.core.repeat.fingerprint import Fingerprints, summarize_call, value_digest
from loopguard.core.repeat.tracker import RepeatTracker
from loopguard.library.errors import LoopDetected, require_whole
from loopguard.library.text import as_text

_NO_OUTPUT = object()


class RepeatGuard:
    """Raises at the `max_same`-th equal action among the last `window`.

    With `compare="action+output"` it applies the command line's rule, which leaves far more healthy work alone.
    `allow` holds globs for tools and commands that may repeat freely.
    """

    def __init__(
        self,
        window: int = 10,
        max_same: int = 3,
        *,
        compare: Literal["action", "action+output"] = "action",
        allow: Sequence[str] = (),
    ) -> None:
        require_whole(1, window=window, max_same=max_same)
        if compare not in ("action", "action+output"):
            raise ValueError(f'compare must be "action" or "action+output", not {compare!r}')
        if compare == "action" and max_same > window:
            warnings.warn(f"max_same={max_same} can never be reached in window={window}", RuntimeWarning, stacklevel=2)
        self.window = window
        self.max_same = max_same
        self.compare = compare
        self.allow = (allow,) if isinstance(allow, str) else tuple(allow)
        self.reset()

    def reset(self) -> None:
        """Forget every action."""
        self._tracker = RepeatTracker(self.max_same, self.window, self.compare, circles=self.compare != "action")
        self._fingerprints = Fingerprints(self.allow)

    def check(self, action: object, output: object = _NO_OUTPUT, *, error: bool = False) -> str | None:
        """Count an action, or raise LoopDetected. Returns a warning for the model if one more would raise.

        Where outputs are compared, call this after the action has run, with its output.
        """
        step = self._step(action, output, error)
        warning = self._tracker.warning_for(step)
        if repeat := self._tracker.add(step):
            raise LoopDetected(f"loop detected: {repeat}")
        return warning or self._tracker.advice

    def _step(self, action: object, output: object, error: bool) -> Step:
        call = Action("", action)
        if isinstance(action, Mapping) and isinstance(action.get("tool"), str):
            call = Action(action["tool"], action.get("args", {key: action[key] for key in action if key != "tool"}))
        if self.compare == "action":
            if output is not _NO_OUTPUT:
                raise TypeError('this guard ignores outputs: make it with compare="action+output"')
            exempt = is_allowed(call, self.allow)
            return Step(summarize_call(call.tool, call.args), value_digest(action), "", exempt)
        if output is _NO_OUTPUT:
            raise TypeError("this guard compares outputs: call check(action, output) once the action has run")
        return self._fingerprints.step_for(call._replace(output=as_text(output), error=error))
