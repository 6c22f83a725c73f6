"""The core on a fake clock: events go in by hand, and the judge is asked."""

from loopguard.core import events
from loopguard.core.caps import Caps
from loopguard.core.guards import Moment, cut_now
from loopguard.core.judge import judge
from loopguard.core.state import RunState

DEFAULTS = Caps(turns=10, stagnation=3, breaker_failures=4, breaker_cooldown=20, usage_wait=6 * 3600, repeat_limit=5)


class FakeRun:
    def __init__(self, baseline=None, **caps):
        self.state = RunState()
        self.records = []
        self.at, self.clock = 1_000_000.0, 0.0
        self.caps = DEFAULTS
        self.start(baseline, **caps)

    def add(self, *new_events):
        for event in new_events:
            self.records.append(events.Record(event, self.at, self.clock))
            self.state.apply(self.records[-1])

    def start(self, measure=None, **caps):
        self.caps = self.caps._replace(**caps)
        self.add(events.RunStarted("run", "/project", "default", ["agent"], self.caps._asdict()))
        self.add(events.Checked(measure, done=False if self.caps.done else None))

    def begin(self):
        self.add(events.CycleStarted(self.state.cycles + 1))

    def cycle(self, measure=None, *during, code=0, cut=None, status=None, seconds=1, **checked):
        """Play one whole cycle, and return the verdict after it."""
        self.begin()
        self.add(*during)
        self.at, self.clock = self.at + seconds, self.clock + seconds
        result = {"status": status, "deliverable": "it"} if status else None
        self.add(events.CycleEnded(code, seconds, cut, cut, error="boom" if code else "", result=result))
        self.add(events.Checked(measure, **{"done": False if self.caps.done else None} | checked))
        return self.verdict()

    def verdict(self, **moment):
        return judge(self.state, Moment(self.at, self.clock, **moment))

    def cut(self, **moment):
        return cut_now(self.state, Moment(self.at, self.clock, **moment))

    def wait(self, waiting):
        self.add(waiting)
        self.at += waiting.seconds
        return self.verdict()
