"""What a `claude` command line, its environment and the user's settings files say. Nothing here changes a file."""

import os
from collections.abc import Mapping
from pathlib import Path

from loopguard.agents.arguments import has_flag, value_of
from loopguard.agents.rows import parse, table
from loopguard.core.events import Json

_NO_MODEL = {
    *("accept-program", "agents", "attach", "auth", "auto-mode", "config", "doctor", "gateway", "import", "install"),
    *("kill", "logs", "mcp", "plugin", "plugins", "purge", "respawn", "rm", "setup-token", "stop", "update", "upgrade"),
}
_HOOK_SWITCHES = {"--bare": "CLAUDE_CODE_SIMPLE", "--safe-mode": "CLAUDE_CODE_SAFE_MODE"}
_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
_OTHER_PROVIDERS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")


def calls_a_model(args: list[str]) -> bool:
    """Whether the arguments start a conversation."""
    return not (args and args[0] in _NO_MODEL) and not has_flag(args, "-h", "--help", "-v", "--version")


def resumes(args: list[str]) -> bool:
    """Whether the conversation has a past."""
    return has_flag(args, "-c", "--continue", "-r", "--resume", "--from-pr", "--teleport")


def hook_switch(args: list[str], env: Mapping[str, str]) -> str | None:
    """The flag or variable that turns every hook off, if one does."""
    for flag, variable in _HOOK_SWITCHES.items():
        if has_flag(args, flag):
            return flag
        if _is_on(env, variable):
            return variable
    return None


def keeps_transcript(args: list[str], env: Mapping[str, str]) -> bool:
    """Whether the session is written to disk."""
    return not has_flag(args, "--no-session-persistence") and not _is_on(env, "CLAUDE_CODE_SKIP_PROMPT_HISTORY")


def config_folder(env: Mapping[str, str]) -> Path:
    """Where Claude keeps the user's settings and the transcripts."""
    return Path(env.get("CLAUDE_CONFIG_DIR") or _home(env) / ".claude")


def account_file(env: Mapping[str, str]) -> Path:
    """The file in which Claude notes who is logged in, among much else."""
    return Path(env.get("CLAUDE_CONFIG_DIR") or _home(env)) / ".claude.json"


def key_hides_login(env: Mapping[str, str]) -> bool:
    """Whether an API key is used although the user has logged in. No credential is read."""
    if not env.get("ANTHROPIC_API_KEY") or any(_is_on(env, variable) for variable in _OTHER_PROVIDERS):
        return False
    stored = os.path.exists(config_folder(env) / ".credentials.json")
    return bool(stored or env.get("CLAUDE_CODE_OAUTH_TOKEN") or _read(account_file(env)).get("oauthAccount"))


def settings_files(args: list[str], env: Mapping[str, str], cwd: str) -> dict[str, Json]:
    """The settings that apply, by where they stand, the weakest first."""
    sources = value_of(args, "--setting-sources")
    paths = {
        "user": config_folder(env) / "settings.json",
        "project": Path(cwd, ".claude", "settings.json"),
        "local": Path(cwd, ".claude", "settings.local.json"),
    }
    found = {str(path): _read(path) for source, path in paths.items() if sources is None or source in sources}
    if given := value_of(args, "--settings"):
        found["--settings"] = table(parse(given)) or _read(Path(cwd, given))
    managed = (Path(folder, "managed-settings.json") for folder in _MANAGED)
    return found | {str(path): _read(path) for path in managed}


def exports_telemetry(env: Mapping[str, str], settings: dict[str, Json]) -> bool:
    """Whether the user has set up OpenTelemetry, which loopguard then leaves alone."""
    names = [*env, *(name for values in settings.values() for name in table(values, "env"))]
    return any(name.startswith("OTEL_") for name in names)


def _home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or os.path.expanduser("~"))


def _is_on(env: Mapping[str, str], variable: str) -> bool:
    return env.get(variable, "").strip().lower() in ("1", "true", "yes", "on")


def _read(path: Path) -> Json:
    try:
        return table(parse(path.read_text("utf-8-sig"))) if path.is_file() else {}  # a pipe is Claude's to read
    except (OSError, ValueError):
        return {}
