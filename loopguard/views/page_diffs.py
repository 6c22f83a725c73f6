"""Each cycle's diff in the HTML report, folded."""

from html import escape

from loopguard.core.changes import CycleChanges, FileChange, RunChanges
from loopguard.core.state import RunState
from loopguard.core.text.words import plural
from loopguard.views.changes import command, counts
from loopguard.views.text import printable, printable_lines

_TAGS = {"+": "ins", "-": "del"}


def folded_diffs(changes: RunChanges | None, state: RunState) -> str:
    """A fold for each cycle that changed a file."""
    return "".join(_cycle(cycle, state) for cycle in changes.cycles) if changes else ""


def _cycle(cycle: CycleChanges, state: RunState) -> str:
    body = "".join(map(_file, cycle.files))
    if cycle.file_count > len(cycle.files) or not all(file.patch or file.note for file in cycle.files):
        whole = escape(command(f"diff {cycle.since} {cycle.cycle}", state))
        body += f'<p class="note">Not all of it fits here. See <code>{whole}</code></p>'
    return f"<details><summary>cycle {cycle.cycle:,}: {plural(cycle.file_count, 'file')}</summary>{body}</details>\n"


def _file(file: FileChange) -> str:
    heading = f'<p class="changes">{file.letter} {escape(printable(file.path))} · {escape(counts(file))}</p>'
    _, start, hunks = file.patch.partition("\n@@")
    if not start:
        return heading
    lines = printable_lines(f"@@{hunks}".replace("\r\n", "\n").removesuffix("\n"))
    return heading + "<pre>" + "\n".join(map(_line, lines)) + "</pre>"


def _line(line: str) -> str:
    tag = _TAGS.get(line[:1])
    return f"<{tag}>{escape(line)}</{tag}>" if tag else escape(line)
