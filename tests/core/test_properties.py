"""The promises, held over generated runs. Each is checked against a plain count kept beside the core."""

from hypothesis import given, settings
from hypothesis import strategies as st

from loopguard.core import events
from loopguard.core.events import RunEnded, Waiting
from loopguard.core.guards import Moment, deadline
from loopguard.core.state import RunState
from loopguard.store.journal import Journal, Reader, encode
from tests.support.fake_run import FakeRun

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def maybe(strategy):
    return st.none() | strategy


CAPS = st.fixed_dictionaries(
    {
        "turns": maybe(st.integers(1, 8)),
        "stagnation": maybe(st.integers(1, 4)),
        "cost": maybe(st.sampled_from([0.5, 1.0, 3.0])),
        "cycle_cost": maybe(st.sampled_from([0.3, 1.0])),
        "tokens": maybe(st.sampled_from([1000, 5000])),
        "steps": maybe(st.integers(1, 6)),
        "timeout": maybe(st.sampled_from([20, 60])),
        "total_time": maybe(st.sampled_from([50, 200])),
        "breaker_failures": maybe(st.integers(1, 3)),
        "pause": maybe(st.just(5)),
        "progress": maybe(st.just("measure")),
        "done": maybe(st.just("check")),
        "until": st.sampled_from(["check", "both"]),
        "on_kill": st.sampled_from(["continue", "continue", "stop"]),
    }
)
USAGE = st.builds(events.Usage, st.sampled_from([0.05, 0.1, 0.25]), st.sampled_from([0, 100, 400]))
STEP = st.builds(events.Step, st.just("call"), st.sampled_from("ab"), st.sampled_from("xy"))
CYCLE = st.fixed_dictionaries(
    {
        "during": st.lists(USAGE | STEP, max_size=8),
        "refused": st.sampled_from([False] * 7 + [True]),
        "seconds": st.sampled_from([1, 10, 30, 100]),
        "code": st.sampled_from([0, 0, 1]),
        "status": st.sampled_from([None] * 5 + ["continue", "done", "done", "failed", "need_input"]),
        "measure": maybe(st.integers(0, 6)),
        "passes": st.sampled_from([False] * 5 + [True]),
    }
)
SCRIPT = st.lists(CYCLE, min_size=1, max_size=12)


def play(caps, script, after_event=lambda run: None):
    """Drive the core as the supervisor does. Returns the run, its end, and the scripted cycles that ran."""
    run, played = FakeRun(0 if caps["progress"] else None, **caps), []
    for cycle in script:
        verdict = run.verdict()
        if isinstance(verdict, Waiting):
            verdict = run.wait(verdict)
        if verdict:
            return run, verdict, played
        played.append(cycle)
        run.begin()
        cut = None
        for event in [*cycle["during"], *[events.Refused("unavailable", "529")] * cycle["refused"]]:
            run.add(event)
            after_event(run)
            if cut := run.cut():
                break
        seconds, on_time = deadline(run.state, Moment(run.at, run.clock)) or (cycle["seconds"] + 1, None)
        cut = cut or (on_time if seconds <= cycle["seconds"] else None)
        seconds = min(seconds, cycle["seconds"])
        run.at, run.clock = run.at + seconds, run.clock + seconds
        result = cycle["status"] and {"status": cycle["status"], "deliverable": "it"}
        run.add(events.CycleEnded(143 if cut else cycle["code"], seconds, *cut or (None, None), result=result))
        after_event(run)
        measure = cycle["measure"] if caps["progress"] else None
        run.add(events.Checked(measure, cycle["passes"] if caps["done"] else None))
        after_event(run)
    verdict = run.verdict()
    return run, verdict if isinstance(verdict, RunEnded) else None, played


@seeded
@given(CAPS, SCRIPT)
def test_no_cap_is_passed_unnoticed(caps, script):
    run, _, _ = play(caps, script)
    usd = tokens = turns = stalled = best = cycle_usd = steps = 0
    refused = False

    def within(cap, used):
        return caps[cap] is None or used <= caps[cap] + 1e-9

    for event, _, clock in run.records:
        assert within("total_time", clock)
        if isinstance(event, events.CycleStarted):
            assert within("turns", turns + 1) and within("stagnation", stalled + 1)
            cycle_usd, steps, refused = 0, 0, False
        if isinstance(event, events.CycleStarted | events.Usage | events.Step):
            assert within("cost", usd) and within("tokens", tokens)
            assert within("cycle_cost", cycle_usd) and within("steps", steps)
        if isinstance(event, events.Usage):
            usd, cycle_usd, tokens = usd + event.usd, cycle_usd + event.usd, tokens + event.tokens
        steps += isinstance(event, events.Step)
        refused |= isinstance(event, events.Refused)
        if isinstance(event, events.CycleEnded):
            assert within("timeout", event.seconds)
            turns += not refused
        if isinstance(event, events.Checked) and caps["progress"] and clock:
            gained = (event.measure or 0) > best
            best, stalled = max(best, event.measure or 0), 0 if gained else stalled + (not refused)


@seeded
@given(st.sampled_from([0.01, 0.07, 0.1, 0.33]), st.sampled_from([0.5, 1.0, 2.0]), st.integers(1, 30))
def test_requests_of_one_size_stop_within_one_request_under_the_cap(price, cap, per_cycle):
    caps = dict.fromkeys(["turns", "stagnation", "progress", "done"]) | {"cost": cap}
    cycle = {"during": [events.Usage(price)] * per_cycle, "refused": False, "seconds": 1, "code": 0, "status": None}
    run, ended, _ = play(caps, [cycle] * 201)
    assert ended.reason == "cost"
    assert cap - price < run.state.usd.total <= cap + 1e-9


@seeded
@given(CAPS, SCRIPT)
def test_exit_0_means_done_and_done_means_exit_0(caps, script):
    run, ended, played = play(caps, script)
    last, refused = played[-1], run.state.cycle.refusal is not None
    claimed = last["status"] == "done" and not refused and run.state.cycle.ended.exit_code == 0
    done = (last["passes"] and (claimed or caps["until"] == "check")) if caps["done"] else claimed
    assert (ended is not None and ended.exit_code == 0) == (done and last["status"] != "need_input")


@seeded
@given(CAPS, SCRIPT, st.integers(0, 40))
def test_a_run_resumed_at_any_event_ends_as_the_unbroken_one_does(tmp_path_factory, caps, script, when):
    journal, countdown = tmp_path_factory.getbasetemp() / "resumed.jsonl", iter(range(when, -1000, -1))

    def crash_and_resume(run):
        if next(countdown) == 0:
            journal.write_bytes(b"".join(map(encode, run.records)))
            run.state = Reader(journal).fold()
            check = run.state.checked
            run.add(run.state.started, *filter(None, [check]))  # a new process looks at the tree again

    def outcome(run, ended, played):
        state = run.state
        return ended, len(played), state.turns_used, state.usd.total, state.progress.best, state.progress.stagnation

    assert outcome(*play(caps, script, crash_and_resume)) == outcome(*play(caps, script))


@settings(seeded, max_examples=2)
@given(CAPS, SCRIPT)
def test_a_journal_cut_at_any_byte_opens_and_goes_on(tmp_path_factory, caps, script):
    run, _, _ = play(caps, script[:2])
    path = tmp_path_factory.mktemp("cut") / "journal.jsonl"
    whole = b'{"format":1}\n' + b"".join(map(encode, run.records))
    last = events.Record(events.Tick(), 1.0, 2.0)
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        journal = Journal(path)
        assert isinstance(journal.state, RunState)
        journal.append(last)
        journal.close()
        assert list(Reader(path).read()) == [*run.records[: max(whole[:length].count(b"\n") - 1, 0)], last]
