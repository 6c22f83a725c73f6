"""Makes a check's command line tell what the shell would hide: the status and the output of each of its stages.

A line exits with the status of its last command, so `ruff check | wc -l` prints 0 and succeeds when ruff is missing.
POSIX sh cannot report the other statuses. So the line is run with marks added, which the reader takes out again:

- Each of the line's own pipelines is a stage. A mark in the output says where it begins, and how the one before ended.
- Each command that is piped into another is a stage too. Its marks go to a second stream, with a copy of what a
  pipeline's first command prints.
"""

import os
import re
import shutil
from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING, NamedTuple

from loopguard.shell.model import TooComplex

if TYPE_CHECKING:
    from tree_sitter import Node

# A stage begins, with the status so far, or a piped one ends, with its own.
MARK = re.compile(rb"\x1eloopguard (begin|end) (\d{1,6}) (\d{1,3})\x1f")
UNFINISHED_MARK = re.compile(rb"\x1e[a-z0-9 ]{0,30}\Z")

_COPIES, _OUTPUT = 7, 8  # file descriptors, which the line's own redirections leave as they are
_PRELUDE = (
    f"exec {_COPIES}>&2 2>&1 {_OUTPUT}>&1; "
    r"""loopguard_mark() { set -- "$1" "$2" $?; printf '\036loopguard %s %s %s\037' "$@"; return "$3"; }; """
)
_CHAINS = ("list", "pipeline", "redirected_statement", "negated_command")
_OPERATORS = ("|", "&&", "||")
SEARCHES = r"[ef]?grep|rg|ag|ack|pgrep|expr|diff"  # these exit with 1 when they have worked
# These succeed whatever they are given, so they are no verdict on it.
_FILTER = r"(?:tee|tail|head|cat|sed|cut|tr|sort|uniq|wc|ts|nl|column|less|more|grep +-\w*v\w*)(?![\w-])"
_NEVER_FAILS = r"(?:true|:|exit 0|echo|printf|cat|tail|rm -\w*f\w*)(?!\S)"


class LineStage(NamedTuple):
    """A pipeline of the line, or a command that is piped into another."""

    text: str
    follows: str = ""  # the operator before it, if any
    is_piped: bool = False
    is_excused: bool = False  # after `!` or inside `$(...)`, where the line itself says what its failure means
    is_the_verdict: bool = False  # the line would fail with it, but for commands that never fail
    is_alone_before_or: bool = False  # it starts a statement, and `||` follows


class InstrumentedLine(NamedTuple):
    """A line, ready for `sh -c`. With `stages`, stdout has all of its output and stderr has the copies."""

    command: str  # as the user wrote it
    script: str  # what is run
    stages: tuple[LineStage, ...] = ()  # the line's own pipelines come last, in order


class _Pipeline(NamedTuple):
    start: int  # at its `!`, if it has one
    commands: list[slice]
    follows: str
    is_negated: bool


def instrument(command: str) -> InstrumentedLine:
    """The line with its marks. One that needs none, or that is not safe to add them to, stays as it is."""
    descriptor = f"[{_COPIES}{_OUTPUT}]"
    if not re.search(r"[|;!\n]|&&", command) or re.search(rf"<<|\|&|\b{descriptor}[<>]|&{descriptor}", command):
        return InstrumentedLine(command, command)
    from loopguard.shell.source import parse

    try:
        root = parse(command.encode("ascii", "replace"))  # a byte for each character, so that offsets agree
    except TooComplex:
        return InstrumentedLine(command, command)
    return InstrumentedLine(command, command) if root.has_error else _Rewriter(command, root).result()


def without_stage(command: str, text: str) -> str:
    """The line with `:` in the place of each of its own pipelines that reads so."""
    from loopguard.shell.source import parse

    for pipeline in reversed(_own_pipelines(parse(command.encode("ascii", "replace")))):
        start, stop = pipeline.start, pipeline.commands[-1].stop
        if command[start:stop].strip() == text:
            command = f"{command[:start]} : {command[stop:]}"
    return command


class _Rewriter:
    def __init__(self, command: str, root: "Node") -> None:
        self._command = command
        self._root = root
        self._stages: list[LineStage] = []
        self._insertions: list[tuple[int, str]] = []
        self._tee = shutil.which("tee", path=os.defpath)

    def result(self) -> InstrumentedLine:
        own, deciding = _own_pipelines(self._root), self._deciding(self._root)
        for chain, is_substituted in _outermost_chains(self._root):
            for pipeline in _pipelines(chain):
                self._mark_piped_commands(pipeline, pipeline.is_negated or is_substituted, pipeline in deciding)
        for pipeline, following in zip_longest(own, own[1:]):
            text = self._command[pipeline.start : pipeline.commands[-1].stop].strip()
            is_alone = not pipeline.follows and following is not None and following.follows == "||"
            stage = LineStage(text, pipeline.follows, False, pipeline.is_negated, pipeline in deciding, is_alone)
            number = self._add(stage)
            # `&& :` keeps `set -e` from acting on the status that the mark passes on.
            self._insertions.insert(0, (pipeline.start, f" {{ loopguard_mark begin {number} >&{_OUTPUT} && :; "))
            self._insertions.append((pipeline.commands[-1].stop, "; } "))
        script = self._command
        for at, text in sorted(self._insertions, key=lambda insertion: insertion[0])[::-1]:
            script = script[:at] + text + script[at:]
        return InstrumentedLine(self._command, _PRELUDE + script if self._stages else script, tuple(self._stages))

    def _deciding(self, block: "Node") -> list[_Pipeline]:
        """The last pipeline that can fail, and those that `&&` joins to it, also inside the brackets among these.

        With an `exit`, the line has decided.
        """
        own = _own_pipelines(block)
        end = len(own)
        while end > 1 and len(own[end - 1].commands) == 1 and self._begins(own[end - 1].commands[0], _NEVER_FAILS):
            if re.search(r"\bexit\b", self._command[: own[end - 1].start]):
                break
            end -= 1
        start = end - 1
        while start > 0 and own[start].follows == "&&":
            start -= 1
        deciding = own[start:end]
        for pipeline in own[start:end]:
            first, last = pipeline.commands[0], pipeline.commands[-1]
            if not pipeline.is_negated and (first == last or self._begins(last, _FILTER)):
                at = first.stop - len(self._command[first].lstrip())
                opener = block.descendant_for_byte_range(at, at + 1)
                if opener and opener.type in ("(", "{") and opener.parent:
                    deciding += self._deciding(opener.parent)
        return deciding

    def _mark_piped_commands(self, pipeline: _Pipeline, is_excused: bool, decides: bool) -> None:
        *piped, last = pipeline.commands
        for index, command in enumerate(piped):
            is_a_search = index > 0 and re.search(rf"\b(?:{SEARCHES})\b", self._command[command])
            is_the_verdict = decides and not (is_excused or is_a_search) and self._begins(last, _FILTER)
            follows = "|" if index else pipeline.follows
            number = self._add(LineStage(self._command[command].strip(), follows, True, is_excused, is_the_verdict))
            begin, copy = "", ""
            if index == 0 and self._tee:
                begin = f"loopguard_mark begin {number} >&{_COPIES} && :; "
                copy = f"| {self._tee} /dev/fd/{_COPIES} 2>/dev/null "
            self._insertions.append(
                (command.start, f" {{ trap 'loopguard_mark end {number} >&{_COPIES}' EXIT; {begin}")
            )
            self._insertions.append((command.stop, f"; }} {copy}"))

    def _add(self, stage: LineStage) -> int:
        self._stages.append(stage)
        return len(self._stages) - 1

    def _begins(self, command: slice, pattern: str) -> bool:
        return re.match(rf"(?:\w+=\S* +)*(?:/(?:usr/)?bin/)?{pattern}", self._command[command].strip()) is not None


def _own_pipelines(block: "Node") -> list[_Pipeline]:
    """The pipelines of a line or a pair of brackets, but for those that run in the background."""
    found = []
    for node, following in pairwise([*block.children, None]):
        if node and node.is_named and node.type != "comment" and not (following and following.type == "&"):
            found += _pipelines(node)
    return found


def _outermost_chains(root: "Node") -> Iterator[tuple["Node", bool]]:
    """Each chain of commands at any depth, and whether it stands in a command substitution."""
    waiting = [(root, False)]
    while waiting:
        node, is_substituted = waiting.pop()
        if node.type in _CHAINS and node.parent and node.parent.type not in _CHAINS:
            yield node, is_substituted
        waiting += [(child, is_substituted or node.type == "command_substitution") for child in reversed(node.children)]


def _pipelines(chain: "Node") -> list[_Pipeline]:
    """The pipelines between a chain's operators. The grammar nests them by its own precedence, so only tokens count."""
    pipelines, start = [_Pipeline(chain.start_byte, [], "", False)], chain.start_byte
    waiting = [chain]
    while waiting:
        node = waiting.pop()
        if node.type in _CHAINS:
            waiting += reversed(node.children)
        elif node.type == "!":
            pipelines[-1], start = pipelines[-1]._replace(is_negated=True), node.end_byte
        elif node.type in _OPERATORS:
            pipelines[-1].commands.append(slice(start, node.start_byte))
            start = node.end_byte
            if node.type != "|":
                pipelines.append(_Pipeline(start, [], node.type, False))
    pipelines[-1].commands.append(slice(start, chain.end_byte))
    return pipelines
