"""Reads `package.json`."""

import json
import re
from collections.abc import Iterable
from typing import Any

_SCRIPT_RUNNERS = frozenset({"npm", "pnpm", "yarn", "bun", "run-s", "run-p", "npm-run-all"})


class Package:
    """The text of a `package.json`. One that is no JSON object is not `is_valid`, and has no fields."""

    def __init__(self, text: str) -> None:
        try:
            value = json.loads(text.removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            value = None
        self.is_valid = isinstance(value, dict)
        self.fields: dict[str, Any] = value if self.is_valid else {}
        self.scripts = {name: script for name, script in self._table("scripts").items() if isinstance(script, str)}

    @property
    def dependencies(self) -> set[str]:
        """The packages that it needs, also for development."""
        return self._table("dependencies").keys() | self._table("devDependencies").keys()

    @property
    def programs(self) -> set[str]:
        """The names that it may be run by: those in `bin`, and its own without the scope."""
        name = self.fields.get("name")
        return self._table("bin").keys() | ({name.rpartition("/")[2]} if isinstance(name, str) else set())

    def with_hooks(self, name: str) -> list[str]:
        """The scripts that running one stands for, in order: `pretest`, `test`, `posttest`."""
        return [script for script in (f"pre{name}", name, f"post{name}") if script in self.scripts]

    def reached_from(self, names: Iterable[str]) -> dict[str, str]:
        """These scripts, their hooks, and the scripts that those may call in turn, by name."""
        reached: dict[str, str] = {}
        waiting = list(names)
        for name in waiting:  # the list grows as it is read
            for script in self.with_hooks(name):
                if script not in reached:
                    reached[script] = self.scripts[script]
                    waiting += possible_scripts(self.scripts[script])
        return reached

    def _table(self, name: str) -> dict[str, Any]:
        value = self.fields.get(name)
        return value if isinstance(value, dict) else {}


def possible_scripts(command: str) -> list[str]:
    """The words of a command that could name a script: all if it calls a package manager, and otherwise none."""
    words = re.findall(r"[\w@+./:-]+", command)
    return words if any(word.rpartition("/")[2] in _SCRIPT_RUNNERS for word in words) else []
