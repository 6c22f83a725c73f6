"""Codex's command line and settings: what the user asked for, and loopguard's hooks added beside theirs."""

import hashlib
import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

import tomli_w

from loopguard.agents.launch import AgentLaunch, Layers, ToolVariables, read_settings, variables_in
from loopguard.agents.session import StubModel
from loopguard.core.events import Blind, Json, Notice
from loopguard.metering.fields import table, tables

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
_CONFIG, _PROFILE, _FOLDER = ("-c", "--config"), ("-p", "--profile"), ("-C", "--cd")
_IGNORE_CONFIG = "--ignore-user-config"
_TOOL_VARIABLES = "shell_environment_policy.set"
_KEY_IS_BILLED = Notice("CODEX_API_KEY is set, so codex bills that key and not your login")
_USE_EXEC = "Use `codex exec`, without --cloud or --remote"
_IN_A_SERVER = (
    Blind("usage", f"this codex works in a server of its own, so it is unmetered. {_USE_EXEC}"),
    Blind("ungated", f"this codex works in a server of its own, so its calls are not gated. {_USE_EXEC}"),
)


class CodexLaunch(AgentLaunch):
    agent = "codex"
    valued_options = _TAKE_A_VALUE
    housekeeping = (*_NO_MODEL, "-h", "--help", "-V", "--version")
    schema_option = "--output-schema"
    format_options = ()  # its `--json` cannot meter it
    reviewing = ("exec", "--sandbox", "read-only", "--skip-git-repo-check")
    model_options = ("-m", "--model", "--oss", "--local-provider", *_CONFIG, *_PROFILE, *_FOLDER, _IGNORE_CONFIG)

    @property
    def calls_a_model(self) -> bool:
        return super().calls_a_model and self.words[1:2] != ["help"]

    @property
    def is_in_reach(self) -> bool:
        return any(word in _BATCH for word in self.words[:1]) and not self.has("--cloud", "--remote")

    def warnings(self) -> list[Blind | Notice]:
        if not self.is_in_reach:
            return [*_IN_A_SERVER]
        key_hides_login = self.env.get("CODEX_API_KEY") and os.path.exists(self.codex_home / "auth.json")
        return [_KEY_IS_BILLED] if key_hides_login else []

    def writable(self) -> list[Path]:
        return [self.codex_home]

    def unattended_args(self, in_git: bool) -> list[str]:
        """Its default sandbox is read-only."""
        return ["exec", "--sandbox", "workspace-write", *([] if in_git else ["--skip-git-repo-check"])]

    def reach_tools(self, variables: ToolVariables, folder: Path) -> str | None:
        """A sandbox with no network lets them spend nothing. One with a proxy of its own hides what they spend."""
        layers = self.settings()
        if any(table(layer, "features").get("network_proxy") for layer in layers.values()):
            return "codex's sandbox keeps its tools from the relay"
        added = variables(self.env | variables_in(layers, _TOOL_VARIABLES))
        self.add_last(*(f"--config={_TOOL_VARIABLES}.{name}={_inline(value)}" for name, value in added.items()))
        return None

    @property
    def codex_home(self) -> Path:
        return Path(self.cwd, self.env.get("CODEX_HOME") or self.home / ".codex")

    @property
    def working_folder(self) -> Path:
        return Path(os.path.realpath(os.path.join(self.cwd, self.value(*_FOLDER) or "")))

    @property
    def overrides(self) -> Json:
        """The settings that `-c` gives."""
        settings: Json = {}
        for assignment in self.values(*_CONFIG):
            path, _, source = assignment.partition("=")
            *parents, key = path.strip().split(".")
            holder = settings
            for parent in parents:
                holder[parent] = table(holder, parent)
                holder = holder[parent]
            holder[key] = _toml(f"value={source}").get("value", source.strip())
        return settings

    def settings(self) -> Layers:
        home, folder = self.codex_home, self.working_folder
        files = [Path("/etc/codex/config.toml"), *([] if self.has(_IGNORE_CONFIG) else [home / "config.toml"])]
        files += [home / f"{profile}.config.toml" for profile in self.values(*_PROFILE)]
        upward = [folder, *folder.parents]
        depth = next((index for index, parent in enumerate(upward) if os.path.exists(parent / ".git")), 0)
        files += [parent / ".codex/config.toml" for parent in upward[depth::-1] if parent / ".codex" != home]
        features = dict.fromkeys(self.values("--enable"), True) | dict.fromkeys(self.values("--disable"), False)
        flags = {"--config": self.overrides, "--enable": {"features": features}}
        return {str(path): read_settings(path, _toml) for path in files} | flags

    @property
    def has_hooks_off(self) -> bool:
        """Whether the user's settings turn hooks off. loopguard's own run all the same."""
        choices = [table(layer, "features").get(name) for layer in self.settings().values() for name in _HOOK_FEATURES]
        return next((choice for choice in reversed(choices) if choice is not None), True) is False

    def hook_settings(self, handlers: Mapping[str, list[Json]]) -> Json:
        """The settings that run and trust `handlers`, by event, and leave each of the user's hooks as it was."""
        if self.has_hooks_off:
            hooks: Json = {}
            keys = (key for layer in self.settings().values() for key in table(layer, "hooks", "state"))
            state: Json = {key: {"enabled": False} for key in keys}
        else:
            hooks = table(self.overrides, "hooks")
            state = table(hooks, "state")
        for event, commands in handlers.items():
            groups = hooks[event] = tables(hooks.get(event))
            name = re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower()
            for handler in commands:
                trust = {"enabled": True, "trusted_hash": trust_hash(name, handler)}
                state[f"/<session-flags>/config.toml:{name}:{len(groups)}:0"] = trust
                groups.append({"hooks": [handler]})
        return {"features.hooks": True, "hooks": hooks | {"state": state}}

    def add_settings(self, settings: Json) -> None:
        """Put these in force, by their dotted names, and drop a flag that turns hooks off."""
        for option in reversed(self.options("--disable")):
            if option.value in _HOOK_FEATURES:
                del self.args[option.places.start : option.places.stop]
        added = (f"{key}={_inline(value)}" for key, value in settings.items())
        # The user's come again: in older versions a -c after a subcommand discards those before it.
        self.add_last(*(f"--config={assignment}" for assignment in (*self.values(*_CONFIG), *added)))


def trial(stub: StubModel) -> CodexLaunch:
    provider = {"name": "stub", "base_url": f"{stub.url}/v1", "env_key": "STUB_KEY", "wire_api": "responses"}
    settings: Json = {"model_providers.stub": provider, "model_provider": "stub"}
    settings |= dict.fromkeys(("analytics.enabled", "features.plugins", "check_for_update_on_startup"), False)
    args = [*CodexLaunch().unattended_args(in_git=False), "Go.", "--model", stub.model]
    launch = CodexLaunch(args, {"CODEX_HOME": stub.home, "STUB_KEY": stub.key})
    launch.add_settings(settings)
    return launch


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
