"""Runs tree-sitter-bash, for a bounded time."""

import re
import time

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from loopguard.shell.model import TooComplex

MAX_SECONDS = 1.0  # of processor time; recovery from a long run of syntax errors is quadratic
_CHUNK = 4096
_SPELT = re.compile(r"§([0-9a-f]{2,5}|10[0-9a-f]{4})§")
_BASH = Language(tree_sitter_bash.language())


def for_parser(text: str) -> bytes:
    """The text with every character beyond ASCII spelt out as `§hex§`, which `text_of` reads back.

    The grammar's scanner looks characters up in a table of 256, and can crash the process on a larger one after `{`.
    """
    return re.sub(r"[^\0-\x7f]", lambda character: f"§{ord(character[0]):x}§", text).encode()


def text_of(node: Node) -> str:
    """The node's text, with quoted pieces still swapped out."""
    text = (node.text or b"").decode()
    return text if text.isascii() else _SPELT.sub(lambda code: chr(int(code[1], 16)), text)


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
