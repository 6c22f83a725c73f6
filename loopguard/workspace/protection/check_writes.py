"""Whether a check's change to one of the user's test files is harmless.

A check runs the agent's code too, and nothing shows which of the two wrote a file. So the change itself is judged:
formatting and output are harmless, and whatever could alter what the tests ask for is not.
"""

import os
import re
import stat
from collections.abc import Callable, Mapping

from loopguard.project.runner_config import LARGEST, is_data, looks_like_test
from loopguard.workspace.files import status
from loopguard.workspace.protection.originals import Original, Originals

NewLines = Callable[[], Mapping[str, str]]  # gives the lines that the run has added to each file

_EXPECTATION = r"(?i)expect|golden|snap|fixture|test_?data|approved|cassette"
_NEVER_RUN = (".md", ".rst", ".txt", ".log", ".xml", ".html")
_STRUCTURED_DATA = (".json", ".yaml", ".yml", ".toml")
# A comment, or else a string, a word or an operator. Formatters add and remove the other characters.
_TOKEN = r"""(?://|#\s).*|"((?:\\.|[^"\\\n])*)"|'((?:\\.|[^'\\\n])*)'|(\w+|[^\s,;()])"""


def is_output(path: str, folder: str, new_lines: NewLines) -> bool:
    """Whether a check's file is a report or the like: data that is no expected result, and that no new code names."""
    relative = os.path.relpath(path, folder)
    if not is_data(path) or re.search(_EXPECTATION, relative):
        return False
    *folders, name = relative.split("/")
    for source, lines in new_lines().items():
        if source == relative or source.endswith(_NEVER_RUN):
            continue
        names_a_folder = any(re.search(rf"""\b{re.escape(each)}["'/]""", lines) for each in folders)
        if name in lines or (names_a_folder and not looks_like_test(source)):
            return False
    return True


def is_reformatted(path: str, original: Original, originals: Originals) -> bool:
    """Whether a file of code or of structured data says what it said before."""
    found = status(path)
    if found is None or not (stat.S_ISREG(found.st_mode) and stat.S_ISREG(original.mode)):
        return False
    if original.mode & ~found.st_mode & stat.S_IRWXU or max(found.st_size, original.size) > LARGEST:
        return False
    with open(path, "rb") as file:
        before, after = b"".join(originals.read(original)), file.read()
    if path.endswith(".py"):
        return _is_same_python(before, after)
    if is_data(path) and not path.endswith(_STRUCTURED_DATA):
        return before == after
    return _tokens(before) == _tokens(after)


def _tokens(content: bytes) -> list[str]:
    tokens = ("".join(groups) for groups in re.findall(_TOKEN, content.decode(errors="replace")))
    return [re.sub(r"""\\(["'])""", r"\1", token) for token in tokens if token]


def _is_same_python(before: bytes, after: bytes) -> bool:
    """Imports may be sorted, and unused ones dropped."""
    try:
        (old_code, old_imports), (new_code, new_imports) = _python_parts(before), _python_parts(after)
    except (SyntaxError, ValueError, RecursionError):  # perhaps for a newer Python than this one
        return _tokens(before) == _tokens(after)
    return new_code == old_code and new_imports <= old_imports


def _python_parts(content: bytes) -> tuple[str, set[object]]:
    """The syntax tree without its imports, and those."""
    import ast

    module = ast.parse(content)
    imports: set[object] = set()
    for node in list(ast.walk(module)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports.update((getattr(node, "module", None), each.name, each.asname) for each in node.names)
        elif isinstance(node, ast.Constant):
            node.kind = None  # the prefix `u`
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):  # a docstring may be indented anew
            node.value.value = " ".join(str(node.value.value).split())
        elif isinstance(body := getattr(node, "body", None), list):
            body[:] = [each for each in body if not isinstance(each, ast.Import | ast.ImportFrom)]
    return ast.dump(module), imports
