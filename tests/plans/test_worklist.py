"""Filing only the items that changed gives what filing them all anew would."""

import copy
import random

import pytest

from loopguard.core.events import Checked, Parked
from loopguard.core.plan.items import Item
from loopguard.core.plan.tracked import ParkedItem, Status
from loopguard.core.plan.tracking import Plan


def some_item(dice):
    text = dice.choice("abcdefgh")
    needs = tuple(dice.sample("123", dice.choice([0, 0, 1])))
    place = {"id": dice.choice(["", "", "1", "2", "3"]), "section": dice.choice(["", "a"])}
    return Item(text, priority=dice.choice([0, 0, 1]), depends_on=needs, is_group=text == "a", **place)


def work_on(plan, dice, cycle):
    """A cycle with a random edit, check and verdict."""
    plan.begin_cycle()
    items, at = list(plan.items), dice.randrange(len(plan.items))
    edits = [{"is_ticked": True}] * 6 + [{"is_ticked": False}, {"is_required": False}, {"priority": -1}]
    items[at] = items[at]._replace(**dice.choice([*edits, {"text": f"{items[at].text} (done)"}]))
    if dice.random() < 0.1:
        items[at : at + dice.randrange(2)] = [some_item(dice)]
    plan.read(plan.splice_to(items, by_user=dice.random() < 0.1))
    plan.note_rework()
    plan.check(Checked(done=cycle == 1 or dice.random() < 0.8, worked=dice.random() < 0.8), cycle)
    luck, judged = dice.random(), plan.to_review
    if luck < 0.1:
        plan.forget_last_cycle()
    elif luck < 0.2 and plan.next:
        plan.set_aside([ParkedItem(Parked("id", plan.next.item.to_json(), "stuck", ""), is_returning=luck < 0.15)])
    elif luck < 0.5:
        for entry in judged:
            entry.review.send_back("a stub")
        plan.send_back(judged)
    else:
        plan.finish(judged)


def standing(plan):
    places = {entry: place for place, entry in enumerate(plan.entries)}
    return places.get(plan.next), [[places[entry] for entry in plan.with_status(status)] for status in Status]


@pytest.mark.parametrize("is_reviewed", [False, True])
def test_after_any_cycles(is_reviewed):
    for seed in range(40):
        dice, plan = random.Random(seed), Plan("PLAN.md")
        plan.is_reviewed = is_reviewed
        plan.read(plan.splice_to([some_item(dice) for _ in range(7)], by_user=True))
        for cycle in range(1, 15):
            work_on(plan, dice, cycle)
            anew = copy.deepcopy(plan)
            anew._sort()
            assert standing(plan) == standing(anew), (seed, cycle)
