"""Long runs, written straight into a job's journal."""

import time

from loopguard.core import events
from loopguard.core.caps import Caps
from loopguard.core.events import stop
from loopguard.core.plan.items import Item
from loopguard.store.journal import encode
from loopguard.store.places import JobFolder
from loopguard.views.page import page
from loopguard.views.report import report
from loopguard.views.report_text import for_terminal


def as_text(history, seen, screen=None, **options):
    return for_terminal(report(history, seen, **options), screen)


def as_page(history, seen):
    return page(report(history, seen, most=100), history)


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


def long_plan(count):
    """Each cycle finishes one item."""
    items = [Item(f"Export the report as format number {index}", section="Exports") for index in range(count)]
    yield events.PlanRead(by_user=True, added=tuple(item.to_json() for item in items))
    yield events.Checked(done=True)
    for cycle, item in enumerate(items, 1):
        yield events.CycleStarted(cycle)
        yield events.Usage(0.25, input_tokens=900, output_tokens=100)
        yield events.CycleEnded(
            0, 5.0, result={"status": "continue", "deliverable": "it", "notes": f"a doubt, {cycle}"}
        )
        yield events.PlanRead(False, cycle - 1, 1, (item._replace(is_ticked=True).to_json(),))
        yield events.Checked(done=True, changed=2, worked=True)
    yield stop("done", "every item of the plan is finished")
