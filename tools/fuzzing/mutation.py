"""Making odd inputs out of valid ones."""

import ast
import json
import re
from pathlib import Path
from random import Random

_ODD_TEXT = [
    *"\n\r\t \0\"'`\\$(){}[]<>|&;:,.-+*#=/_0159²٣é\u00a0\u2028\ufeff\ud800😀",
    *("\x1b[31m", "\x1b]", "1e999", "NaN", "-1", "0.0000000001", "9" * 30, "9" * 5000, "$(", "${", "<<", "<!--"),
]
_ODD_VALUES = [None, True, -1, 0, 1.5, 10**30, 1e308, float("nan"), "", "7", "\ud800", [], {}, [[]], [{}], [None]]


class Mutator:
    """Edits seeds with the words that the parser's own source holds."""

    def __init__(self, random: Random, seeds: list[str], sources: list[Path]) -> None:
        self._random, self._seeds = random, seeds
        nodes = (node for path in sources for node in ast.walk(ast.parse(path.read_text())))
        strings = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
        self._words = sorted({word for text in strings if len(text) < 200 for word in re.findall(r"[-\w.]+", text)})

    def mutant(self) -> str:
        """A seed after a few edits."""
        text = self._random.choice(self._seeds)
        for _ in range(self._random.randint(1, 6)):
            text = self._edit_json(text) if text[:1] == "{" and self._random.random() < 0.7 else self._edit(text)
        return text

    def pump(self) -> tuple[str, str, str]:
        """A start, a part to repeat and an end: the shape on which a parser goes quadratic, if it ever does."""
        text = self._random.choice(self._seeds) if self._random.random() < 0.7 else self.mutant()
        start, end = self._span(text)
        part = self._random.choice([text[start:end], self._piece(), self._piece() + self._piece()]) or " "
        return text[:start], part, self._random.choice([text[end:], ""])

    def _span(self, text: str) -> tuple[int, int]:
        start = self._random.randint(0, len(text))
        if self._random.random() < 0.2:  # a whole line
            return text.rfind("\n", 0, start) + 1, text.find("\n", start) + 1 or len(text)
        return start, start + self._random.choice([0, 1, 1, 2, 4, 8, 30])

    def _piece(self) -> str:
        other = self._random.choice(self._seeds)
        word = self._random.choice(self._words)
        return self._random.choice(
            [other[slice(*self._span(other))], word, f" {word} ", *self._random.sample(_ODD_TEXT, 3)]
        )

    def _edit(self, text: str) -> str:
        start, end = self._span(text)
        return text[:start] + self._random.choice(["", text[start:end] * 2, self._piece(), self._piece()]) + text[end:]

    def _edit_json(self, text: str) -> str:
        lines = text.split("\n")
        index = self._random.randrange(len(lines))
        try:
            lines[index] = json.dumps(self._changed(json.loads(lines[index])))
        except ValueError:
            return self._edit(text)
        return "\n".join(lines)

    def _changed(self, value: object) -> object:
        word = self._random.choice(self._words)
        if isinstance(value, dict) and value and self._random.random() < 0.9:
            key = self._random.choice([*value, word])
            return value | {key: self._changed(value.get(key))}
        if isinstance(value, list) and value and self._random.random() < 0.8:
            return [self._changed(item) for item in value]
        odd = self._random.choice(_ODD_VALUES)
        return self._random.choice([odd, odd, word, {word: odd}, self._edit(str(value))])
