"""What a `claude` command line, its environment and the user's settings say, and the hooks that loopguard adds.

The hooks come as a plugin, since a second `--settings` would replace the user's. Each launch gets its own, and any
other `claude`, as from the Agent SDK, inherits one through its environment.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from loopguard.agents.hooks import (
    BRIEF,
    CALL,
    HOOK_CLIENT,
    INHERITED,
    INHERITED_BRIEFS,
    STOP,
    SUBAGENT_END,
    SUBAGENT_START,
    hook_entry,
    write_json,
)
from loopguard.agents.launch import (
    AgentLaunch,
    Layers,
    Origin,
    ToolVariables,
    deciding,
    is_on,
    read_settings,
    variables_in,
)
from loopguard.agents.session import StubModel
from loopguard.core.events import Blind, Json, Notice
from loopguard.metering.fields import parse, table

RESULT_TOOL = "StructuredOutput"  # its call gives the result that `--json-schema` asks for
PROMPT = "prompt"  # a kind of hook, which begins each turn
FAILURE = "failure.json"  # in the folder of a launch that keeps no transcript

_NO_MODEL = {
    *("accept-program", "agents", "attach", "auth", "auto-mode", "config", "doctor", "gateway", "import", "install"),
    *("kill", "logs", "mcp", "plugin", "plugins", "purge", "respawn", "rm", "setup-token", "stop", "update", "upgrade"),
}
_MODEL_AND_SETTINGS = ("--model", "--fallback-model", "--effort", "--settings", "--setting-sources")
_APPEND, _APPEND_FILE = "--append-system-prompt", "--append-system-prompt-file"
_BASE_URL = "ANTHROPIC_BASE_URL"
_BARE = ("--bare", "CLAUDE_CODE_SIMPLE")  # a flag, and the variable that does the same
_SAFE_MODE = ("--safe-mode", "CLAUDE_CODE_SAFE_MODE")
_OTHER_PROVIDERS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_NEED_A_STREAM = {"--include-partial-messages", "--replay-user-messages"}
_NEED_A_STREAM |= {"--prompt-suggestions", "--forward-subagent-text"}
_REFUSE_A_STREAM = ("--cloud", "--environment")
_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
_FORBIDDING = ("allowManagedHooksOnly", "disableSideloadFlags", "disableAllHooks")
_KEY_IS_BILLED = Notice("ANTHROPIC_API_KEY is set, so claude bills that key and not your subscription")

_PLUGIN_DIRS = "CLAUDE_CODE_PLUGIN_DIRS"
_INHERITED_PLUGIN = "loopguard-claude-plugin"
_SCRIPT_BYTES = 256 << 10
_STARTS_CLAUDE = (
    r"""(?:import|from|require)[ ("']+(?:@anthropic-ai/)?claude[-_]agent[-_]sdk"""
    r"""|/claude["']? +(?:-p|--print)\b"""
)


class ClaudeLaunch(AgentLaunch):
    agent = "claude"
    valued_options = (*_MODEL_AND_SETTINGS, _APPEND, _APPEND_FILE, "--input-format", "--output-format")
    schema_option = "--json-schema"
    unattended = ("-p", "--allowedTools", "Bash,Edit,Write")  # skipping permissions is refused to root
    reviewing = ("-p", "--strict-mcp-config", "--tools", "Read,Grep,Glob")
    model_options = (*_MODEL_AND_SETTINGS, "--bare")

    @property
    def calls_a_model(self) -> bool:
        """Only its first argument can be a subcommand. After `-p`, the same word is a prompt."""
        return super().calls_a_model and _NO_MODEL.isdisjoint(self.args[:1])

    @property
    def needs_relay(self) -> bool:
        """It then has no login either. The relay is no way round an organisation's ban on hooks."""
        return self.switch(*_BARE) is not None and not self.forbidding_policy()

    @property
    def model_url(self) -> str | None:
        """None if that is a cloud, or is reached by a proxy that its settings name."""
        own = variables_in(self.settings(), "env")
        if _uses_a_cloud(self.env | own) or any(name.lower().endswith("_proxy") for name in own):
            return None
        return own.get(_BASE_URL) or self.env.get(_BASE_URL) or "https://api.anthropic.com"

    @property
    def login(self) -> str | None:
        """No credential is read."""
        env, is_stored = self.env, os.path.exists(self.config_folder / ".credentials.json")
        has_token = env.get("CLAUDE_CODE_OAUTH_TOKEN") or env.get("ANTHROPIC_AUTH_TOKEN", "").startswith("sk-ant-oat")
        return "anthropic" if is_stored or has_token or read_settings(self._account_file).get("oauthAccount") else None

    @property
    def will_run_inherited_hooks(self) -> bool:
        return self._inherits_plugin and not self.lack_of_hooks()

    @property
    def is_driven(self) -> bool:
        return self.has("--input-format")

    def lack_of_hooks(self) -> Blind | None:
        """loopguard's own `--settings` overrides `disableAllHooks`, but only where that wakes no hook of another's."""
        if policy := self.forbidding_policy():
            return policy
        if switch := self.switch(*_BARE):
            fault = self.hooks_are_off(switch)
            relay = "The relay gates it if that is on, ANTHROPIC_API_KEY is exported, and its settings name no URL"
            return fault._replace(text=f"{fault.text}. {relay}")
        if switch := self.switch(*_SAFE_MODE):
            return self.hooks_are_off(switch)
        settings = self.settings()
        has_others = any(table(values, "hooks") or table(values, "enabledPlugins") for values in settings.values())
        has_others = has_others or self.has("--settings", "--plugin-dir", "--plugin-url")
        is_overridden = self.origin is Origin.LAUNCHER and not has_others
        is_disabled, place = deciding(settings, "disableAllHooks")
        return (
            self.hooks_are_off(f'"disableAllHooks" in {place}') if is_disabled is True and not is_overridden else None
        )

    def warnings(self) -> list[Blind | Notice]:
        key_hides_login = self.env.get("ANTHROPIC_API_KEY") and not _uses_a_cloud(self.env) and self.login
        return [_KEY_IS_BILLED] if key_hides_login else []

    def writable(self) -> list[Path]:
        return [self.config_folder, self._account_file]

    def reach_tools(self, variables: ToolVariables, folder: Path) -> str | None:
        """Its sandbox has a proxy of its own, and no other way out."""
        settings = self.settings()
        added = variables(self.env | variables_in(settings, "env"))
        self.export_before_commands("CLAUDE_ENV_FILE", folder, '[ -z "$SANDBOX_RUNTIME" ]', added)
        is_sandboxed = deciding(settings, "sandbox.enabled").value is True
        return "claude's sandbox keeps its tools from the relay" if is_sandboxed else None

    # What its session asks.

    @property
    def config_folder(self) -> Path:
        """Where Claude keeps the user's settings and the transcripts."""
        return Path(self.env.get("CLAUDE_CONFIG_DIR") or self.home / ".claude")

    @property
    def resumes(self) -> bool:
        return self.has("-c", "--continue", "-r", "--resume", "--from-pr", "--teleport")

    @property
    def keeps_transcript(self) -> bool:
        return not self.switch("--no-session-persistence", "CLAUDE_CODE_SKIP_PROMPT_HISTORY")

    @property
    def may_use_a_login(self) -> bool:
        """Whether nothing names a key or a cloud, each of which comes before a subscription."""
        environments = (self.env, variables_in(self.settings(), "env"))
        return not any(each.get("ANTHROPIC_API_KEY") or _uses_a_cloud(each) for each in environments)

    @property
    def exports_telemetry(self) -> bool:
        """Whether the user has set up OpenTelemetry, which loopguard then leaves alone."""
        return any(name.startswith("OTEL_") for name in (*self.env, *variables_in(self.settings(), "env")))

    @property
    def printed_format(self) -> str | None:
        """What stdout is to hold: `text`, `json`, `array` or `stream-json`. None if Claude would not print and exit."""
        wanted = self.value("--output-format") or "text"
        if not self.has("-p", "--print") or wanted not in ("text", "json", "stream-json"):
            return None
        needs_a_stream = self.has(*_NEED_A_STREAM) or self.value("--input-format") == "stream-json"
        if wanted != "stream-json" and (needs_a_stream or self.has(*_REFUSE_A_STREAM)):
            return None  # another format would change whether Claude accepts the command line
        is_verbose = self.has("--verbose") or deciding(self.settings(), "verbose").value is True
        return "array" if wanted == "json" and is_verbose else wanted

    def settings(self) -> Layers:
        sources = self.value("--setting-sources")
        paths = {
            "user": self.config_folder / "settings.json",
            "project": Path(self.cwd, ".claude", "settings.json"),
            "local": Path(self.cwd, ".claude", "settings.local.json"),
        }
        found = {str(path): read_settings(path) for name, path in paths.items() if sources is None or name in sources}
        if given := self.value("--settings"):
            found["--settings"] = table(parse(given)) or read_settings(Path(self.cwd, given))
        return found | self._managed_settings()

    def forbidding_policy(self) -> Blind | None:
        """The complaint about a managed setting that forbids loopguard's hooks."""
        managed = self._managed_settings()
        for name in _FORBIDDING:
            is_set, place = deciding(managed, name)
            if is_set is True:
                return self.hooks_are_off(f'"{name}" in {place}', is_policy=True)
        return None

    # What its session adds.

    def add_hooks(self, hook: Callable[[str], Json], briefs: Iterable[str], folder: Path) -> None:
        """Give it loopguard's hooks, beside the user's. `hook` makes the entry for a kind."""
        groups = _hook_groups(hook, briefs)
        # The first prompt tells nothing that the session's start has not, so it need not wait for Python.
        [at_prompt], seen = groups["UserPromptSubmit"]["hooks"], shlex.quote(str(folder / "prompted"))
        at_prompt["command"] = f"[ ! -e {seen} ] && true > {seen} && exec cat > /dev/null; {at_prompt['command']}"
        if self._inherits_plugin:  # it would run each hook twice, but a `claude` that its tools start needs that plugin
            export = shlex.quote(f"export {_PLUGIN_DIRS}={shlex.quote(self.env[_PLUGIN_DIRS])}")
            pass_to_tools = f'[ -z "$CLAUDE_ENV_FILE" ] || printf "%s\\n" {export} >> "$CLAUDE_ENV_FILE"'
            groups["SessionStart"]["hooks"].append({"type": "command", "command": pass_to_tools})
            self.withdraw_plugin()
        if not self.keeps_transcript:
            groups["PostToolBatch"] = {"hooks": [hook("results")]}
            self.env.setdefault("CLAUDE_CODE_MAX_RETRIES", "3")  # its retries cannot be seen, and ten take minutes
            # Claude exits without waiting for this hook, sooner than Python starts.
            keep = f"cat > {shlex.quote(str(folder / FAILURE))}"
            groups["StopFailure"] = {"hooks": [{"type": "command", "command": keep}]}
        _write_plugin(folder / "plugin", groups)
        if not self.has("--settings"):  # so that a settings file written in mid-cycle turns none off
            self.args[:0] = ["--settings", '{"disableAllHooks":false}']
        self.args.insert(0, f"--plugin-dir={folder / 'plugin'}")

    def add_to_system_prompt(self, briefing: str, folder: Path) -> None:
        """Brief a launch that has no hooks. A resumed conversation keeps its first system prompt unless told not to."""
        if not briefing:
            return
        if (own_file := self.value(_APPEND_FILE)) is None:
            self.add_last(_APPEND, "\n\n".join(filter(None, [self.value(_APPEND), briefing])))
        elif os.path.isfile(path := Path(self.cwd, own_file)):  # Claude takes only one of the two options
            with suppress(OSError):  # which Claude will report
                (folder / "prompt.md").write_bytes(path.read_bytes() + b"\n\n" + briefing.encode(errors="replace"))
                self.add_last(_APPEND_FILE, str(folder / "prompt.md"))
        if self.resumes and not self.has("--system-prompt-snapshot"):
            self.add_last("--system-prompt-snapshot=off")

    def withdraw_plugin(self) -> None:
        """Take the inherited plugin away."""
        if own := _users_plugins(self.env):
            self.env[_PLUGIN_DIRS] = os.pathsep.join(own)
        else:
            self.env.pop(_PLUGIN_DIRS, None)

    @property
    def _inherits_plugin(self) -> bool:
        return _INHERITED_PLUGIN in self.env.get(_PLUGIN_DIRS, "")

    @property
    def _account_file(self) -> Path:
        """The file in which Claude notes who is logged in, among much else."""
        return Path(self.env.get("CLAUDE_CONFIG_DIR") or self.home) / ".claude.json"

    def _managed_settings(self) -> Layers:
        """An organisation's settings. The last is Claude's copy of the server's."""
        paths: list[Path] = []
        for folder in map(Path, filter(os.path.isdir, _MANAGED)):
            paths += [folder / "managed-settings.json", *sorted(folder.glob("managed-settings.d/[!.]*.json"))]
        if not self.env.get(_BASE_URL):  # behind one, Claude does not apply the server's
            paths.append(self.config_folder / "remote-settings.json")
        return {str(path): read_settings(path) for path in paths}


def trial(stub: StubModel) -> ClaudeLaunch:
    env = {"CLAUDE_CONFIG_DIR": stub.home, _BASE_URL: stub.url, "ANTHROPIC_API_KEY": stub.key}
    env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
    return ClaudeLaunch(["-p", "Go.", "--model", stub.model, "--allowedTools", "Bash"], env)


def offer_plugin(exchange: Path) -> dict[str, str]:
    """Write the plugin that any `claude` inherits, unless a policy forbids it."""
    folder = exchange / _INHERITED_PLUGIN
    if os.pathsep in str(folder) or ClaudeLaunch().forbidding_policy():
        return {}
    briefs = (f"{BRIEF}{number}" for number in range(INHERITED_BRIEFS))
    _write_plugin(folder, _hook_groups(lambda kind: hook_entry(exchange, kind, "claude", INHERITED), briefs))
    return {_PLUGIN_DIRS: os.pathsep.join([*_users_plugins(os.environ), str(folder)]), "LOOPGUARD_HOOK": HOOK_CLIENT}


def foresee_in_script(command: list[str]) -> list[Blind]:
    """A forbidding policy, if the command or a script that it names imports the SDK or starts `claude` by a path."""
    if (policy := ClaudeLaunch().forbidding_policy()) is None:
        return []
    texts = [" ".join(command)]
    for word in filter(os.path.isfile, command):
        with suppress(OSError), open(word, errors="replace") as script:
            texts.append(script.read(_SCRIPT_BYTES))
    return [policy] if any(re.search(_STARTS_CLAUDE, text) for text in texts) else []


def _hook_groups(hook: Callable[[str], Json], briefs: Iterable[str]) -> dict[str, Json]:
    """The hooks that every `claude` gets, by event."""
    kinds = {
        "SessionStart": briefs,
        "PreToolUse": [CALL],
        "SubagentStart": [SUBAGENT_START],
        "SubagentStop": [SUBAGENT_END],
        "UserPromptSubmit": [PROMPT],
        "Stop": [STOP],
    }
    groups: dict[str, Json] = {event: {"hooks": [hook(kind) for kind in names]} for event, names in kinds.items()}
    groups["PreToolUse"]["matcher"] = f"^(?!{RESULT_TOOL}$)"
    return groups


def _write_plugin(folder: Path, groups: dict[str, Json]) -> None:
    write_json(folder / ".claude-plugin" / "plugin.json", {"name": "loopguard"})
    write_json(folder / "hooks" / "hooks.json", {"hooks": {event: [group] for event, group in groups.items()}})


def _users_plugins(env: Mapping[str, str]) -> list[str]:
    paths = env.get(_PLUGIN_DIRS, "").split(os.pathsep)
    return [path for path in paths if path and not path.endswith(_INHERITED_PLUGIN)]


def _uses_a_cloud(env: Mapping[str, str]) -> bool:
    return any(is_on(env, variable) for variable in _OTHER_PROVIDERS)
