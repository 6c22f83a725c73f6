"""Codex's command line and settings: what the user asked for, and loopguard's hooks added beside theirs."""

import hashlib
import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

import tomli_w

from loopguard.agents.launch import users_home
from loopguard.agents.session import StubModel, Trial
from loopguard.core.events import Blind, Json, Notice
from loopguard.metering.fields import table, tables

_LONG_NAMES = {"-c": "--config", "-C": "--cd", "-p": "--profile", "-h": "--help", "-V": "--version"}
_TAKE_A_VALUE = {
    *("-c", "--config", "--enable", "--disable", "-C", "--cd", "-p", "--profile", "-m", "--model", "-i", "--image"),
    *("-s", "--sandbox", "-a", "--ask-for-approval", "-o", "--output-last-message", "--output-schema", "--add-dir"),
    *("--color", "--local-provider", "--remote", "--remote-auth-token-env", "--env", "--thread-source"),
    *("--cyber-access-program", "--base", "--commit", "--title"),
}
_HOOK_FEATURES = ("codex_hooks", "hooks")  # the older name, and the one that wins
_BATCH = ("exec", "e", "review")
_NO_MODEL = {
    *("login", "logout", "mcp", "plugin", "completion", "update", "doctor", "sandbox", "debug", "features", "help"),
    *("archive", "unarchive", "delete", "migrate-rollouts", "migrate-nfs-db", "apply", "a", "exec-server"),
}
_KEY_IS_BILLED = Notice("CODEX_API_KEY is set, so codex bills that key and not your login")


def calls_a_model(args: list[str]) -> bool:
    line = CommandLine(args)
    asks_for_help = line.has("--help", "--version") or line.words[1:2] == ["help"]
    return not asks_for_help and _NO_MODEL.isdisjoint(line.words[:1])


def is_in_reach(args: list[str]) -> bool:
    """Whether it works in this process, and not in a server."""
    line = CommandLine(args)
    return bool(line.words) and line.words[0] in _BATCH and not line.has("--cloud", "--remote")


def writable(env: Mapping[str, str]) -> list[str]:
    return [str(codex_home(env).absolute())]


def foresee(args: list[str], env: Mapping[str, str], gate: bool) -> list[Blind | Notice]:
    """The ways of running Codex that hand the work to another process, and a key that hides a login."""
    if is_in_reach(args):
        return check_setup(env, "", gate)
    cure = "Use `codex exec`, without --cloud or --remote"
    return [
        Blind("usage", f"this codex works in a server of its own, so it is unmetered. {cure}"),
        Blind("ungated", f"this codex works in a server of its own, so its calls are not gated. {cure}"),
    ]


def check_setup(env: Mapping[str, str], cwd: str, gate: bool) -> list[Blind | Notice]:
    """A key that hides a login."""
    return [_KEY_IS_BILLED] if env.get("CODEX_API_KEY") and os.path.exists(codex_home(env, cwd) / "auth.json") else []


def unattended_args(in_git: bool) -> list[str]:
    """Its default sandbox is read-only."""
    return ["exec", "--sandbox", "workspace-write", *([] if in_git else ["--skip-git-repo-check"])]


def reviewing_args(args: list[str]) -> list[str]:
    line = CommandLine(args)
    options = ("--config", "--profile", "--model", "-m", "--local-provider", "--cd")
    own = [word for option in options for value in line.values(option) for word in (option, value)]
    switches = [switch for switch in ("--oss", "--ignore-user-config") if line.has(switch)]
    return ["exec", "--sandbox", "read-only", "--skip-git-repo-check", *own, *switches]


def trial(stub: StubModel) -> Trial:
    provider = {"name": "stub", "base_url": f"{stub.url}/v1", "env_key": "STUB_KEY", "wire_api": "responses"}
    settings: Json = {"model_providers.stub": provider, "model_provider": "stub"}
    settings |= dict.fromkeys(("analytics.enabled", "features.plugins", "check_for_update_on_startup"), False)
    args = CommandLine([*unattended_args(in_git=False), "Go.", "--model", stub.model]).extended(settings)
    return Trial(args, {"CODEX_HOME": stub.home, "STUB_KEY": stub.key})


def codex_home(env: Mapping[str, str], cwd: str = "") -> Path:
    return Path(cwd, env.get("CODEX_HOME") or users_home(env) / ".codex")


class CommandLine:
    """The arguments of `codex`, sorted into options and plain words."""

    def __init__(self, args: list[str]) -> None:
        self._end = args.index("--") if "--" in args else len(args)
        self._args = list(args)
        self._options: list[tuple[str, str, range]] = []  # name, value, place
        self.words: list[str] = []  # subcommands first
        index = 0
        while index < self._end:
            word, start = args[index], index
            index += 1
            if word == "-" or not word.startswith("-"):
                self.words.append(word)
                continue
            name, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:].lstrip("="))
            if word in _TAKE_A_VALUE and index < self._end:
                value = args[index]
                index += 1
            self._options.append((_LONG_NAMES.get(name, name), value, range(start, index)))

    def values(self, option: str) -> list[str]:
        """The value of each use of a long option; an empty one for a switch."""
        return [value for name, value, _ in self._options if name == option]

    def has(self, *options: str) -> bool:
        return any(name in options for name, _, _ in self._options)

    @property
    def overrides(self) -> Json:
        """The settings that `-c` gives."""
        settings: Json = {}
        for assignment in self.values("--config"):
            path, _, source = assignment.partition("=")
            *parents, key = path.strip().split(".")
            holder = settings
            for parent in parents:
                holder[parent] = table(holder, parent)
                holder = holder[parent]
            holder[key] = _toml(f"value={source}").get("value", source.strip())
        return settings

    def folder(self, cwd: str) -> str:
        """Where the agent will work."""
        return os.path.realpath(os.path.join(cwd, *self.values("--cd")[-1:]))

    def extended(self, settings: Json) -> list[str]:
        """The arguments with `settings` in force, and without a flag that turns hooks off."""
        dropped = {
            index
            for name, value, place in self._options
            if name == "--disable" and value in _HOOK_FEATURES
            for index in place
        }
        kept = [word for index, word in enumerate(self._args[: self._end]) if index not in dropped]
        # The user's come again: in older versions a -c after a subcommand discards those before it.
        assignments = [*self.values("--config"), *(f"{key}={_inline(value)}" for key, value in settings.items())]
        return [*kept, *(f"--config={assignment}" for assignment in assignments), *self._args[self._end :]]


def settings_layers(line: CommandLine, env: Mapping[str, str], cwd: str) -> list[Json]:
    """The user's settings, from the weakest to the strongest."""
    home, folder = codex_home(env, cwd), Path(line.folder(cwd))
    files = [Path("/etc/codex/config.toml"), *([] if line.has("--ignore-user-config") else [home / "config.toml"])]
    files += [home / f"{profile}.config.toml" for profile in line.values("--profile")]
    upward = [folder, *folder.parents]
    depth = next((index for index, parent in enumerate(upward) if os.path.exists(parent / ".git")), 0)
    files += [parent / ".codex/config.toml" for parent in upward[depth::-1] if parent / ".codex" != home]
    switches = [dict.fromkeys(line.values("--enable"), True), dict.fromkeys(line.values("--disable"), False)]
    return [*map(_read, files), line.overrides, *({"features": features} for features in switches)]


def hooks_are_off(layers: list[Json]) -> bool:
    choices = [table(layer, "features").get(name) for layer in layers for name in _HOOK_FEATURES]
    return next((choice for choice in reversed(choices) if choice is not None), True) is False


def hook_settings(line: CommandLine, layers: list[Json], handlers: Mapping[str, list[Json]]) -> Json:
    """The settings that run and trust `handlers`, by event, and leave each of the user's hooks on or off as it was."""
    if hooks_are_off(layers):
        hooks: Json = {}
        state: Json = {key: {"enabled": False} for layer in layers for key in table(layer, "hooks", "state")}
    else:
        hooks = table(line.overrides, "hooks")
        state = table(hooks, "state")
    for event, commands in handlers.items():
        groups = hooks[event] = tables(hooks.get(event))
        name = re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower()
        for handler in commands:
            trust = {"enabled": True, "trusted_hash": trust_hash(name, handler)}
            state[f"/<session-flags>/config.toml:{name}:{len(groups)}:0"] = trust
            groups.append({"hooks": [handler]})
    return {"features.hooks": True, "hooks": hooks | {"state": state}}


def trust_hash(event: str, handler: Json) -> str:
    """What Codex stores when a person trusts a hook. Without it the hook is skipped, silently."""
    identity = {"event_name": event, "hooks": [handler | {"async": False}]}
    canonical = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return "sha256:" + hashlib.sha256(os.fsencode(canonical)).hexdigest()


def _inline(value: object) -> str:
    """`value` as one TOML value. tomli-w would give a table a header and lines of its own."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(key)} = {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").strip()


def _toml(source: str) -> Json:
    try:
        return tomllib.loads(source)
    except tomllib.TOMLDecodeError:  # Codex will say what is wrong with it
        return {}


def _read(path: Path) -> Json:
    try:
        return _toml(path.read_text("utf-8-sig", "replace"))
    except OSError:
        return {}
