"""What a report says, in its order: what to do and to look at, then the change, and last the loop.

`report_text.py` and `page.py` only lay it out. Every text here is masked and printable.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loopguard.core.changes import FileChange, Work, WorkStep
from loopguard.core.cycle import Cycle
from loopguard.core.events import BranchLeft
from loopguard.core.secrets import Mask
from loopguard.core.state import RunState
from loopguard.core.words import dollars, duration, first_few, last_line, number, plural, series, shorten
from loopguard.views import attention, card, phrases
from loopguard.views.branch import moved_on
from loopguard.views.changes import branch_commands, totals
from loopguard.views.history import Piece, RunHistory, made_by
from loopguard.views.status import SeenRun, headline, identity
from loopguard.views.text import Commands, Rows, excerpt, printable

_LASTING = ("review", "caveat", "tests", "untested", "deps")  # what holds for as long as a run's work is unmerged
_COMMITS_NAMED, _FILES_NAMED = 10, 20
_PIECES_WITH_FILES = 100  # each takes calls of git; the later ones have only the command


class CycleTable(NamedTuple):
    """Each row has its figures, and notes. A note has a style: `good`, `trouble`, `note`, or none."""

    columns: list[str]
    rows: list[tuple[list[str], list[tuple[str, str]]]]


class Section(NamedTuple):
    heading: str
    rows: Rows
    commands: Commands = ()
    pieces: Sequence[Piece] = ()
    cycles: CycleTable | None = None
    is_for_sharing: bool = True  # False: it is of use only on this machine


class Report(NamedTuple):
    job: str
    title: str
    colour: str
    lead: Rows
    next_step: tuple[str, list[str]]
    sections: list[Section]


def report(
    history: RunHistory, seen: SeenRun, work: Work | None = None, earlier: Sequence[RunHistory] = (), *, most: int = 40
) -> Report:
    """`earlier` are the other runs whose work is on the branch. No list has more than `most` entries."""
    state = history.state
    assert state.started is not None
    if work:  # it knows the branch as it is now, and the state as the run left it
        left = state.branch or BranchLeft(work.is_branch)
        state.branch = left._replace(is_ahead=work.is_branch, moved_on=moved_on(work.start, work.moved_on))
    head = _headline(seen)
    state.mask.fingerprints += [fingerprint for run in earlier for fingerprint in run.state.mask.fingerprints]
    facts = [("task", excerpt(state.task, lines=20)), *card.why_rows(head, state), *card.work_rows(state)]
    figures = [*card.figure_rows(state, seen.now.clock), *history.gain_rows()]
    pieces, items_left_out = _pieces([*earlier, history], work, most)
    cycles, cycles_left_out = _cycles(history, most, told=_texts(facts, pieces[-1:]))
    sections = [
        Section("Needs a look", _looks(state, earlier, head.why, most)),
        Section("Commands", [], head.commands, is_for_sharing=False),
        Section("The change", [*_size(history, work), _more(items_left_out, "item", state)], pieces=pieces),
        Section("Questions and replies", _replies(history, most)),
        Section("The loop", [*figures, _more(cycles_left_out, "cycle", state)], cycles=cycles),
        Section("The run", identity(seen), is_for_sharing=False),
    ]
    name = state.started.name
    job = os.path.basename(state.started.folder) + ("" if name == "default" else f" · {name}")
    lead = [row for row in facts if not any(row in piece.rows for piece in pieces)]
    filled = [each for each in sections if each.commands or each.pieces or any(any(lines) for _, lines in each.rows)]
    return Report(printable(job), head.title, head.colour, lead, card.next_row(head, state), filled)


def _headline(seen: SeenRun) -> card.Headline:
    """Where the run has no advice, the next step is the merge."""
    head, to_merge = headline(seen), branch_commands(seen.state)
    if to_merge and to_merge[0] in head.commands and not head.advice:
        others = [each for each in head.commands if each != to_merge[0]]
        return head._replace(advice="To check and merge the work: `loopguard merge`", commands=others)
    return head


def _more(count: int, noun: str, state: RunState) -> tuple[str, list[str]]:
    text = f"`loopguard report --all` lists {plural(count, f'more {noun}')}"
    return "more", [phrases.for_this_job(text, state)] if count > 0 else []


def _texts(rows: Rows, pieces: list[Piece]) -> str:
    """All that these say, with its lines joined."""
    rows = [*rows, *(row for piece in pieces for row in [("", [piece.title]), *piece.rows])]
    return " ".join(word for _, lines in rows for line in lines for word in line.split())


def _looks(state: RunState, earlier: Sequence[RunHistory], why: str, most: int) -> Rows:
    found = attention.concerns(state)
    current = set(found)
    for run in earlier:
        lasting = ((kind, text) for kind, text in attention.concerns(run.state) if kind in _LASTING)
        found += [(kind, f"in an earlier run: {text}") for kind, text in lasting if (kind, text) not in current]
    if earlier:
        runs = plural(len(earlier), "earlier run")
        found.append(("branch", f"a merge also brings the work of {runs}, which is shown here"))
    rows = []
    for kind, texts in attention.by_kind(found, besides=why).items():
        rows += [(kind, excerpt(text, lines=12)) for text in texts[:most]]
        rows.append((kind, _more(len(texts) - most, "note", state)[1]))
    return rows


def _size(history: RunHistory, work: Work | None) -> Rows:
    if work is None:
        return []
    mask = history.state.mask
    commits = [printable(shorten(mask.text(commit), 100)) for commit in work.commits[-_COMMITS_NAMED:]]
    if (earlier := len(work.commits) - len(commits)) > 0:
        commits.insert(0, f"{plural(earlier, 'earlier commit')}, then:")
    return [
        ("size", [printable(" against ".join(filter(None, [totals(work.files), mask.text(work.start)])))]),
        ("commits", commits),
        ("diff", [f"`{printable(work.command)}`"] if work.files else []),
    ]


def _pieces(runs: list[RunHistory], work: Work | None, most: int) -> tuple[list[Piece], int]:
    """What the runs worked on, each thing as the latest run knows it, and how many of them are left out."""
    pieces: dict[object, Piece] = {}
    owners: dict[tuple[str, int | None], object] = {}
    for run in runs:
        for key, piece in run.pieces():
            if piece.cycles or (run is runs[-1] and piece.state != "done"):
                pieces[key] = piece
            for cycle in [each.number for each in piece.cycles] if run.state.plan else [None]:
                owners.setdefault((run.state.run_id, cycle), key)
    mask = runs[-1].state.mask
    steps: defaultdict[object, list[WorkStep]] = defaultdict(list)
    for step in work.steps if work else ():
        key = owners.get((step.run, step.cycle)) or owners.get((step.run, None)) or step
        if key is step and step.subject:
            pieces[step] = Piece("commit", printable(mask.text(step.subject)), [])
        if steps[key] and steps[key][-1].new == step.old:
            step = step._replace(old=steps[key].pop().old)
        steps[key].append(step)
    kept = set(sorted(pieces, key=lambda key: (not pieces[key].cycles, pieces[key].state == "done"))[:most])
    shown = []
    for index, key in enumerate(key for key in pieces if key in kept):
        piece, own_steps = pieces[key], steps[key]
        if work and index < _PIECES_WITH_FILES:
            changes = {step: work.between(step) for step in own_steps}
            own_steps = [step for step in own_steps if changes[step]]  # work that was set aside leaves an empty step
            piece = _with_files(piece, [file for files in changes.values() for file in files], mask)
        if work and own_steps and len(pieces) > 1:  # the whole change has its command already
            piece.rows.append(("diff", [f"`{printable(work.command_for(step))}`" for step in own_steps]))
        shown.append(piece)
    return shown, len(pieces) - len(shown)


def _with_files(piece: Piece, files: list[FileChange], mask: Mask) -> Piece:
    size = [f"{totals(files)}; the first {_FILES_NAMED} are below"] if len(files) > _FILES_NAMED else []
    return piece._replace(rows=[*piece.rows, ("size", size)], files=mask.over(files[:_FILES_NAMED]))


def _replies(history: RunHistory, most: int) -> Rows:
    """The open questions are not here, but at the top."""
    closed = [question for question in history.questions if not question.is_open]
    rows = [_more(len(closed) - most, "question", history.state)]
    for question in closed[-most:]:
        when = f"cycle {question.cycle:,}" if question.cycle else "before the first cycle"
        rows += [
            ("asked", excerpt(f"{when}, {question.asked.kind}: {question.asked.text}", lines=10)),
            ("command", excerpt(question.asked.command or "", lines=10)),
            ("reply", [question.outcome]),
        ]
    return rows + [("told", excerpt(f"to {whom}: {text}", lines=20)) for whom, text in history.told.values()]


def _cycles(history: RunHistory, most: int, told: str) -> tuple[CycleTable | None, int]:
    """Every cycle or, of a plan, those that have something to add to their items. Also how many are left out."""
    state, has_measure = history.state, phrases.is_about_a_measure(history.state)
    with_caveat = {cycle for cycle, _ in state.caveats.values()}

    def notes(cycles: list[Cycle]) -> list[tuple[str, str]]:
        cycle, last = cycles[0], cycles[-1]
        if cycle is not last:
            gains = sum(each.gained for each in cycles)
            found = plural(gains, "new best") if gains else "no new best"
            return [(f"cycles {cycle.number:,}–{last.number:,}, with {found}", "note")]
        is_best, regressed = cycle.gained and has_measure, cycle.regressed_from is not None
        trend = "new best" if is_best else "regression" if regressed else ""
        work = [cycle.worker or "", trend, "" if state.plan else _changes(cycle)]
        news = _news(cycle, told, has_item=state.plan is not None, has_caveat=cycle.number in with_caveat)
        styled = [(work, "good" if is_best else ""), (list(_trouble(cycle)), "trouble"), (news, "note")]
        return [(printable(" · ".join(filter(None, parts))), style) for parts, style in styled if any(parts)]

    if state.plan:
        groups = [[cycle] for cycle in history.cycles if notes([cycle])]
        groups, left_out = groups[-most:], len(groups) - most
    else:
        groups = list(history.abridged(most))
        left_out = sum(len(group) for group in groups if len(group) > 1)
    rows = [(_figures(history, group, has_measure), notes(group)) for group in groups]
    if not rows:
        return None, 0
    if has_measure and history.baseline is not None:
        rows.insert(0, (["start", number(history.baseline), "", ""], []))
    used = [column for column in range(4) if any(cells[column] for cells, _ in rows)]
    columns = [("cycle", "measure", "time", "cost")[column] for column in used]
    return CycleTable(columns, [([cells[column] for column in used], texts) for cells, texts in rows]), left_out


def _figures(history: RunHistory, cycles: list[Cycle], has_measure: bool) -> list[str]:
    cycle, usd, time = cycles[0], history.usd(cycles), duration(history.seconds(cycles))
    cost = "" if usd is None else dollars(usd)
    if len(cycles) > 1:
        return ["…", "", time, cost]
    tokens = "" if cycle.tokens is None else f"{cycle.tokens:,} tok"
    return [f"{cycle.number:,}", series([cycle.measure]) if has_measure else "", time, cost or tokens]


def _changes(cycle: Cycle) -> str:
    count = cycle.checked.changed if cycle.checked else None
    if cycle.checkpoint and cycle.checkpoint.changes:
        return first_few([shorten(change, 80) for change in cycle.checkpoint.changes], count or 0, most=5)
    if count is None:
        return ""
    return f"{plural(count, 'file')} changed" if count else "no file changed"


def _trouble(cycle: Cycle) -> Iterator[str]:
    ended = cycle.ended
    if ended is None:
        yield "not finished"
        return
    if cycle.cut or ended.exit_code != 0:
        error = "" if cycle.cut else last_line(ended.error)
        yield shorten(": ".join(filter(None, [cycle.outcome, error])), 240)
    if cycle.refusal and cycle.refusal.text not in cycle.outcome:
        yield shorten(cycle.refusal.text, 200)
    if ended.result_fault:
        yield shorten(f"invalid result: {ended.result_fault}", 200)
    yield shorten("; ".join(ended.debris), 200)


def _news(cycle: Cycle, told: str, *, has_item: bool, has_caveat: bool) -> list[str]:
    """What its result says that stands nowhere else: under its item, among the caveats, or as a question."""
    if cycle.status == "need_input":
        return []
    made, notes = (shorten(cycle.said(key), 400) for key in ("deliverable", "notes"))
    is_told = (has_item and made_by(cycle)) or printable(made).removesuffix("…") in told
    says = "" if is_told else f"{phrases.claim(cycle) or 'says'}: {made}"
    return [says, f"notes: {notes}" if notes and not has_caveat else ""]
