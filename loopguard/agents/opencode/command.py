"""What an `opencode` command line and its environment say."""

from collections.abc import Mapping
from pathlib import Path

from loopguard.agents.hooks.audit import hooks_are_off
from loopguard.agents.launch import users_home, value_of
from loopguard.core.events import Blind, Notice

_IN_A_SERVER = Blind(
    "ungated", "this opencode works in a server, so a call can only stop the run after it has run. Drop --attach"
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
    """Some ways of running it leave the plugin out."""
    switch = plugin_switch(args, env)
    return lack_of_plugin(switch, args, gate) if switch else []


def unattended_args(task: str | None, in_git: bool) -> list[str]:
    """`run` needs no more."""
    return ["run", task] if task else ["run"]


def prints_json(args: list[str]) -> bool:
    """Whether its stdout is JSON."""
    return value_of(args, "--format") == "json"


def plugin_switch(args: list[str], env: Mapping[str, str]) -> str | None:
    """The flag or variable that keeps this launch from loading a plugin, if one does."""
    if value_of(args, "--attach") is not None:
        return "--attach"
    if "--pure" in args:
        return "--pure"
    return "OPENCODE_PURE" if env.get("OPENCODE_PURE", "").lower() in ("1", "true") else None


def lack_of_plugin(switch: str, args: list[str], gate: bool) -> list[Blind | Notice]:
    """What is lost where `switch` leaves the plugin out."""
    lost = _UNBRIEFED if prints_json(args) else _NO_SOURCE
    if not gate:
        return [lost]
    return [_IN_A_SERVER if switch == "--attach" else hooks_are_off("opencode", switch), lost]
