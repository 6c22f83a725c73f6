"""Makes a check's command line tell what the shell would hide.

A line exits with the status of its last command, so `ruff check | wc -l` prints 0 and succeeds when ruff is missing.
POSIX sh cannot report the other statuses. So the line is run with a report added to each earlier stage, and with a copy
of what a pipeline's first stage prints. Both go to a stream of their own, and the output stays as it would be.
"""

import os
import re
import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from loopguard.shell.model import TooComplex

if TYPE_CHECKING:
    from tree_sitter import Node

_REPORTS = 7  # a file descriptor
_REPORT = re.compile(rb"\x1eloopguard (\d+) (\d+)\x1e")
_CHAINS = ("list", "pipeline", "redirected_statement", "negated_command")
_OPERATORS = ("|", "&&", "||")
# These succeed whatever they are given, so they are no verdict on it.
_FILTER = r"(?:tee|tail|head|cat|sed|cut|tr|sort|uniq|wc|ts|nl|column|less|more|grep +-\w*v\w*)(?![\w-])"
_NEVER_FAILS = r"(?:true|:|exit 0|echo|printf|cat|tail|rm -\w*f\w*)(?!\S)"


class LineStage(NamedTuple):
    """A command whose exit status the line does not give."""

    text: str
    is_first: bool = False  # of a pipeline, so that its output is copied
    is_piped: bool = True
    is_the_verdict: bool = False  # nothing after it can fail, so its status is the line's true one


class InstrumentedLine(NamedTuple):
    """A line, ready for `sh -c`. With `stages`, stdout has all of its output and stderr has the reports."""

    command: str  # as the user wrote it
    script: str  # what is run
    stages: tuple[LineStage, ...] = ()
    last_command: str | None = None  # one that runs only if the others succeed; it reports as the last stage


class _Part(NamedTuple):
    start: int
    end: int
    before: str  # the operator on each side, if any
    after: str


def instrument(command: str) -> InstrumentedLine:
    """The line with its reports. One that needs none, or that is not safe to add them to, stays as it is."""
    if not re.search(rf"\||&&|[;\n]\s*{_NEVER_FAILS}", command) or re.search(
        rf"<<|\|&|{_REPORTS}[<>]|&{_REPORTS}", command
    ):
        return InstrumentedLine(command, command)
    from loopguard.shell.parser import parse  # loads tree-sitter, which a plain command does not need

    try:
        root = parse(command.encode("ascii", "replace"))  # a byte for each character, so that offsets agree
    except TooComplex:
        return InstrumentedLine(command, command)
    return InstrumentedLine(command, command) if root.has_error else _Rewriter(command, root).result()


def split_reports(data: bytes) -> tuple[bytes, list[tuple[int, int]]]:
    """Split a piece of the reports' stream into the copied output, and each report's stage and status."""
    return _REPORT.sub(b"", data), [(int(stage), int(status)) for stage, status in _REPORT.findall(data)]


class _Rewriter:
    def __init__(self, command: str, root: "Node") -> None:
        self._command = command
        self._root = root
        self._stages: list[LineStage] = []
        self._insertions: list[tuple[int, str]] = []
        self._tee = shutil.which("tee", path=os.defpath)

    def result(self) -> InstrumentedLine:
        statements = [node for node in self._root.named_children if node.type != "comment"]
        if not statements:
            return InstrumentedLine(self._command, self._command)
        for node in _outermost_chains(self._root):
            self._instrument_pipelines(_parts(node), ends_the_line=node == statements[-1])
        last_command = self._instrument_the_end(statements)
        if not self._stages:
            return InstrumentedLine(self._command, self._command)
        script = self._command
        for at, text in sorted(self._insertions, key=lambda insertion: insertion[0])[::-1]:
            script = script[:at] + text + script[at:]
        return InstrumentedLine(self._command, f"exec {_REPORTS}>&2 2>&1; {script}", tuple(self._stages), last_command)

    def _instrument_pipelines(self, parts: list[_Part], *, ends_the_line: bool) -> None:
        """Report the status of each command that is piped into another."""
        for index, part in enumerate(parts):
            if part.after != "|":
                continue
            last = next(later for later in parts[index:] if later.after != "|")
            is_filtered = re.match(_FILTER, self._text(last)) is not None
            is_required = ends_the_line and all(later.after != "||" for later in parts[index:])
            is_first = part.before != "|"
            is_negated = any(self._command[: earlier.start].rstrip().endswith("!") for earlier in parts[: index + 1])
            verdict = is_first and is_filtered and is_required and not is_negated
            report = self._add(LineStage(self._text(part), is_first and self._tee is not None, is_the_verdict=verdict))
            copy = f"| {self._tee} /dev/fd/{_REPORTS} 2>/dev/null " if self._stages[-1].is_first else ""
            self._insertions += [(part.start, f" {{ trap '{report}' EXIT; "), (part.end, f"; }} {copy}")]

    def _instrument_the_end(self, statements: "list[Node]") -> str | None:
        """Report the status before the line's last command, where that command follows `&&` or never fails.

        Return the command in the first case, so that a missing report shows that it did not run.
        """
        parts = _parts(statements[-1])
        last = next(part for part in reversed(parts) if part.before != "|")
        text, earlier = self._command[last.start : parts[-1].end].strip(), self._command[: last.start]
        follows_another = last.before == "||" or (not last.before and len(statements) > 1)
        hides = (
            follows_another
            and last == parts[-1]
            and re.match(_NEVER_FAILS, text)
            and not re.search(r"\bexit\b", earlier)
        )
        if earlier.rstrip().endswith("!") or not (hides or last.before == "&&"):
            return None
        report = self._add(LineStage(earlier.strip(" \t\n;|&"), is_piped=False, is_the_verdict=bool(hides)))
        keep_status = f"loopguard_status=$?; {report.replace('$?', '$loopguard_status')}; (exit $loopguard_status) && :"
        self._insertions.insert(0, (last.start, f" {{ {keep_status}; "))
        self._insertions.append((parts[-1].end, "; }"))
        return None if hides else text

    def _add(self, stage: LineStage) -> str:
        """Note a stage, and return the command that reports its status."""
        self._stages.append(stage)
        return f'printf "\x1eloopguard {len(self._stages) - 1} $?\x1e" >&{_REPORTS}'

    def _text(self, part: _Part) -> str:
        return self._command[part.start : part.end].strip()


def _outermost_chains(root: "Node") -> Iterator["Node"]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if node.type in _CHAINS and node.parent and node.parent.type not in _CHAINS:
            yield node
        waiting += reversed(node.children)


def _parts(chain: "Node") -> list[_Part]:
    """The commands between a chain's operators. The grammar nests them by its own precedence, so only tokens count."""
    tokens, waiting = [], [chain]
    while waiting:
        node = waiting.pop()
        if node.type in _CHAINS:
            waiting += reversed(node.children)
        elif node.type in (*_OPERATORS, "!"):
            tokens.append(node)
    parts, start, before = [], chain.start_byte, ""
    for token in tokens:
        if token.type != "!":
            parts.append(_Part(start, token.start_byte, before, token.type))
            before = token.type
        start = token.end_byte
    return [*parts, _Part(start, chain.end_byte, before, "")]
