"""Runs tree-sitter-bash, for a bounded time."""

import time

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from loopguard.gate.verdict import TooComplex

MAX_SECONDS = 1.0  # of processor time; recovery from a long run of syntax errors is quadratic
_CHUNK = 4096
_BASH = Language(tree_sitter_bash.language())


def parse(code: bytes) -> Node:
    """The root of the syntax tree; raises TooComplex where the parser takes too long."""
    deadline = time.thread_time() + MAX_SECONDS
    try:
        # The parser can be halted only if it reads through a callback.
        tree = Parser(_BASH).parse(
            lambda offset, _: code[offset : offset + _CHUNK], progress_callback=lambda *_: time.thread_time() > deadline
        )
    except ValueError:
        raise TooComplex("too long") from None
    return tree.root_node
