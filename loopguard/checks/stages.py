"""Makes a check's command line tell what the shell would hide: the status and the output of each of its stages.

A line exits with the status of its last command, so `ruff check | wc -l` prints 0 and succeeds when ruff is missing.
POSIX sh cannot report the other statuses. So the line is run with marks added, which the reader takes out again:

- Each of the line's own pipelines is a stage. A mark in the output says where it begins, and how the one before ended.
- Each command that is piped into another is a stage too. Its marks go to a second stream, with a copy of what a
  pipeline's first command prints. This holds at any depth, also in the text of an `sh -c`.
"""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from signal import SIGPIPE
from typing import TYPE_CHECKING, NamedTuple

from loopguard.checks.definition import Definition, names_program
from loopguard.checks.reading import Reading
from loopguard.core.words import shorten
from loopguard.shell.model import Options, TooComplex, program_of

if TYPE_CHECKING:
    from tree_sitter import Node

# A stage begins, with the status so far, or a piped one ends, with its own.
MARK = re.compile(rb"\x1eloopguard (begin|end) (\d{1,6}) (\d{1,3})\x1f")
_UNFINISHED_MARK = re.compile(rb"\x1e[a-z0-9 ]{0,30}\Z")

_COPIES, _OUTPUT = 7, 8  # file descriptors, which the line's own redirections leave as they are
_MARKER = r"""loopguard_mark() { set -- "$1" "$2" $?; printf '\036loopguard %s %s %s\037' "$@"; return "$3"; }; """
_PRELUDE = f"exec {_COPIES}>&2 2>&1 {_OUTPUT}>&1; {_MARKER}"
_SHELLS = ("sh", "bash", "dash")  # in which the marks are known to work
_LITERAL = r""""(?:[^"\\$`]|\\[^$`\n])*"|'[^']*'"""
_BLOCKS = ("program", "subshell", "compound_statement")
_CHAINS = ("list", "pipeline", "redirected_statement", "negated_command")
_OPERATORS = ("|", "&&", "||")
SEARCHES = r"[ef]?grep|rg|ag|ack|pgrep|expr|diff"  # these exit with 1 when they have worked
# These succeed whatever they are given, so they are no verdict on it.
_FILTER = r"(?:tee|tail|head|cat|sed|cut|tr|sort|uniq|wc|ts|nl|column|less|more|grep +-\w*v\w*)(?![\w-])"
_NEVER_FAILS = r"(?:true|:|exit 0|echo|printf|cat|tail|rm -\w*f\w*)(?!\S)"


@dataclass(eq=False)
class LineStage:
    """A pipeline of the line, or a command that is piped into another."""

    text: str
    output: Reading
    follows: str = ""  # the operator before it, if any
    is_piped: bool = False
    is_excused: bool = False  # after `!` or inside `$(...)`, where the line itself says what its failure means
    is_the_verdict: bool = False  # the line would fail with it, but for commands that never fail
    is_alone_before_or: bool = False  # it starts a statement, and `||` follows
    span: slice | None = None  # of a pipeline of the line's own
    status: int | None = None  # once it has run. In a loop, its first failure

    @property
    def has_failed(self) -> bool:
        """SIGPIPE only means that `head`, say, had read enough."""
        return self.status not in (0, 128 + SIGPIPE)

    @property
    def exit(self) -> str:
        return f"`{shorten(self.text, 100)}` exited with {self.status}"

    def is_only(self, *programs: str) -> bool:
        """Whether it is one call of one of these programs, so that its status is that program's own."""
        return any(names_program(self.text, each) for each in programs) and not re.search(r"[;|\n]|&&", self.text)


class MarkedLine:
    """One run of a line. Give `script` to `sh -c`, and its streams to `take`. `pattern` is the user's own `measure`."""

    def __init__(self, command: str, definition: Definition, pattern: str | None = None) -> None:
        self.command = command
        self.definition = definition
        retries = definition.retries_tests
        self.output = Reading(pattern, retries=retries)
        self.piped = Reading(retries=retries)  # what the first commands of its pipelines printed
        self.stages: list[LineStage] = []  # the line's own pipelines come last, in order
        try:
            marked = _Rewriter(command, self.stages, retries=retries).whole_line()
        except RecursionError:  # brackets nested by the hundred
            marked, self.stages = command, []
        self.script = _PRELUDE + marked if self.stages else command
        self.at_work: dict[int, LineStage] = {}  # by stream, the stage that began last
        self._unfinished = {1: b"", 2: b""}

    def take(self, stream: int, data: bytes) -> None:
        """Receive a piece of the output (1), or of the copies (2). With no `stages`, stderr belongs in the output."""
        data, start = self._unfinished[stream] + data, 0
        for mark in MARK.finditer(data):
            self._feed(stream, data[start : mark.start()])
            start = mark.end()
            if int(mark[2]) < len(self.stages):
                self._take_mark(stream, mark[1] == b"begin", self.stages[int(mark[2])], int(mark[3]))
        unfinished = _UNFINISHED_MARK.search(data, start) if self.stages else None
        self._unfinished[stream] = unfinished[0] if unfinished else b""
        self._feed(stream, data[start : unfinished.start() if unfinished else None])

    @property
    def unreached(self) -> list[LineStage]:
        """Its own pipelines after the last that began."""
        return self.stages[self.stages.index(self.at_work[1]) + 1 :] if 1 in self.at_work else []

    def without(self, stage: LineStage) -> str:
        """The command with `:` in the place of one of its own pipelines."""
        assert stage.span
        return f"{self.command[: stage.span.start]} : {self.command[stage.span.stop :]}"

    def _take_mark(self, stream: int, begins: bool, stage: LineStage, status: int) -> None:
        if not begins:
            stage.status = stage.status or status
            return
        if stream == 1 and stream in self.at_work:
            self.at_work[stream].status = status
        self.at_work[stream] = stage

    def _feed(self, stream: int, data: bytes) -> None:
        (self.output if stream == 1 else self.piped).feed(data)
        if stream in self.at_work:
            self.at_work[stream].output.feed(data)


class _Pipeline(NamedTuple):
    start: int  # at its `!`, if it has one
    follows: str
    commands: list[slice]
    nodes: list["Node"]  # of those commands, and of their redirections
    is_negated: bool = False


class _Rewriter:
    """Adds the marks to a shell's text, and its stages to a list. Where marks are not safe, it adds none."""

    def __init__(self, text: str, stages: list[LineStage], *, retries: bool) -> None:
        self._text = text
        self._stages = stages
        self._retries = retries
        self._edits: list[tuple[int, int, str]] = []  # a start, a stop, and what takes their place

    def whole_line(self) -> str:
        if (root := _parsed(self._text)) is None:
            return self._text
        self._mark_pipes(root, decides=True, is_excused=False)
        own, deciding = _own_pipelines(root), self._deciding(root)
        for pipeline, following in zip_longest(own, own[1:]):
            start, stop = pipeline.start, pipeline.commands[-1].stop
            stage = LineStage(
                self._text[start:stop].strip(),
                Reading(retries=self._retries),
                pipeline.follows,
                is_excused=pipeline.is_negated,
                is_the_verdict=pipeline in deciding,
                is_alone_before_or=not pipeline.follows and following is not None and following.follows == "||",
                span=slice(start, stop),
            )
            # `&& :` keeps `set -e` from acting on the status that the mark passes on.
            self._edits.insert(0, (start, start, f" {{ loopguard_mark begin {len(self._stages)} >&{_OUTPUT} && :; "))
            self._edits.append((stop, stop, "; } "))
            self._stages.append(stage)
        return self._edited()

    def _edited(self) -> str:
        text = self._text
        for start, stop, new in sorted(self._edits, key=lambda edit: edit[0])[::-1]:
            text = text[:start] + new + text[stop:]
        return text

    def _mark_pipes(self, node: "Node", *, decides: bool, is_excused: bool) -> None:
        """Mark each piped command inside a node. If that `decides`, the line would fail with it."""
        if word := _script_of_a_shell(node):
            self._mark_script(word, decides=decides, is_excused=is_excused)
        deciding = self._deciding(node) if decides and node.type in _BLOCKS else []
        for pipeline in (pipeline for child in node.named_children for pipeline in _pipelines(child)):
            has_excuse = is_excused or pipeline.is_negated or node.type == "command_substitution"
            is_plain = len(pipeline.commands) == 1 or self._begins(pipeline.commands[-1], _FILTER)
            is_the_verdict = pipeline in deciding and is_plain and not has_excuse
            for index in range(len(pipeline.commands) - 1):
                self._mark_piped_command(pipeline, index, decides=is_the_verdict, is_excused=has_excuse)
            for part in pipeline.nodes:
                self._mark_pipes(part, decides=is_the_verdict and part is pipeline.nodes[0], is_excused=has_excuse)

    def _mark_script(self, word: "Node", *, decides: bool, is_excused: bool) -> None:
        """The text of an `sh -c` is judged as if it stood in brackets."""
        (text,) = shlex.split(self._text[word.start_byte : word.end_byte])
        inner = _Rewriter(text, self._stages, retries=self._retries)
        if root := _parsed(text):
            inner._mark_pipes(root, decides=decides, is_excused=is_excused)
        if inner._edits:
            self._edits.append((word.start_byte, word.end_byte, shlex.quote(_MARKER + inner._edited())))

    def _mark_piped_command(self, pipeline: _Pipeline, index: int, *, decides: bool, is_excused: bool) -> None:
        command, number = pipeline.commands[index], len(self._stages)
        text = self._text[command].strip()
        is_a_search = index > 0 and re.search(rf"\b(?:{SEARCHES})\b", text)
        output, follows = Reading(retries=self._retries), "|" if index else pipeline.follows
        is_the_verdict = decides and not is_a_search
        stage = LineStage(text, output, follows, is_piped=True, is_excused=is_excused, is_the_verdict=is_the_verdict)
        self._stages.append(stage)
        opening, closing = f" {{ trap 'loopguard_mark end {number} >&{_COPIES}' EXIT; ", "; } "
        if index == 0 and (tee := shutil.which("tee", path=os.defpath)):
            opening += f"loopguard_mark begin {number} >&{_COPIES} && :; "
            closing += f"| {tee} /dev/fd/{_COPIES} 2>/dev/null "
        self._edits += [(command.start, command.start, opening), (command.stop, command.stop, closing)]

    def _deciding(self, block: "Node") -> list[_Pipeline]:
        """The last pipeline that can fail, and those that `&&` joins to it. With an `exit`, the line has decided."""
        own = _own_pipelines(block)
        end = len(own)
        while end > 1 and len(own[end - 1].commands) == 1 and self._begins(own[end - 1].commands[0], _NEVER_FAILS):
            if re.search(r"\bexit\b", self._text[: own[end - 1].start]):
                break
            end -= 1
        start = end - 1
        while start > 0 and own[start].follows == "&&":
            start -= 1
        return own[start:end]

    def _begins(self, command: slice, pattern: str) -> bool:
        return re.match(rf"(?:\w+=\S* +)*(?:/(?:usr/)?bin/)?{pattern}", self._text[command].strip()) is not None


def _parsed(text: str) -> "Node | None":
    """None if the text needs no marks, or if it is not safe to add them."""
    descriptor = f"[{_COPIES}{_OUTPUT}]"
    if not re.search(r"[|;!\n]|&&", text) or re.search(rf"<<|\|&|\b{descriptor}[<>]|&{descriptor}", text):
        return None
    from loopguard.shell.source import parse

    try:
        root = parse(text.encode("ascii", "replace"))  # a byte for each character, so that offsets agree
    except TooComplex:
        return None
    return None if root.has_error else root


def _script_of_a_shell(node: "Node") -> "Node | None":
    """If the node is an `sh -c`: its text, where that is one quote with nothing to expand.

    A wrapper that is not plain may close the marks' descriptor as `sudo` does, or read their braces as `hatch` does.
    """
    if node.type != "command":
        return None
    from loopguard.shell.wrappers import PLAIN_WRAPPERS, command_starts

    words = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
    argv = [(word.text or b"").decode() for word in words]
    starts = command_starts(argv)
    *wrappers, program = (program_of(argv[start]) for start in starts)
    options = Options(argv[starts[-1] + 1 :], "-o -O", stop=True)
    if not (program in _SHELLS and set(wrappers).issubset(PLAIN_WRAPPERS) and options.has("-c") and options.operands):
        return None
    return words[-len(options.operands)] if re.fullmatch(_LITERAL, options.operands[0]) else None


def _own_pipelines(block: "Node") -> list[_Pipeline]:
    """The pipelines of a line or a pair of brackets, but for those that run in the background."""
    found = []
    for node, following in pairwise([*block.children, None]):
        if node and node.is_named and node.type != "comment" and not (following and following.type == "&"):
            found += _pipelines(node)
    return found


def _pipelines(chain: "Node") -> list[_Pipeline]:
    """The pipelines between a chain's operators. The grammar nests them by its own precedence, so only tokens count."""
    pipelines, start = [_Pipeline(chain.start_byte, "", [], [])], chain.start_byte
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
                pipelines.append(_Pipeline(start, node.type, [], []))
        elif node.type != "comment":
            pipelines[-1].nodes.append(node)
    pipelines[-1].commands.append(slice(start, chain.end_byte))
    return pipelines
