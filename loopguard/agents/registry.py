"""The agents that loopguard knows, and how to tell one from a command line."""

import os
from importlib import import_module
from typing import NamedTuple

from loopguard.agents.adapter import Adapter


class Known(NamedTuple):
    """An agent. Its key in `KNOWN` is the name of its program and of its module, which is loaded on first use."""

    adapter: str  # the class in that module
    package: str  # on npm


KNOWN = {
    "claude": Known("Claude", "@anthropic-ai/claude-code"),
    "codex": Known("Codex", "@openai/codex"),
    "gemini": Known("Gemini", "@google/gemini-cli"),
    "opencode": Known("Opencode", "opencode-ai"),
}

# Programs that run the rest of their line, with those of their options that take a value.
_PREFIXES = {
    "env": ("-u", "--unset", "-C", "--chdir"),
    "timeout": ("-s", "--signal", "-k", "--kill-after"),
    "nice": ("-n", "--adjustment"),
    "ionice": ("-c", "-n"),
    "stdbuf": ("-i", "-o", "-e"),
    "time": ("-o", "-f"),
    "caffeinate": ("-t", "-w"),
    "nohup": (),
    "setsid": (),
}
_RUNNERS = {"npx", "bunx", "pnpx", "npm", "pnpm", "yarn", "bun", "node", "nodejs"}
_RUNNER_WORDS = {"exec", "x", "dlx"}


class Found(NamedTuple):
    """An agent on a command line: `command[start:end]` is its program, and its arguments follow."""

    agent: str
    start: int
    end: int


def adapter_class(agent: str) -> type[Adapter]:
    """The adapter of a known agent."""
    found: type[Adapter] = getattr(import_module(f"loopguard.agents.{agent}"), KNOWN[agent].adapter)
    return found


def recognise(command: list[str]) -> Found | None:
    """The agent that `command` runs: by name or path, behind `env` and the like, or through a package runner."""
    start = _skip_prefixes(command)
    if start >= len(command):
        return None
    if agent := _named(command[start]):
        return Found(agent, start, start + 1)
    if os.path.basename(command[start]) in _RUNNERS:
        for index in range(start + 1, len(command)):
            word = command[index]
            if word.startswith("-") or word in _RUNNER_WORDS or command[index - 1] in ("-p", "--package"):
                continue
            agent = _named(word) or _packaged(word)
            dashes = command[index + 1 : index + 2] == ["--"]
            return Found(agent, start, index + 1 + dashes) if agent else None
    return None


def _skip_prefixes(command: list[str]) -> int:
    index, valued = 0, None
    while index < len(command):
        word = command[index]
        if os.path.basename(word) in _PREFIXES and "=" not in word:
            valued = _PREFIXES[os.path.basename(word)]
        elif valued is None or not (word.startswith("-") or "=" in word or word[:1].isdigit()):
            break
        elif word in valued:
            index += 1
        index += 1
    return index


def _named(program: str) -> str | None:
    name = os.path.basename(program)
    return name if name in KNOWN else None


def _packaged(word: str) -> str | None:
    for agent, known in KNOWN.items():
        if word == known.package or word.startswith(known.package + "@") or f"/{known.package}/" in word:
            return agent
    return None
