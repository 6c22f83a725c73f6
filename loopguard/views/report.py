"""What a report says, in its order: what to do and to look at, then the change, and last the loop.

`report_text.py` and `page.py` only lay it out. Every text here is masked and printable.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loopguard.core.changes import FileChange, Work, WorkStep
from loopguard.core.words import dollars, duration, number, plural, shorten
from loopguard.views import attention, phrases
from loopguard.views.branch import moved_on
from loopguard.views.changes import branch_commands, totals
from loopguard.views.history import CycleRange, CycleRow, RunHistory, Subject
from loopguard.views.status import SeenRun, identity, status_sheet
from loopguard.views.text import Rows, excerpt, for_job, printable, printable_lines

_OF_THE_LOOP = ("measure", "used", "quota")  # among the card's rows
_LASTING = ("review", "caveat", "tests", "untested", "deps")  # what holds for as long as a run's work is unmerged
_COMMITS_NAMED, _FILES_NAMED = 10, 20
_PIECES_WITH_FILES = 100  # each takes calls of git; the later ones have only the command


class Piece(NamedTuple):
    """An item of the plan, the task of a run that has none, or a commit that no run made."""

    state: str
    title: str
    rows: Rows
    files: list[FileChange]


class CycleTable(NamedTuple):
    """Each row has its figures, and notes. A note has a style: `good`, `trouble`, `note`, or none."""

    columns: list[str]
    rows: list[tuple[list[str], list[tuple[str, str]]]]


class Section(NamedTuple):
    heading: str
    rows: Rows
    commands: Sequence[tuple[str, str]] = ()
    pieces: Sequence[Piece] = ()
    cycles: CycleTable | None = None
    is_for_sharing: bool = True  # False: it is of use only on this machine


class Report(NamedTuple):
    job: str
    title: str
    colour: str
    lead: Rows
    next_step: Rows
    sections: list[Section]


def report(
    history: RunHistory, seen: SeenRun, work: Work | None = None, earlier: Sequence[RunHistory] = (), *, most: int = 40
) -> Report:
    """`earlier` are the other runs whose work is on the branch. No list has more than `most` entries."""
    state, sheet = history.state, status_sheet(seen)
    assert state.started is not None
    state.mask.fingerprints += [fingerprint for run in earlier for fingerprint in run.state.mask.fingerprints]
    *facts, next_step = (row for row in sheet.rows if row[0].partition(" ")[0] not in attention.KINDS)
    commands, to_merge = list(sheet.commands), branch_commands(state)
    if work and not work.is_branch:  # it has been merged or discarded since, or a later run has had it
        commands = [each for each in commands if each not in to_merge]
    elif to_merge and to_merge[0] in commands and not any(next_step[1]):
        commands.remove(to_merge[0])
        next_step = "next", ["To {}: `{}`".format(*to_merge[0])]
    figures = [*(row for row in facts if row[0] in _OF_THE_LOOP), *history.gain_rows()]
    looks = _looks(history, earlier, work, "\n".join(dict(facts)["why"]), most)
    pieces, items_left_out = _pieces([*earlier, history], work, most)
    cycles, cycles_left_out = _cycles(history, most, told=_texts(facts, pieces[-1:]))
    sections = [
        Section("Needs a look", looks),
        Section("Commands", [], commands, is_for_sharing=False),
        Section("The change", [*_size(history, work), _more(items_left_out, "item")], pieces=pieces),
        Section("Questions and replies", _replies(history, most)),
        Section("The loop", [*figures, _more(cycles_left_out, "cycle")], cycles=cycles),
        Section("The run", identity(seen), is_for_sharing=False),
    ]
    name = state.started.name
    job = os.path.basename(state.started.folder) + ("" if name == "default" else f" · {name}")
    lead = [row for row in facts if row[0] not in _OF_THE_LOOP and not any(row in piece.rows for piece in pieces)]
    filled = [each for each in sections if each.commands or each.pieces or any(any(lines) for _, lines in each.rows)]
    return Report(printable(job), sheet.title, sheet.colour, lead, [next_step], filled)


def _more(count: int, noun: str) -> tuple[str, list[str]]:
    return "more", [f"`loopguard report --all` lists {plural(count, f'more {noun}')}"] if count > 0 else []


def _texts(rows: Rows, pieces: list[Piece]) -> str:
    """All that these say, with its lines joined."""
    rows = [*rows, *(row for piece in pieces for row in [("", [piece.title]), *piece.rows])]
    return " ".join(word for _, lines in rows for line in lines for word in line.split())


def _looks(history: RunHistory, earlier: Sequence[RunHistory], work: Work | None, why: str, most: int) -> Rows:
    left = history.state.branch
    at_the_end = for_job(left.moved_on, history.state.started.name) if left and history.state.started else None
    found = [(kind, text) for kind, text in attention.concerns(history.state) if text != at_the_end]  # `work` is newer
    found += _about_the_branch(history, earlier, work)
    current = set(found)
    for run in earlier:
        lasting = (concern for concern in attention.concerns(run.state) if concern.kind in _LASTING)
        found += [(kind, f"in an earlier run: {text}") for kind, text in lasting if (kind, text) not in current]
    entries = attention.in_order((kind, "\n".join(printable_lines(text))) for kind, text in found)
    rows = []
    for kind, texts in attention.by_kind(entries, besides=why).items():
        rows += [(kind, excerpt(text, lines=12)) for text in texts[:most]]
        rows.append((kind, _more(len(texts) - most, "note")[1]))
    return rows


def _about_the_branch(
    history: RunHistory, earlier: Sequence[RunHistory], work: Work | None
) -> Iterator[tuple[str, str]]:
    assert history.state.started is not None
    if work and work.moved_on:
        yield "branch", for_job(moved_on(work.start, work.moved_on), history.state.started.name)
    if earlier:
        yield "branch", f"a merge also brings the work of {plural(len(earlier), 'earlier run')}, which is shown here"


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
    subjects: dict[object, Subject] = {}
    owners: dict[tuple[str, int | None], object] = {}
    for run in runs:
        for subject in run.subjects():
            if subject.cycles or (run is runs[-1] and subject.state != "done"):
                subjects[subject.key] = subject
            for cycle in subject.cycles if run.state.plan else [None]:
                owners.setdefault((run.id, cycle), subject.key)
    steps: defaultdict[object, list[WorkStep]] = defaultdict(list)
    for step in work.steps if work else ():
        key = owners.get((step.run, step.cycle)) or owners.get((step.run, None)) or step
        if key is step and step.subject:
            subjects[step] = Subject(step, "commit", printable(runs[-1].state.mask.text(step.subject)), [], [])
        if steps[key] and steps[key][-1].new == step.old:
            step = step._replace(old=steps[key].pop().old)
        steps[key].append(step)
    ranked = sorted(subjects.values(), key=lambda subject: (not subject.cycles, subject.state == "done"))
    kept = {subject.key for subject in ranked[:most]}
    pieces = [
        _piece(subjects[key], steps[key], work, runs[-1], has_files=index < _PIECES_WITH_FILES)
        for index, key in enumerate(key for key in subjects if key in kept)
    ]
    if len(subjects) == 1:  # the whole change has its command already
        pieces = [piece._replace(rows=[row for row in piece.rows if row[0] != "diff"]) for piece in pieces]
    return pieces, len(subjects) - len(pieces)


def _piece(subject: Subject, steps: list[WorkStep], work: Work | None, run: RunHistory, *, has_files: bool) -> Piece:
    if work is None:
        return Piece(subject.state, subject.title, subject.rows, [])
    files: list[FileChange] = []
    if has_files:
        changes = [(step, work.between(step)) for step in steps]
        steps = [step for step, changed in changes if changed]  # work that was set aside leaves an empty step
        files = [file for _, changed in changes for file in changed]
    rows = list(subject.rows)
    if len(files) > _FILES_NAMED:
        rows.append(("size", [f"{totals(files)}; the first {_FILES_NAMED} are below"]))
    if steps:
        rows.append(("diff", [f"`{printable(work.command_for(step))}`" for step in steps]))
    return Piece(subject.state, subject.title, rows, run.state.mask.over(files[:_FILES_NAMED]))


def _replies(history: RunHistory, most: int) -> Rows:
    """The open questions are not here, but at the top."""
    closed = [question for question in history.questions if not question.is_open]
    rows = [_more(len(closed) - most, "question")]
    for question in closed[-most:]:
        rows += [
            ("asked", excerpt(f"{question.title}: {question.asked.text}", lines=10)),
            ("command", excerpt(question.asked.command or "", lines=10)),
            ("reply", [question.outcome]),
        ]
    return rows + [("told", excerpt(f"{row.title}: {row.text}", lines=20)) for row in history.told.values()]


def _cycles(history: RunHistory, most: int, told: str) -> tuple[CycleTable | None, int]:
    """Every cycle or, of a plan, those that have something to add to their items. Also how many are left out."""
    has_measure, has_plan = phrases.is_about_a_measure(history.state), history.state.plan is not None
    with_caveat = {caveat.cycle for caveat in history.state.remarks.caveats.values()}

    def is_told(cycle: int, label: str, text: str) -> bool:
        if label == "notes":
            return cycle in with_caveat
        return (has_plan and label in ("says", "says done")) or text.removesuffix("…") in told

    def notes(entry: CycleRow | CycleRange) -> list[tuple[str, str]]:
        if isinstance(entry, CycleRange):
            return [(entry.text, "note")]
        trend = entry.trend if has_measure or entry.regressed else ""
        work = " · ".join(filter(None, [entry.worker, trend, "" if has_plan else entry.changes]))
        news = " · ".join(f"{label}: {text}" for label, text in entry.said if not is_told(entry.number, label, text))
        styled = [(work, "good" if trend == "new best" else ""), (entry.trouble, "trouble"), (news, "note")]
        return [note for note in styled if note[0]]

    entries: list[CycleRow | CycleRange]
    if has_plan:
        entries = [row for row in history.rows if notes(row)]
        entries, left_out = entries[-most:], len(entries) - most
    else:
        entries = list(history.abridged(most))
        left_out = sum(len(entry.rows) for entry in entries if isinstance(entry, CycleRange))
    rows = [(_figures(entry, has_measure), notes(entry)) for entry in entries]
    if not rows:
        return None, 0
    if has_measure and history.baseline is not None:
        rows.insert(0, (["start", number(history.baseline), "", ""], []))
    used = [column for column in range(4) if any(cells[column] for cells, _ in rows)]
    columns = [("cycle", "measure", "time", "cost")[column] for column in used]
    return CycleTable(columns, [([cells[column] for column in used], texts) for cells, texts in rows]), left_out


def _figures(entry: CycleRow | CycleRange, has_measure: bool) -> list[str]:
    cost = "" if entry.usd is None else dollars(entry.usd)
    if isinstance(entry, CycleRange):
        return ["…", "", duration(entry.seconds), cost]
    measure = "?" if entry.measure is None else number(entry.measure)
    tokens = "" if entry.tokens is None else f"{entry.tokens:,} tok"
    return [f"{entry.number:,}", measure if has_measure else "", duration(entry.seconds), cost or tokens]
