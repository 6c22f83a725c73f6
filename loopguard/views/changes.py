"""What a run changed in the user's files: as a patch, as counts, and as the commands that get files back."""

import shlex
from collections.abc import Iterator

from loopguard.core.changes import FileChange
from loopguard.core.state import RunState
from loopguard.core.words import PATHS_NAMED, first_few, plural
from loopguard.views.text import Commands, Screen, printable

_VERBS = {"A": "added", "D": "deleted", "M": "changed"}
_STYLES = {"+": "green", "-": "red", "@": "dim", "d": "bold", "#": "yellow"}


def command_for_run(words: str, state: RunState) -> str:
    """A `diff` or `restore` command that names its run, so that it still means the same after later runs."""
    return f"loopguard {words} --run {state.run_id}"


def lost_files(state: RunState) -> Iterator[str]:
    lost = state.lost
    if lost.saved:
        yield f"files of yours that git does not track: {first_few(lost.saved, lost.saved_count)}"
    if lost.edits:
        yield f"your uncommitted edits to {first_few(lost.edits, lost.edits_count)}"
    if lost.unsaved:
        yield f"too large or unreadable, so there is no copy: {first_few(lost.unsaved, lost.unsaved_count)}"


def lost_commands(state: RunState) -> Commands:
    """The command that brings those files back, with what it does."""
    lost = state.lost
    paths = lost.saved + lost.edits
    if not paths:
        return []
    are_plain = all(path.isprintable() and not set(path) & set("`|") for path in paths)
    command = command_for_run("restore lost", state)
    if lost.checkpoint and are_plain and len(paths) <= PATHS_NAMED:
        command = f"{command_for_run(f'restore {lost.checkpoint}', state)} -- {shlex.join(paths)}"
    return [("bring your files back", command)]


def branch_commands(state: RunState) -> Commands:
    """The commands that take a worktree's work or throw it away, each with what it does."""
    started = state.started
    if started is None or started.branch is None or started.worktree is None:
        return []
    if not (state.branch.is_ahead if state.branch and state.ended else state.cycle):
        return []
    job = "" if started.name == "default" else f" --name {shlex.quote(started.name)}"
    branch, worktree = shlex.quote(started.branch), started.worktree.rpartition("/")[2]
    pull_request = f"gh pr create --head {branch} --fill --body-file -"
    is_finished = state.ended is not None and state.ended.exit_code == 0
    return [
        (f"check and merge the {'work' if is_finished else 'unfinished work'}", f"loopguard merge{job}"),
        ("open a pull request", f"git push origin {branch} && loopguard report{job} --markdown | {pull_request}"),
        ("discard the work", f"git worktree remove --force {worktree} && git branch -D {branch}"),
    ]


def stat(files: list[FileChange]) -> list[str]:
    """A line for each file, and the totals."""
    names = [printable(file.path) for file in files]
    width = min(max(map(len, names)), 60)
    lines = [f"{file.letter} {name:<{width}}  {counts(file)}" for file, name in zip(files, names, strict=True)]
    return [*lines, totals(files)]


def file_line(file: FileChange) -> str:
    """`M src/a.py  +3 -1`."""
    return f"{file.letter} {printable(file.path)}  {counts(file)}"


def counts(file: FileChange) -> str:
    """`+3 -1`, or why there are no lines to count."""
    return file.note or f"+{file.added:,} -{file.removed:,}"


def patch(files: list[FileChange]) -> str:
    """A patch for `git apply`, after a comment for each file that is not in it."""
    notes = [f"# {_VERBS[file.letter]} {printable(file.path)}: {file.note}\n" for file in files if not file.patch]
    return "".join([*notes, *(file.patch for file in files)])


def coloured_patch(files: list[FileChange], screen: Screen) -> Iterator[str]:
    for line in patch(files).removesuffix("\n").split("\n"):
        yield screen.paint(printable(line.expandtabs()), _STYLES.get(line[:1], ""))


def totals(files: list[FileChange]) -> str:
    added, removed = sum(file.added for file in files), sum(file.removed for file in files)
    return f"{plural(len(files), 'file')} changed, +{added:,} -{removed:,} lines" if files else "no file changed"
