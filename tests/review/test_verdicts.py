"""What follows a review, in the core."""

from loopguard.core import events
from loopguard.core.handover import review_brief
from loopguard.views.narration import Narrator
from tests.support.fake_run import FakeRun


def review(run, *during, status=None, **ended):
    assert run.verdict() is None and run.state.needs_review
    result = status and {"status": status, "deliverable": "why"}
    run.add(events.ReviewStarted(run.state.cycles), *during, events.CycleEnded(0, result=result, **ended))
    return run.verdict()


def test_a_reviewer_that_its_provider_refuses_waits_and_does_not_move_the_agent_to_its_fallback():
    run = FakeRun(done="check", review="codex exec", fallbacks=1, turns=1)
    run.cycle(done=True)
    waiting = review(run, events.Refused("usage_limit", "later", run.at + 100), cut="refused")
    assert (waiting.why, run.state.fallback.choice(run.at), run.state.reviews.failures) == ("usage_limit", 0, 0)
    run.wait(waiting)
    assert review(run, status="done").reason == "done"


def test_a_review_by_a_fallback_says_so():
    narrator = Narrator(FakeRun(done="check", review="auto", fallbacks=1).state)
    lines = [narrator.tell(events.ReviewStarted(1, command))[0] for command in (0, 1)]
    assert lines == [["loopguard: reviewing the work"], ["loopguard: reviewing the work, with fallback 1"]]


def test_a_cycle_that_fails_and_changes_nothing_uses_up_no_round():
    run = FakeRun(done="check", review="auto")
    run.cycle(done=True)
    review(run, status="continue")
    assert (run.cycle(done=True, code=1, changed=0), run.state.needs_review) == (None, False)
    run.cycle(done=True, changed=1)
    assert review(run, status="continue").reason == "review"


def test_work_is_not_done_if_no_money_is_left_for_its_review():
    run = FakeRun(done="check", review="auto", cost=1)
    assert run.cycle(None, events.Usage(0.9), done=True).reason == "cost"


def test_a_call_that_was_approved_for_the_reviewer_is_not_handed_to_the_agent():
    run = FakeRun(done="check", review="auto")
    run.cycle(done=True)
    assert review(run, events.Asked("irreversible", "a push", "call", "git push"), cut="human").reason == "human"
    run.add(events.Replied("approve"))
    assert "git push" in review_brief(run.state, "", events.TestsCompared(), "", "")
    assert review(run, status="done").reason == "done"


def test_a_deferred_call_of_the_reviewers_ends_with_its_verdict_and_one_of_the_agents_does_not():
    ours, theirs = (events.Asked("irreversible", "a push", "call", f"git push {name}") for name in "ab")
    run = FakeRun(review="auto", on_blocked="next")
    run.cycle(None, ours, status="done")
    assert review(run, ours, theirs, status="done").reason == "human"
    assert [asked.command for asked in run.state.questions.unanswered] == ["git push a"]
