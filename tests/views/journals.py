"""Long runs, written straight into a job's journal."""

import time

from loopguard.core import events
from loopguard.core.caps import Caps
from loopguard.core.reasons import stop
from loopguard.store.journal import encode
from loopguard.store.places import JobFolder


def write_run(job, happenings, name="default", **caps):
    """A run of the `job` fixture's folder, with a second between its events."""
    place = JobFolder.of(job.folder, name, job.state)
    place.create()
    run = place.new_run(once=False)
    caps = Caps(**{"progress": "./count"} | caps)._asdict()
    happenings = [events.RunStarted(run.id, str(job.folder), name, ["agent"], caps), *happenings]
    start = time.time() - len(happenings)
    lines = (encode(events.Record(event, start + second, second)) for second, event in enumerate(happenings))
    run.journal.write_bytes(b'{"format":1}\n' + b"".join(lines))
    return run


def measured(baseline, measures, usd=0.25):
    """The events of a run that gives these measures and ends on its turns."""
    yield events.Checked(baseline)
    for cycle, measure in enumerate(measures, 1):
        yield events.CycleStarted(cycle)
        yield events.Usage(usd, input_tokens=900, output_tokens=100)
        yield events.Step("bash: make", f"action {cycle}", "outcome")
        yield events.CycleEnded(0, 5.0)
        yield events.Checkpointed(cycle, f"refs/loopguard/run/{cycle}", (f"M src/part{cycle % 7}.py",))
        yield events.Checked(measure, changed=1)
    yield stop("turns", "the turns are used up", "Run it again.")


def long_run(cycles):
    """Every other cycle sets a new best, until nine tenths of the run are over. Every tenth holds a call."""
    for event in measured(0, (min(cycle // 2, cycles * 9 // 20) for cycle in range(1, cycles + 1))):
        yield event
        if isinstance(event, events.CycleStarted) and event.cycle % 10 == 0:
            yield events.Asked("irreversible", "it pushes", command=f"git push origin part{event.cycle}")
            yield events.Replied("deny", "not yet", live=True)
