"""Which items the core sets aside, and when they come back."""

import json
import random

import pytest

from loopguard.core import events, handover
from loopguard.core.guards import Moment
from loopguard.core.judge import judge
from loopguard.core.plan.items import Item
from loopguard.core.plan.tracked import Status
from loopguard.store.latest import phase
from loopguard.supervisor.job import _carried_over
from loopguard.views.card import card, summary
from loopguard.views.status import SeenRun, status
from loopguard.workspace.combining import combine
from tests.support.fake_run import DEFAULTS, FakeRun

PUSH = events.Asked("irreversible", "it pushes", "call", "git push")


class Night(FakeRun):
    """It does for a verdict what the supervisor does, with no files."""

    def __init__(self, *items, after=None, **caps):
        self.items = [Item(item) if isinstance(item, str) else item for item in items]
        self._carried = list(_carried_over(after.state, is_fresh=False)) if after else []
        super().__init__(**{"plan": "PLAN.md", "on_blocked": "next", "stagnation": 2, "turns": 30} | caps)

    def start(self, measure=None, **caps):
        self.caps = DEFAULTS._replace(**caps)
        self.add(*self._carried, events.RunStarted("run", "/project", "default", ["agent"], self.caps._asdict()))
        self.read(by_user=True)
        self.add(events.Checked())

    def read(self, by_user):
        self.add(self.state.plan.splice_to(self.items, by_user=by_user))

    @property
    def next(self):
        return self.state.plan.next and self.state.plan.next.item.text

    def work(self, *during, tick=False, tests=None, cut=None, **result):
        entry = self.state.plan.next
        if entry and entry.parked:
            self.add(events.WorkPutBack(entry.parked.id))
        self.begin()
        self.told = handover.compose(self.state, 0, 8192)
        self.add(*during, events.CycleEnded(0, cut=cut, result=result or None))
        self.items = [item._replace(is_ticked=True) if tick and item == entry.item else item for item in self.items]
        self.read(by_user=False)
        self.add(events.Checked(worked=True, tests_run=tests))
        return self.verdict()

    def ask(self, question="Which?"):
        return self.work(status="need_input", question=question)

    def verdict(self):
        while isinstance(verdict := judge(self.state, Moment(self.at, self.clock)), events.Parked):
            self.add(verdict, events.WorkTakenOut(verdict.id, is_clean=True), events.Checked())
        return verdict and (verdict.exit_code, verdict.reason)

    def titles(self, status):
        return [entry.item.text for entry in self.state.plan.with_status(status)]


def test_what_depends_on_a_blocked_item_waits_and_its_siblings_do_not():
    parts = [Item("a", id="1.1", section="1 group"), Item("b", id="1.2", section="1 group")]
    later = [Item("c", id="2", depends_on=("1",)), Item("d", id="3", depends_on=("2",)), Item("e", id="4")]
    night = Night(*parts, Item("group", id="1", is_group=True), *later)
    assert night.ask() is None
    assert (night.titles(Status.PARKED), night.next) == (["a", "group", "c", "d"], "b")
    night.work(tick=True)
    assert "Do not do, tick or change them" in night.told and "do not ask it again: Which?" in night.told
    assert night.work(tick=True) == (3, "human")
    causes = [each["cause"] for each in summary(night.state)["plan"]["parked"]]
    assert causes == ["question", "waiting", "waiting", "waiting"]
    night.add(events.Replied("answer", "This", number=1))
    assert (night.verdict(), night.next, night.titles(Status.PARKED)) == (None, "a", [])


@pytest.mark.parametrize("ending", [{"status": "failed"}, {"cut": "repeat"}])
def test_an_item_that_the_agent_gives_up_or_circles_on_costs_the_next_one_nothing(ending):
    night = Night("a", "b")
    assert (night.work(**ending), night.next, night.state.progress.stagnation) == (None, "b", 0)
    assert night.work(tick=True) == (2, "stagnation")


def test_three_in_a_row_end_the_run_until_a_person_acts_and_a_finished_item_breaks_the_row():
    night = Night(*"abcdefgh")
    assert [night.ask("a?"), night.ask("b?"), night.work(tick=True), night.ask("d?"), night.ask("e?")] == [None] * 5
    assert [night.work(), night.work()] == [None, (3, "human")]
    assert "3 items in a row" in judge(night.state, Moment()).message
    night.add(events.Replied("deny", number=2))
    assert (night.verdict(), night.next) == (None, "b")


def test_every_question_is_on_the_card_with_its_own_reply():
    night = Night("a")
    calls = [PUSH._replace(command=f"git push origin b{number}") for number in range(6)]
    assert night.work(*calls, calls[0], tick=True) == (3, "human")
    lines = "\n".join(card(judge(night.state, Moment()), night.state, None))
    assert all(lines.count(f"origin b{n}") == lines.count(f"approve --to {n + 1}") == 1 for n in range(6))


def test_a_reply_during_another_items_cycle_waits_until_its_own_item_is_back():
    night = Night("a", "b")
    night.work(PUSH, status="need_input", question="May I?")
    night.work(events.Replied("approve", number=1))
    assert night.next == "b"
    night.work(tick=True)
    assert "Make it now" not in night.told and night.state.questions.approved == [] and night.next == "a"
    night.work(tick=True)
    assert "Make it now" in night.told and night.state.questions.approved == ["git push"]


def test_an_approval_waits_for_its_item_in_a_new_run_too_and_goes_with_a_skip():
    night = Night("a", "b", turns=1)
    night.work(PUSH, status="need_input", question="May I?")
    assert night.work() == (2, "turns")
    night.add(events.Replied("approve", number=1))
    again = Night(*night.items, after=night)
    again.work(tick=True)
    assert "Next item: b" in again.told and "Make it now" not in again.told
    again.add(again.state.parking.verdict(again.state.plan.next, "skip", "", "run"))
    assert (again.verdict(), again.state.questions.approved) == ((0, "done"), [])


@pytest.mark.parametrize("on_blocked", ["stop", "next"])
def test_an_answer_about_finished_work_reaches_a_cycle_before_it_is_done(on_blocked):
    night = Night("a", on_blocked=on_blocked)
    assert night.work(tick=True, status="need_input", question="Commas?") == (3, "human")
    night.add(events.Replied("answer", "Tabs"))
    assert night.verdict() is None
    assert night.work() == (0, "done") and "Tabs" in night.told


def test_a_word_that_no_cycle_is_left_for_needs_a_look():
    night = Night("a", turns=1)
    assert night.work(events.Told("Rename it", "id"), tick=True) == (0, "done")
    night.add(judge(night.state, Moment()))
    assert any("Rename it" in each["text"] for each in summary(night.state)["attention"])


def test_a_struck_out_item_that_goes_on_in_other_words_needs_a_look():
    night = Night("a", *(Item(text, is_required=False) for text in ("~~YAML~~ Add TOML", "~~Fax~~ (dropped)")))
    assert night.work(tick=True, status="done") == (0, "done")
    (blocked,) = (each["text"] for each in summary(night.state)["attention"] if each["kind"] == "blocked")
    assert "Add TOML" in blocked


def test_to_say_done_of_an_item_that_is_finished_is_no_false_claim():
    night = Night("a", "b")
    night.work(tick=True, status="done")
    assert not night.state.cycle.false_claim
    night.work(status="done")
    assert night.state.cycle.false_claim


def test_a_token_for_a_deferred_question_cannot_answer_one_that_stops_the_run():
    night = Night("a", "b")
    night.ask()
    night.add(events.Posted("digest"), events.Asked("decision", "tampered", "tampering"))
    assert night.state.questions.token_digests == []


def test_the_tests_of_a_parked_item_are_not_required_of_the_others():
    night = Night("a", "b", "c")
    night.work(tick=True, tests=5)
    night.work(tests=9)
    night.work(tests=7)
    assert night.state.evidence.scope.required.get("tests_run", 5) == 5


def test_a_new_run_tries_a_stuck_item_again_and_keeps_a_question_with_its_number():
    night = Night("a", "b", "c", "d", turns=3)
    night.work(status="failed")
    night.work(PUSH, tick=True)
    night.ask()
    assert night.work() == (2, "turns")
    night.add(events.Replied("deny", number=1))
    again = Night(*night.items, after=night)
    assert (again.titles(Status.PARKED), again.next, list(again.state.questions.deferred)) == (["c"], "d", [2])
    again.work(tick=True)  # its work was in the folder
    assert again.next == "a"
    again.add(events.Replied("answer", "This", number=2))
    assert again.titles(Status.PARKED) == []


def test_an_item_that_the_user_strikes_out_takes_its_question_with_it():
    night = Night("a", "b")
    night.ask()
    assert night.work(tick=True) == (3, "human")
    del night.items[0]
    night.read(by_user=True)
    assert night.verdict() == (0, "done")


def test_of_items_in_the_same_words_the_one_that_asks_is_set_aside():
    night = Night("Write tests", "a", "Write tests", "Write tests")
    assert [night.ask("First?"), night.work(tick=True), night.ask("Second?")] == [None] * 3
    assert [index for index, entry in enumerate(night.state.plan.entries) if entry.held_by] == [0, 2]
    night.add(events.Replied("answer", "This", number=1))
    assert [index for index, entry in enumerate(night.state.plan.entries) if entry.held_by] == [2]


def test_an_item_that_is_struck_out_between_its_question_and_the_verdict_holds_up_nothing():
    night = Night("a", "b")
    night.begin()
    night.add(events.CycleEnded(0, result={"status": "need_input", "deliverable": "Which?"}), events.Checked())
    del night.items[0]
    night.read(by_user=True)
    night.add(judge(night.state, Moment()))
    assert (judge(night.state, Moment()), night.next) == (None, "b")


def test_a_run_that_has_only_questions_left_is_seen_to_wait():
    night = Night("a", "b")
    night.ask()
    assert phase(night.state, live=True) == "running"
    night.work(tick=True)
    said = "\n".join(status(SeenRun(night.state, phase(night.state, live=True), night.at + 3600), None))
    assert said.count("waiting for a person") == 2 and "1 question to answer" in said and "2 cycles · 0s" in said
    night.add(events.Replied("answer", "This", number=1))
    assert phase(night.state, live=True) == "running"


def test_decisions_are_never_cut_to_fit():
    night = Night(*"abcdefghijklmnopqrstuvwxyz", on_blocked="stop")
    answers = [f"answer {number} {'x' * 500}." for number in range(25)]
    for answer in answers:
        night.ask(json.dumps(answer[:9]))
        night.add(events.Replied("answer", answer))
    night.work(tick=True)
    night.work(tick=True)
    assert all(answer in night.told for answer in answers) and "Next item: b" in night.told


@pytest.mark.parametrize("seed", range(20))
def test_combining_keeps_every_line_that_either_side_wrote_or_left(seed):
    rng = random.Random(seed)
    base = [f"line {number}\n" for number in range(12)]

    def edited(who):
        lines = list(base)
        for number in range(rng.randrange(5)):
            at = rng.randrange(len(lines) + 1)
            lines[at : at + rng.randrange(3)] = [f"{who} {number}.{each}\n" for each in range(rng.randrange(3))]
        return lines

    for _ in range(50):
        ours, theirs, conflicts = edited("ours"), edited("theirs"), []

        def both(_, mine, other, conflicts=conflicts):
            conflicts.append(mine)
            return [*mine, *other]

        texts = ("".join(lines).encode() for lines in (base, ours, theirs))
        lines = combine(*texts, both).decode().splitlines(keepends=True)
        wanted = {*ours, *theirs} - {line for line in base if line not in ours or line not in theirs}
        assert set(lines) >= wanted and (conflicts or sorted(lines) == sorted(wanted))
