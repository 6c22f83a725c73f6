"""What is said of a worktree's branch: the messages of its commits, and what to know before merging it."""

import re
from textwrap import fill

from loopguard.core.cycle import Cycle
from loopguard.core.events import BranchLeft
from loopguard.core.state import RunState
from loopguard.core.words import first_few, plural, quantity, shorten
from loopguard.views.text import printable

_WIDTH = 72
_TESTS_NAMED = 5
# With what follows it, each would notify somebody or could close an issue, once the commit is pushed.
_REFERENCE = r"(?i)(?<![a-z\d])@(?=\w)|(?:#|\bGH-|/(?:issues|pull)/)(?=\d)"


def moved_on(into: str, commits: int) -> str:
    """Empty if the user's branch has no commit that the job's lacks."""
    text = f"{into} has moved on by {plural(commits, 'commit')}, which the check has not seen"
    return f"{text}. `loopguard merge` checks the two together" if commits else ""


def in_checkout(changed: list[str], discarded: list[str], copies: str) -> tuple[str, ...]:
    """What became of the user's own checkout. Nothing shows whether the user or the agent did it."""
    return _naming(
        (discarded, "your edits to ", f" are gone from your checkout. There is a copy in {copies}"),
        (changed, "your checkout changed during the run: ", ". If that was not you, it was the agent"),
    )


def not_merged(
    left_out: list[str], ignored: list[str], taken_back: list[str], edited_by_both: list[str]
) -> tuple[str, ...]:
    """What a merge would lack, bring by mistake, or stop at."""
    unfit = "holds a secret of yours, is too large, unreadable or a repository, or is where you have an ignored file"
    squash = "`loopguard merge --squash` keeps them out of your history"
    builds_on = "The branch has those edits too, so `loopguard merge` puts its versions in their place"
    return _naming(
        (left_out, "not committed: ", f". Each {unfit}. It stays in the worktree"),
        (
            ignored,
            "not committed, since git ignores it: ",
            ". It stays in the worktree. To merge it, `git add -f` it there",
        ),
        (taken_back, "the agent's own commits took in files of yours: ", f". A later one took them out. {squash}"),
        (edited_by_both, "the agent changed files in which you had uncommitted edits: ", f". {builds_on}"),
    )


def note_leftovers(state: RunState, files: list[str]) -> None:
    """Add to a state, for its report, the files that a crash or a person has left uncommitted in the worktree."""
    if words := _naming((files, "uncommitted in the worktree: ", ". `loopguard merge` commits and merges that too")):
        left = state.branch or BranchLeft(is_ahead=True)
        state.branch = left._replace(not_merged=(*left.not_merged, *words))


def _naming(*sentences: tuple[list[str], str, str]) -> tuple[str, ...]:
    return tuple(f"{start}{first_few(names)}{end}" for names, start, end in sentences if names)


def cycle_message(state: RunState, files: list[str]) -> str:
    """For the latest cycle's work. Only an item that its check has credited gives a commit its name."""
    entries = state.plan.entries if state.plan else []
    titles = [entry.item.title for entry in entries if entry.finished_in == state.cycles]
    items, cycle, verdict = state.mask.over((titles, state.cycle, state.reviews.latest))
    assert cycle is not None
    said, review, is_sent_back = _deliverable(cycle), "", False
    if verdict and verdict.cycle == cycle.number:
        items, is_sent_back = items or list(verdict.items), verdict.outcome == "sent_back"
        review = f"The review {'sent it back' if is_sent_back else 'accepted it'}. {verdict.notes}"
    subject = "; ".join(items) or f"Change {first_few(files)}"
    if said and not items:
        subject, said = (f"Unfinished: {said}" if state.plan else said), ""
    return message(f"Sent back: {subject}" if is_sent_back else subject, said, _evidence(cycle), review)


def later_message(state: RunState, files: list[str]) -> str:
    """For what changed after a cycle's own commit."""
    if parked := state.mask.over(state.parking.taken_out):
        return message(f"Set aside: {parked.item.title}", "Its unfinished work is taken out.", parked.parked.text)
    if state.cycle and state.cycle.was_reverted:
        return message(f"Undo the change to {first_few(files)}", "It made the result of the check worse.")
    return message(f"Change {first_few(files)}")


def squash_message(state: RunState, subjects: list[str], branch: str) -> str:
    """For all of a branch's commits as one. `subjects` are theirs, oldest first."""
    state = state.mask.over(state)
    is_as_done = not (state.branch and state.branch.restored)  # else only the commits say what it holds
    entries = [entry for entry in state.plan.entries if entry.is_finished] if state.plan and is_as_done else []
    items = [each.item.title for each in entries if each.finished_in is not None or _inert(each.item.title) in subjects]
    parts = list(dict.fromkeys(items or subjects))
    if len(parts) == 1:
        return message(state.task or parts[0])
    if state.plan and items:
        subject = f"Finish {plural(len(parts), 'item')} of {state.plan.file}"
    else:
        said = state.task or (state.cycle and _deliverable(state.cycle))
        subject = (is_as_done and said) or f"Take in the work of {branch}"
    return message(subject) + "\n\n" + "\n".join(f"- {_inert(part)}" for part in parts)


def message(subject: str, *paragraphs: str) -> str:
    """A subject that is too long for one line is cut, and stands whole in the body."""
    subject = _inert(" ".join(subject.split()))
    body = [subject if len(subject) > _WIDTH else "", *paragraphs]
    filled = (fill(_inert(shorten(text, 2000)), _WIDTH, break_long_words=False) for text in body if text)
    return "\n\n".join([shorten(subject.removesuffix("."), _WIDTH), *filled])


def _inert(text: str) -> str:
    """A plain space breaks a reference, since `git log` would spell out an invisible one."""
    return re.sub(_REFERENCE, r"\g<0> ", printable(text))


def _deliverable(cycle: Cycle) -> str:
    """What the agent says that it made. With another status, that field holds a question or an excuse."""
    return cycle.said("deliverable") if cycle.status in ("done", "continue") else ""


def _evidence(cycle: Cycle) -> str:
    checked, facts = cycle.checked, []
    if cycle.ended and cycle.failed:
        facts.append(f"The cycle failed ({cycle.outcome}).")
    if checked is None:
        return " ".join([*facts, "Not checked."])
    if checked.done is not None:
        facts.append("The check passes." if checked.done else "The check fails.")
    if checked.objection:
        facts.append(f"It does not count: {checked.objection}.")
    if checked.tests_run:
        facts.append(f"{plural(checked.tests_run, 'test')} ran, and {checked.tests_failed or 'none'} failed.")
    if count := checked.newly_passing_count:
        facts.append(f"Now passing: {first_few(checked.newly_passing, count, most=_TESTS_NAMED)}.")
    if checked.measure is not None and checked.unit != "tests":
        facts.append(f"The measure is {quantity(checked.measure, checked.unit)}.")
    return " ".join(facts)
