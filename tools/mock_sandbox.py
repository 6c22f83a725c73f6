"""A place where the real agent CLIs can reach the mock model and nothing else.

A sandbox is a network namespace with loopback only, an emptied environment with dummy keys, and a HOME of its own.
Nothing is billed and nothing leaves the machine. It needs root.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

AGENTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loopguard-agents"
SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
PORT = 8765
URL = f"http://127.0.0.1:{PORT}"

# Each npm prefix under AGENTS, its pinned packages, and the programs that they hold.
PACKAGES = {
    ".": ["@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.3"],
    "gemini": ["@google/gemini-cli@0.72.0"],
    "opencode": ["opencode-ai@1.19.5"],
    "node-sdks": ["@anthropic-ai/sdk@1.25.0", "openai@6.30.1"],
    "node-mocks": ["nock@15.0.7"],
    "nock-14": ["nock@14.0.17"],  # the last for Node 20
    "copilot": ["@github/copilot@1.0.102"],
    "pi": ["@earendil-works/pi-coding-agent@1.11.0", "node@22.22.0"],
}
# Each Python environment under AGENTS, and its pinned packages. They are apart because their own pins disagree.
ENVIRONMENTS = {
    "sdks": [
        "anthropic==2.25.0",
        "claude-agent-sdk==0.2.205",
        "google-genai==3.12.0",
        "openai==3.76.1",
        "python-dotenv==1.2.5",
    ],
    "mini": ["mini-swe-agent==2.4.6", "litellm==1.81.10"],
    "mocks": ["openai==3.76.1", "respx==0.23.1", "responses==0.26.3", "vcrpy==10.0.0"],
    "aider": ["aider-chat==0.86.2"],
}
PROGRAMS = {
    "claude": "node_modules/@anthropic-ai/claude-code-linux-{arch}/claude",
    "codex": "node_modules/@openai/codex/bin/codex.js",
    "gemini": "gemini/node_modules/@google/gemini-cli/bundle/gemini.js",
    "opencode": "opencode/node_modules/opencode-linux-{arch}/bin/opencode",
}

HOME_FILES = {
    ".gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n",
    ".codex/config.toml": f"""\
model_provider = "mock"
check_for_update_on_startup = false
[analytics]
enabled = false
[feedback]
enabled = false
[features]
plugins = false
[model_providers.mock]
name = "mock"
base_url = "{URL}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
""",
    ".gemini/settings.json": json.dumps(
        {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
    ),
    ".config/opencode/opencode.json": json.dumps(
        {
            "$schema": "https://opencode.ai/config.json",
            "model": "anthropic/claude-sonnet-4-5",
            "autoupdate": False,
            "provider": {name: {"options": {"baseURL": f"{URL}/v1"}} for name in ("anthropic", "openai")},
        }
    ),
}
ENVIRONMENT = {
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "SHELL": "/bin/bash",
    "ANTHROPIC_BASE_URL": URL,
    "ANTHROPIC_API_KEY": "sk-ant-dummy",
    "IS_SANDBOX": "1",  # how a container tells Claude that skipping permissions as root is meant
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_AUTOUPDATER": "1",
    "OPENAI_BASE_URL": f"{URL}/v1",
    "OPENAI_API_KEY": "sk-dummy",
    "GOOGLE_GEMINI_BASE_URL": URL,
    "GEMINI_API_KEY": "dummy",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
}


def install() -> None:
    """Fetch the pinned agents and SDKs into the user's cache. What is there already is left alone."""
    for name, packages in ENVIRONMENTS.items():
        _install_environment(AGENTS / name, packages)
    for prefix, packages in PACKAGES.items():
        if not all(_is_installed(AGENTS / prefix, package) for package in packages):
            quiet = ["--silent", "--no-audit", "--no-fund", "--no-package-lock"]
            subprocess.run(["npm", "install", *quiet, "--prefix", AGENTS / prefix, *packages], check=True)
    node, arch = subprocess.check_output(
        ["node", "-p", "process.execPath + '\\n' + process.arch"], text=True
    ).splitlines()
    targets = {"node": Path(node)} | {name: AGENTS / path.format(arch=arch) for name, path in PROGRAMS.items()}
    (AGENTS / "bin").mkdir(exist_ok=True)
    for name, target in targets.items():
        link = AGENTS / "bin" / name
        if link.resolve() != target.resolve():
            link.unlink(missing_ok=True)
            link.symlink_to(target)


def _install_environment(folder: Path, packages: list[str]) -> None:
    installed = folder / "installed.txt"
    if not installed.exists() or installed.read_text().split() != packages:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "-q", "--disable-pip-version-check", *packages], check=True)
        installed.write_text("\n".join(packages))


def _is_installed(prefix: Path, package: str) -> bool:
    name, _, version = package.rpartition("@")
    manifest = prefix / "node_modules" / name / "package.json"
    return manifest.exists() and json.loads(manifest.read_text())["version"] == version


def what_is_missing() -> str | None:
    """Why no sandbox can be made here, if none can."""
    if os.geteuid() != 0:
        return "needs root, to make a network namespace"
    for program in ("unshare", "nsenter", "setpriv", "ip"):
        if not shutil.which(program, path=SYSTEM_PATH):
            return f"needs {program}: install util-linux and iproute2"
    for name in PROGRAMS:
        if not (AGENTS / "bin" / name).exists():
            return f"needs the real {name}: run tools/with-mock-model install"
    for name in ENVIRONMENTS:
        if not (AGENTS / name / "installed.txt").exists():
            return f"needs the Python environment {name}: run tools/with-mock-model install"
    return None


class Sandbox:
    """A running mock model, and the way into its namespace. `close` ends it."""

    def __init__(self, home: Path, script: Path, log: Path) -> None:
        for folder in ("tmp", "run"):
            (home / folder).mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, text in HOME_FILES.items():
            if not (home / name).exists():
                (home / name).parent.mkdir(parents=True, exist_ok=True)
                (home / name).write_text(text)
        self.env = ENVIRONMENT | {
            "HOME": str(home),
            "CODEX_HOME": str(home / ".codex"),
            "XDG_RUNTIME_DIR": str(home / "run"),
            "TMPDIR": str(home / "tmp"),
            "CLAUDE_CODE_TMPDIR": str(home / "tmp"),
            "PATH": f"{Path(sys.executable).parent}:{AGENTS / 'bin'}:/usr/bin:/bin",
        }
        isolated = [
            "unshare",
            "--net",
            "setpriv",
            "--pdeathsig=TERM",
            "sh",
            "-c",
            'ip link set lo up && exec "$@"',
            "sh",
        ]
        self._mock = subprocess.Popen(
            [*isolated, sys.executable, Path(__file__).with_name("mock_model.py"), script, str(PORT), log],
            env={"PATH": SYSTEM_PATH},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,  # a Ctrl-C is for the command
        )
        with self._mock.stdout as announcement:
            if not announcement.readline():
                raise OSError(f"the mock model did not start (exit {self._mock.wait()})")

    def enter(self, command: Sequence[object], env: dict[str, str | None] | None = None) -> list[str]:
        """A command line that becomes `command`, same pid, inside. `env` adds variables; None removes one."""
        variables = [f"{name}={value}" for name, value in (self.env | (env or {})).items() if value is not None]
        nsenter = shutil.which("nsenter", path=SYSTEM_PATH)
        return [nsenter, f"--net=/proc/{self._mock.pid}/ns/net", "/usr/bin/env", "-i", *variables, *map(str, command)]

    def close(self) -> None:
        """End the mock."""
        self._mock.terminate()
        self._mock.wait()
