"""What a `claude` command line, its environment and the user's settings files say. Nothing here changes a file."""

import os
from collections.abc import Mapping
from pathlib import Path

from loopguard.agents.launch import carried_over, has_flag, read_settings, users_home, value_of
from loopguard.agents.reader import hooks_are_off
from loopguard.agents.session import StubModel, Trial
from loopguard.core.events import Blind, Json, Notice
from loopguard.metering.fields import parse, table

RESULT_TOOL = "StructuredOutput"  # its call gives the result that `--json-schema` asks for

_NO_MODEL = {
    *("accept-program", "agents", "attach", "auth", "auto-mode", "config", "doctor", "gateway", "import", "install"),
    *("kill", "logs", "mcp", "plugin", "plugins", "purge", "respawn", "rm", "setup-token", "stop", "update", "upgrade"),
}
_BASE_URL = "ANTHROPIC_BASE_URL"
_HOOK_SWITCHES = {"--bare": "CLAUDE_CODE_SIMPLE", "--safe-mode": "CLAUDE_CODE_SAFE_MODE"}
_OTHER_PROVIDERS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_NEED_A_STREAM = {"--include-partial-messages", "--replay-user-messages"}
_NEED_A_STREAM |= {"--prompt-suggestions", "--forward-subagent-text"}
_REFUSE_A_STREAM = ("--cloud", "--environment")
_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
_FORBIDDING = ("allowManagedHooksOnly", "disableSideloadFlags", "disableAllHooks")
_KEY_IS_BILLED = Notice("ANTHROPIC_API_KEY is set, so claude bills that key and not your subscription")


def calls_a_model(args: list[str]) -> bool:
    return not (args and args[0] in _NO_MODEL) and not has_flag(args, "-h", "--help", "-v", "--version")


def writable(env: Mapping[str, str]) -> list[str]:
    """Its settings and transcripts, and its account file."""
    return [str(config_folder(env)), str(_account_file(env))]


def foresee(args: list[str], env: Mapping[str, str], gate: bool) -> list[Blind | Notice]:
    """Hooks that a flag or a policy turns off, and a key that hides a subscription."""
    found: list[Blind | Notice] = [_KEY_IS_BILLED] if _key_hides_login(env) else []
    if gate and (switch := forbidding_policy(env) or _hook_switch(args, env)):
        found.append(gate_is_down(switch, env))
    return found


def check_setup(env: Mapping[str, str], cwd: str, gate: bool) -> list[Blind | Notice]:
    """What `foresee` finds, and hooks that a settings file turns off."""
    found = foresee([], env, gate=False)
    if gate and (switch := hooks_off([], env, settings_files([], env, cwd))):
        found.append(gate_is_down(switch, env))
    return found


def unattended_args(in_git: bool) -> list[str]:
    """Skipping permissions is refused to root."""
    return ["-p", "--allowedTools", "Bash,Edit,Write"]


def reviewing_args(args: list[str]) -> list[str]:
    own = carried_over(args, "--model", "--fallback-model", "--effort", "--settings", "--setting-sources")
    bare = ["--bare"] if has_flag(args, "--bare") else []
    return ["-p", *own, *bare, "--strict-mcp-config", "--tools", "Read,Grep,Glob"]


def trial(stub: StubModel) -> Trial:
    env = {"CLAUDE_CONFIG_DIR": stub.home, "ANTHROPIC_BASE_URL": stub.url, "ANTHROPIC_API_KEY": stub.key}
    env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
    return Trial(["-p", "Go.", "--model", stub.model, "--allowedTools", "Bash"], env)


def config_folder(env: Mapping[str, str]) -> Path:
    """Where Claude keeps the user's settings and the transcripts."""
    return Path(env.get("CLAUDE_CONFIG_DIR") or users_home(env) / ".claude")


def managed_settings(env: Mapping[str, str]) -> dict[str, Json]:
    """An organisation's settings by their file, the weakest first. The last is Claude's copy of the server's."""
    paths: list[Path] = []
    for folder in filter(os.path.isdir, _MANAGED):
        paths += [Path(folder, "managed-settings.json"), *sorted(Path(folder).glob("managed-settings.d/[!.]*.json"))]
    if not env.get("ANTHROPIC_BASE_URL"):  # behind one, Claude does not apply the server's
        paths.append(config_folder(env) / "remote-settings.json")
    return {str(path): read_settings(path) for path in paths}


def forbidding_policy(env: Mapping[str, str]) -> str | None:
    """The managed setting that forbids loopguard's hooks, with its file."""
    managed = managed_settings(env)
    for name in _FORBIDDING:
        choices = [(place, values[name]) for place, values in managed.items() if name in values]
        if choices and choices[-1][1] is True:
            return f'"{name}" in {choices[-1][0]}'
    return None


def resumes(args: list[str]) -> bool:
    return has_flag(args, "-c", "--continue", "-r", "--resume", "--from-pr", "--teleport")


def keeps_transcript(args: list[str], env: Mapping[str, str]) -> bool:
    return not has_flag(args, "--no-session-persistence") and not _is_on(env, "CLAUDE_CODE_SKIP_PROMPT_HISTORY")


def may_use_a_login(env: Mapping[str, str], settings: dict[str, Json]) -> bool:
    """Whether nothing names a key or a cloud, each of which comes before a subscription."""
    return not any(each.get("ANTHROPIC_API_KEY") or _uses_a_cloud(each) for each in (env, variables_in(settings)))


def printed_format(args: list[str], settings: dict[str, Json]) -> str | None:
    """What stdout is to hold: `text`, `json`, `array` or `stream-json`. None if Claude would not print and exit."""
    wanted = value_of(args, "--output-format") or "text"
    is_verbose = has_flag(args, "--verbose") or any(values.get("verbose") is True for values in settings.values())
    if not has_flag(args, "-p", "--print") or wanted not in ("text", "json", "stream-json"):
        return None
    needs_a_stream = has_flag(args, *_NEED_A_STREAM) or value_of(args, "--input-format") == "stream-json"
    if wanted != "stream-json" and (needs_a_stream or has_flag(args, *_REFUSE_A_STREAM)):
        return None  # another format would change whether Claude accepts the command line
    return "array" if wanted == "json" and is_verbose else wanted


def settings_files(args: list[str], env: Mapping[str, str], cwd: str) -> dict[str, Json]:
    """The settings that apply, by where they stand, the weakest first."""
    sources = value_of(args, "--setting-sources")
    paths = {
        "user": config_folder(env) / "settings.json",
        "project": Path(cwd, ".claude", "settings.json"),
        "local": Path(cwd, ".claude", "settings.local.json"),
    }
    found = {str(path): read_settings(path) for source, path in paths.items() if sources is None or source in sources}
    if given := value_of(args, "--settings"):
        found["--settings"] = table(parse(given)) or read_settings(Path(cwd, given))
    return found | managed_settings(env)


def exports_telemetry(env: Mapping[str, str], settings: dict[str, Json]) -> bool:
    """Whether the user has set up OpenTelemetry, which loopguard then leaves alone."""
    return any(name.startswith("OTEL_") for name in (*env, *variables_in(settings)))


def hooks_off(args: list[str], env: Mapping[str, str], settings: dict[str, Json]) -> str | None:
    """What keeps loopguard's hooks from running, if anything does.

    `disableAllHooks` is overridden only where that wakes no hook of anyone else's.
    """
    if switch := forbidding_policy(env) or _hook_switch(args, env):
        return switch
    others = any(table(values, "hooks") or table(values, "enabledPlugins") for values in settings.values())
    others = others or has_flag(args, "--settings", "--plugin-dir", "--plugin-url")
    return _disabling_setting(settings) if others else None


def refuses_hooks(args: list[str], env: Mapping[str, str], cwd: str) -> Blind | None:
    """The complaint if an adopted launch has its hooks off. It gets no `--settings` that would turn them on again."""
    switch = forbidding_policy(env) or _hook_switch(args, env) or _disabling_setting(settings_files(args, env, cwd))
    return gate_is_down(switch, env) if switch else None


def model_url(args: list[str], env: Mapping[str, str], cwd: str) -> str | None:
    """Where it sends its requests. None if that is to a cloud, or by a proxy that its settings name."""
    own = variables_in(settings_files(args, env, cwd))
    if _uses_a_cloud({**env, **own}) or any(name.lower().endswith("_proxy") for name in own):
        return None
    return own.get(_BASE_URL) or env.get(_BASE_URL) or "https://api.anthropic.com"


def login(env: Mapping[str, str]) -> str | None:
    """Its provider, if the user has logged in. No credential is read."""
    is_stored = os.path.exists(config_folder(env) / ".credentials.json")
    has_token = env.get("CLAUDE_CODE_OAUTH_TOKEN") or env.get("ANTHROPIC_AUTH_TOKEN", "").startswith("sk-ant-oat")
    return "anthropic" if is_stored or has_token or read_settings(_account_file(env)).get("oauthAccount") else None


def needs_relay(args: list[str], env: Mapping[str, str]) -> bool:
    """Whether it runs with no hooks and no login. The relay is no way round an organisation's ban on hooks."""
    return _hook_switch(args, env) in ("--bare", _HOOK_SWITCHES["--bare"]) and not forbidding_policy(env)


def gate_is_down(switch: str, env: Mapping[str, str]) -> Blind:
    """The complaint about a flag, variable, setting or policy that turns the hooks off."""
    fault = hooks_are_off("claude", switch, is_policy=switch == forbidding_policy(env))
    if switch not in ("--bare", _HOOK_SWITCHES["--bare"]):
        return fault
    relay = "The relay gates it if that is on, ANTHROPIC_API_KEY is exported, and its settings name no URL"
    return fault._replace(text=f"{fault.text}. {relay}")


def _disabling_setting(settings: dict[str, Json]) -> str | None:
    choices = [(place, values["disableAllHooks"]) for place, values in settings.items() if "disableAllHooks" in values]
    return f'"disableAllHooks" in {choices[-1][0]}' if choices and choices[-1][1] is True else None


def _hook_switch(args: list[str], env: Mapping[str, str]) -> str | None:
    """The flag or variable that turns every hook off, if one does."""
    for flag, variable in _HOOK_SWITCHES.items():
        if has_flag(args, flag):
            return flag
        if _is_on(env, variable):
            return variable
    return None


def _account_file(env: Mapping[str, str]) -> Path:
    """The file in which Claude notes who is logged in, among much else."""
    return Path(env.get("CLAUDE_CONFIG_DIR") or users_home(env)) / ".claude.json"


def _key_hides_login(env: Mapping[str, str]) -> bool:
    """Whether an API key is used although the user has logged in."""
    return bool(env.get("ANTHROPIC_API_KEY") and not _uses_a_cloud(env) and login(env))


def variables_in(settings: dict[str, Json]) -> dict[str, str]:
    return {name: str(value) for values in settings.values() for name, value in table(values, "env").items()}


def _uses_a_cloud(env: Mapping[str, str]) -> bool:
    return any(_is_on(env, variable) for variable in _OTHER_PROVIDERS)


def _is_on(env: Mapping[str, str], variable: str) -> bool:
    return env.get(variable, "").strip().lower() in ("1", "true", "yes", "on")
