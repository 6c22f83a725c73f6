"""What an `opencode` command line and its environment say."""

from collections.abc import Mapping
from pathlib import Path

from loopguard.agents.launch import users_home, value_of
from loopguard.core.events import Blind, Notice

_UNGATED = Blind(
    "ungated",
    "opencode's calls are not gated: one can only stop the run after it has run. "
    "Deny what it must never do under `permission` in opencode.json",
)
_NO_SOURCE = Blind("usage", "this opencode runs no plugin of loopguard's, so it is unmetered. Add `--format json`")
_UNBRIEFED = Notice("this opencode runs no plugin of loopguard's, so it gets no hand-over and is asked for no result")
_NO_MODEL = {
    *("auth", "providers", "agent", "mcp", "models", "stats", "export", "import", "session", "db", "debug", "plugin"),
    *("upgrade", "uninstall", "completion"),
}
_FOLDERS = {"CONFIG": ".config", "DATA": ".local/share", "STATE": ".local/state", "CACHE": ".cache"}


def calls_a_model(args: list[str]) -> bool:
    """Whether this is more than help or housekeeping."""
    first = next((word for word in args if not word.startswith("-")), "")
    return first not in _NO_MODEL and {"-h", "--help", "-v", "--version"}.isdisjoint(args)


def writable(env: Mapping[str, str]) -> list[str]:
    """Its settings, sessions, locks and cache."""
    home = users_home(env)
    return [str(Path(env.get(f"XDG_{kind}_HOME") or home / usual, "opencode")) for kind, usual in _FOLDERS.items()]


def foresee(args: list[str], env: Mapping[str, str], gate: bool) -> list[Blind | Notice]:
    """No call is held; and some ways of running it leave the plugin out."""
    found: list[Blind | Notice] = [_UNGATED] if gate else []
    return found if takes_plugins(args, env) else [*found, lack_of_plugin(args)]


def unattended_args(task: str | None, in_git: bool) -> list[str]:
    """`run` needs no more."""
    return ["run", task] if task else ["run"]


def prints_json(args: list[str]) -> bool:
    """Whether its stdout is JSON."""
    return value_of(args, "--format") == "json"


def takes_plugins(args: list[str], env: Mapping[str, str]) -> bool:
    """Whether this launch would load a plugin."""
    is_pure = "--pure" in args or env.get("OPENCODE_PURE", "").lower() in ("1", "true")
    return not is_pure and value_of(args, "--attach") is None


def lack_of_plugin(args: list[str]) -> Blind | Notice:
    """What is lost without the plugin."""
    return _UNBRIEFED if prints_json(args) else _NO_SOURCE
