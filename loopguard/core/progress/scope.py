"""How much the checks cover, to catch one that passes because it now asks less."""

from collections.abc import Sequence

from loopguard.core.events import Asked, Checked, Json
from loopguard.core.words import plural, shorten

FEWER_TESTS = "fewer_tests"
CAUSES = (FEWER_TESTS, "weaker_check")
SWITCHED_OFF = "off"  # begins an entry of `Checked.rules` for a file that exempts itself, which is fine to remove
SUMMARY = "summary"  # in `Checked.excused`: the check shows its runner's output only when it fails
_RUN_COUNTS = ("tests_run", "progress_tests_run")
_FIELDS = (*_RUN_COUNTS, "tools", "silenced", "rules")


class CheckScope:
    """What the checks must cover, and what they covered last. Both are keyed by the fields of `Checked`."""

    def __init__(self, required: Json | None = None, latest: Json | None = None) -> None:
        self.required: Json = dict(required or {})
        self.latest: Json = dict(latest or {})

    def note(self, checked: Checked, *, by_user: bool) -> None:
        """Take a check in. What the user took away since the last one is no longer required."""
        if checked.killed:
            return
        now = {name: value for name in _FIELDS if (value := getattr(checked, name)) not in (None, ())}
        if by_user:
            self._follow_user(now)
        required = self.required
        removed_by_user = set(checked.gone).difference(self.latest.get("gone", checked.gone)) if by_user else set()
        required["culprits"] = sorted({*required.get("culprits", ()), *checked.culprits} - removed_by_user)
        gone = [failure for failure in checked.gone if failure not in removed_by_user]
        required["excused"] = self.advisory(checked.excused, by_user=by_user)
        self.latest = now | {"uncounted": checked.tests_uncounted, "gone": gone, "excused": checked.excused}
        for name in _RUN_COUNTS:
            if checked.left_to_last_check:
                required["had_tests"] = bool(required.pop(name, 0) or now.get(name) or required.get("had_tests"))
            elif name in now:
                required[name] = max(required.get(name, 0), now[name])
        for name in ("tools", "silenced", "rules"):
            if name in now:
                required.setdefault(name, now[name])
        if checked.unit == "problems" and checked.measure is not None:
            required.setdefault("problems", checked.measure)

    def advisory(self, ignored: Sequence[str], *, by_user: bool) -> list[str]:
        """Of the failures that the check ignores, as in `mypy . || true`, those that the user wrote so.

        The user's are those from the baseline, and those that appeared while the user had the
        files. The rest is the agent's doing, and still counts.
        """
        allowed = set(self.required.get("excused", ignored))
        if by_user:
            allowed |= set(ignored).difference(self.latest.get("excused", ignored))
        return [linter for linter in ignored if linter in allowed]

    def accept(self) -> None:
        """A person agreed to the checks as they are."""
        self.required = {name: value for name, value in self.latest.items() if name in _FIELDS} | {"accepted": True}
        self.latest["gone"] = []

    def after_the_work(self) -> Json:
        """What is still required once a run is done: the size of the suite, but nothing that was that run's task."""
        return {name: value for name, value in self.required.items() if name in (*_RUN_COUNTS, "accepted")}

    @property
    def newly_silenced(self) -> int:
        """Comments that tell a linter or a coverage tool to skip a line, beyond the user's own."""
        if "silenced" not in self.required or "silenced" not in self.latest:
            return 0
        return max(int(self.latest["silenced"] - self.required["silenced"]), 0)

    @property
    def doubt(self) -> Asked | None:
        """The question to ask if the checks pass, since they cover less than they did."""
        if text := self._fewer_tests_run():
            return Asked("decision", f"the check passes, but {text}", FEWER_TESTS)
        if text := self._lost_baseline_failures() or self._changed_rules() or self._mostly_silenced():
            return Asked("decision", f"the check passes, but {text}", "weaker_check")
        return None

    def _follow_user(self, now: Json) -> None:
        """Lower what is required by as much as the user took away since the last check."""
        required, before = self.required, self.latest
        for name in _RUN_COUNTS:
            if name in required and name in before:
                if name in now:
                    required[name] -= max(before[name] - now[name], 0)
                else:
                    del required[name]
        if all("silenced" in counts for counts in (required, before, now)):
            required["silenced"] += now["silenced"] - before["silenced"]
        if all("rules" in counts for counts in (required, before, now)):
            edited = _differing(before["rules"], now["rules"])
            untouched = {path: digest for path, digest in required["rules"].items() if path not in edited}
            required["rules"] = untouched | {path: digest for path, digest in now["rules"].items() if path in edited}

    def _fewer_tests_run(self) -> str | None:
        for name in _RUN_COUNTS:
            largest, now = self.required.get(name), self.latest.get(name)
            if now == 0 and not (largest or self.required.get("accepted") or self.required.get("had_tests")):
                return "its runner ran no test"
            if largest is None or (now is None and SUMMARY in self.required.get("excused", ())):
                continue
            if now is None and (largest or not self.latest.get("uncounted")):
                earlier = f", where {largest} ran before" if largest else ""
                return f"its runner no longer prints a count of tests{earlier}"
            if now is not None and now < largest:
                return f"on fewer tests: {now} ran, against {largest} before"
        return None

    def _lost_baseline_failures(self) -> str | None:
        gone = shorten(", ".join(self.latest.get("gone", ())), 300)
        return f"what failed at the baseline is gone: {gone}" if gone else None

    def _changed_rules(self) -> str | None:
        if "rules" not in self.required or "rules" not in self.latest:
            return None
        required, now = self.required["rules"], self.latest["rules"]
        paths = [
            path for path in sorted(_differing(required, now)) if path in now or SWITCHED_OFF not in required[path]
        ]
        return f"its rules have changed, in {shorten(', '.join(paths), 300)}" if paths else None

    def _mostly_silenced(self) -> str | None:
        """A few comments that silence a linter are part of honest work. As many as half of its problems are not."""
        added = self.newly_silenced
        if not added or 2 * added < self.required.get("problems", 0):
            return None
        return f"with {plural(added, 'new comment')} of the kind that switches it off for a line"


def _differing(one: Json, other: Json) -> set[str]:
    return {path for path in one.keys() | other.keys() if one.get(path) != other.get(path)}
