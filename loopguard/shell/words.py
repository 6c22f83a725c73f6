"""Expands the words of a syntax tree: quotes, tildes, braces, variables and substitutions."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tree_sitter import Node

from loopguard.shell.model import ASSIGNMENT, UNKNOWN, Scope, TooComplex, expand_home, is_known
from loopguard.shell.source import text_of

MAX_VALUE = 4_000_000
MAX_ALTERNATIVES = 512

_BREAK = "\ue00f"  # where an expansion splits into separate arguments
_BRACES = re.compile(r"(?<!\$)\{([^{},]*+,[^{}]*+)\}")
_PARAMETER = re.compile(r"\$\{?(\w+|[@*#?$!-])(?:\[([^\]]*)\])?(:?[-=+?]|%%?|##?)?(.*?)\}?$", re.DOTALL)


@dataclass
class Words:
    literals: dict[int, str]  # puts the quoted pieces back, see `source.py`
    substitute: Callable[[Node, Scope], str]  # walks a `$(...)`, and says what it would print
    step: Callable[[int], None]  # counts work against the limit

    def fields(self, node: Node, scope: Scope) -> list[str]:
        """The arguments that the word becomes."""
        if node.type == "word" and (text := text_of(node)).isascii() and "~" not in text:
            return [text]
        expanded = self._expand(node, scope, split=True)
        if not expanded:
            return [""] if node.type == "string" and "@" not in text_of(node) else []
        has_braces = node.type == "concatenation" and any(child.text == b"{" for child in node.children)
        alternatives = [expand_home(text, scope) for text in _expand_braces(expanded)] if has_braces else [expanded]
        self.step(sum(map(len, alternatives)))
        return [field.translate(self.literals) for text in alternatives for field in text.split(_BREAK) if field]

    def value(self, node: Node, scope: Scope) -> str:
        value = self._expand(node, scope, split=False).replace(_BREAK, " ").translate(self.literals)
        self.step(len(value))
        if len(value) > MAX_VALUE:
            raise TooComplex("too long")
        return value

    def loosely(self, word: str, scope: Scope) -> str:
        """Expand a word that has no tree, because the text around it does not parse."""
        word = expand_home(word, scope).replace('"', "").replace("'", "")
        word = re.sub(r"\$\{?(\w+)\}?", lambda name: scope.variables.get(name[1], UNKNOWN), word)
        return word.translate(self.literals)

    def _expand(self, node: Node, scope: Scope, split: bool) -> str:
        match node.type:
            case "word":
                name = assignment[0] if (assignment := ASSIGNMENT.match(text := text_of(node))) else ""
                return name + expand_home(text[len(name) :], scope)  # as in `dd of=~/x`
            case "raw_string":
                return text_of(node)[1:-1]
            case "string":
                return "".join(self._expand(child, scope, False) for child in node.named_children)
            case "concatenation" | "command_name":
                first, *rest = node.children
                return self._expand(first, scope, split) + "".join(
                    text_of(child) if child.type == "word" else self._expand(child, scope, split) for child in rest
                )
            case "simple_expansion" | "expansion":
                value = self._parameter(node, scope)
            case "command_substitution":
                value = self.substitute(node, scope).rstrip("\n")
            case "process_substitution":
                return self.substitute(node, scope)
            case "brace_expression":
                return text_of(node.named_children[0])  # one number of a range is as good as another
            case _:
                if not node.named_children:
                    return text_of(node)
                for child in node.named_children:
                    self._expand(child, scope, False)
                return UNKNOWN
        self.step(len(value))
        return _BREAK.join(re.split(r"\s+", value)) if split else value

    def _parameter(self, node: Node, scope: Scope) -> str:
        operand = "".join(self._expand(child, scope, False) for child in node.named_children[1:])
        parts = _PARAMETER.match(text_of(node).strip())
        if not parts:
            return UNKNOWN
        name, index, operator, rest = parts.groups()
        value = _lookup(name, index, scope)
        if operator is None:
            is_unset = value is None and scope.lacks(name) and name not in scope.tested
            if is_unset and not rest and scope.unset is not None:
                scope.unset.append(name)
                return ""
            return UNKNOWN if value is None or rest else value
        if operator[-1] in "-=":
            if operator[-1] == "=" and not value:
                scope.variables[name] = operand.translate(self.literals)
                scope.unsure.add(name)
            return value or operand
        if operator[-1] == "+":
            return operand if value else ""
        if value is None:
            return UNKNOWN
        if operator[-1] == "?":
            return value or UNKNOWN
        return _trim(value, operator, rest.translate(self.literals))


def _lookup(name: str, index: str | None, scope: Scope) -> str | None:
    if name in scope.arrays:
        items = scope.arrays[name]
        if index in ("@", "*"):
            return _BREAK.join(items)
        return "".join(items[int(index or 0) :][:1]) if (index or "0").isdecimal() else None
    if name == "PWD":
        return scope.cwd
    if scope.parameters is not None and (name not in scope.unsure or scope.parameters[1:]):
        if name in ("@", "*"):
            return _BREAK.join(scope.parameters[1:])
        if name == "#":
            return str(len(scope.parameters) - 1)
        if name.isdecimal():
            return "".join(scope.parameters[int(name) :][:1])
    value = scope.variables.get(name, scope.inherited.get(name))
    return None if not value and name in scope.unsure else value  # an empty guess would make `$dir/x` absolute


def _trim(value: str, operator: str, pattern: str) -> str:
    """`${value%pattern}` and its three siblings."""
    if not is_known(value) or len(value) > 1000 or "$" in pattern:
        return UNKNOWN
    cuts = range(len(value) + 1)
    for cut in reversed(cuts) if operator in ("%", "##") else cuts:
        kept, dropped = (value[:cut], value[cut:]) if operator[0] == "%" else (value[cut:], value[:cut])
        if fnmatchcase(dropped, pattern):
            return kept
    return value


def _expand_braces(word: str) -> list[str]:
    done, pending = [], [word]
    while pending:
        text = pending.pop()
        if braces := _BRACES.search(text):
            pending += [text[: braces.start()] + item + text[braces.end() :] for item in braces[1].split(",")[::-1]]
        else:
            done.append(text)
        if len(done) + len(pending) > MAX_ALTERNATIVES:
            raise TooComplex("too long")
    return done
