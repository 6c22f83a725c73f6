"""The `lab` fixture: the real agent CLIs, a scripted mock model, and nothing else to reach.

    @pytest.mark.agents
    def test_the_bill_is_right(lab):
        lab.script([{"shell": "echo hi"}, {"text": "bye"}])
        run = lab.loopguard("--turns", "1", command=claude("--output-format", "json"))
        assert run.summary["usd"] == pytest.approx(lab.billed().usd)

A lab is a git project with one commit (`lab.project`, the working folder of every command), a fresh HOME
(`lab.home`), an emptied environment with dummy keys and this Python's programs on PATH (`lab.env`, yours to change),
and a network namespace that holds the mock alone. All last for the whole test, as do the script's cursor and the log.

    lab.script(turns, **options)     what the model says; tools/mock_model.py has the keys. Each call starts afresh
    lab.run(argv, **subprocess_run)  a CompletedProcess, with text output; stdin is empty unless given
    lab.popen(argv, **Popen)         a Popen whose pid is the command's own; killed at the end if still alive
    lab.argv(argv)                   the command line that enters the lab, for a pty or tmux; start it in lab.project
    lab.loopguard(*flags, command=)  `loopguard run --json`: .summary, .returncode, .stderr
    lab.wrapper(argv, ...)           an executable script that runs the commands in turn
    lab.without_base_urls()          keys alone, as users have it; the user's proxy is the mock, standing in for HOSTS
    lab.requests()                   the model requests so far: n, at, model, usage, turn, tools, body
    lab.billed()                     .usd and .tokens of those requests, at the prices below

Those that start a command take `env={...}`: variables to add or, with None, to remove.
`claude()`, `codex()`, `gemini()` and `opencode()` build commands with permissions skipped; `AGENTS` has them by name.
`delegated(agent, turns)` is a script in which a subagent plays the turns; `costing(usd, agent)` is a turn's `usage`.
"""

import json
import shlex
import subprocess
from typing import NamedTuple

import pytest
import trustme

from tools import mock_sandbox

PROMPT = "Do the work."
SUBTASK = "Do the delegated part."
HOSTS = ("api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com", "openrouter.ai", "gateway.test")
BASE_URLS = ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL")

# Dollars a million tokens, below any long-context tier. Kept apart from the product's prices on purpose.
KINDS = ("input", "output", "cache_read", "cache_write")
PRICES = {
    "claude-opus-5-6": (4, 20, 0.2, 5),
    "claude-sonnet-5-6": (2, 10, 0.1, 2.5),
    "claude-haiku-5-5": (0.1, 0.5, 0.01, 0.125),
    "claude-sonnet-4-5": (3, 15, 0.3, 3.75),
    "claude-haiku-4-5": (1, 5, 0.1, 1.25),
    "gpt-6.3-astra": (8, 40, 0.4, 10),
    "gpt-5.1": (1.25, 10, 0.125, 1.25),
    "gemini-3.1-pro-preview-customtools": (2, 12, 0.2, 2),
    "gemini-3.5-flash-lite": (0.3, 2.5, 0.03, 0.3),
}
DEFAULT_MODELS = {
    "claude": "claude-opus-5-6",
    "codex": "gpt-6.3-astra",
    "gemini": "gemini-3.1-pro-preview-customtools",
    "opencode": "claude-sonnet-4-5",
}


def claude(*flags, prompt=PROMPT):
    return ["claude", "-p", *_word(prompt), "--dangerously-skip-permissions", *flags]


def codex(*flags, prompt=PROMPT):
    return ["codex", "exec", "--dangerously-bypass-approvals-and-sandbox", *flags, *_word(prompt)]


def gemini(*flags, prompt=PROMPT):
    return ["gemini", "--yolo", "--skip-trust", *flags, *(["-p", prompt] if prompt else [])]


def opencode(*flags, prompt=PROMPT):
    return ["opencode", "run", "--auto", *flags, *_word(prompt)]


AGENTS = {"claude": claude, "codex": codex, "gemini": gemini, "opencode": opencode}


def _word(prompt):
    return [prompt] if prompt else []


def costing(usd, agent):
    """The `usage` of a request that costs this much on the agent's default model, half of it for output."""
    input_price, output_price, *_ = PRICES[DEFAULT_MODELS[agent]]
    return {"input": round(usd / 2 / input_price * 1e6), "output": round(usd / 2 / output_price * 1e6)}


def delegated(agent, turns, then=({"text": "The subagent has finished."},)):
    """A script in which the agent hands `turns` to a subagent, waits for it, and goes on with `then`."""
    task = {"description": "Delegated work", "prompt": SUBTASK}
    spawn = {"task_name": "worker", "message": SUBTASK, "fork_turns": "none"}
    calls = {
        "claude": [{"name": "Agent", "input": task | {"subagent_type": "general-purpose", "run_in_background": False}}],
        "codex": [
            {"namespace": "collaboration", "name": "spawn_agent", "input": spawn},
            {"namespace": "collaboration", "name": "wait_agent", "input": {"timeout_ms": 600_000}},
        ],
        "gemini": [{"name": "invoke_agent", "input": {"agent_name": "generalist", "prompt": SUBTASK}}],
        "opencode": [{"name": "task", "input": task | {"subagent_type": "general"}}],
    }[agent]
    return {"turns": [*({"tool": call} for call in calls), *then], "routes": [{"match": SUBTASK, "turns": turns}]}


def stand_in_for_hosts(root, url):
    """Give the mock whose log is in `root` a certificate, and return the variables of a user whose proxy it is."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(root / "users-ca.pem")
    authority.issue_cert(*HOSTS).private_key_and_cert_chain_pem.write_to_path(root / "hosts.pem")
    trust = dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], str(root / "users-ca.pem"))
    return trust | {"HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1"}


class Bill(NamedTuple):
    usd: float
    tokens: int


class Outcome(NamedTuple):
    summary: dict
    returncode: int
    stderr: str


class Lab:
    def __init__(self, root):
        self.root = root
        self.project = root / "project"
        self.home = root / "home"
        self._log = root / "requests.jsonl"
        self._children = []
        self._log.touch()
        self.script([])
        self._sandbox = mock_sandbox.Sandbox(self.home, root / "script.json", self._log)
        self.env = self._sandbox.env
        self.project.mkdir()
        (self.project / "README.md").write_text("A project.\n")
        self.run(["sh", "-c", "git init -q && git add . && git commit -qm Start"], check=True)

    def script(self, turns, **options):
        script = turns if isinstance(turns, dict) else {"turns": turns}
        draft = self.root / "script.new"
        draft.write_text(json.dumps(script | options))
        draft.replace(self.root / "script.json")

    def without_base_urls(self):
        self.env.update(dict.fromkeys(BASE_URLS) | stand_in_for_hosts(self.root, mock_sandbox.URL))

    def argv(self, argv, env=None):
        return self._sandbox.enter(argv, env)

    def run(self, argv, env=None, **options):
        defaults = {"cwd": self.project, "text": True, "timeout": 150}
        defaults |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        return subprocess.run(self.argv(argv, env), **defaults | options)

    def popen(self, argv, env=None, **options):
        child = subprocess.Popen(self.argv(argv, env), **{"cwd": self.project, "stdin": subprocess.DEVNULL} | options)
        self._children.append(child)
        return child

    def loopguard(self, *flags, command, **options):
        ran = self.run(["loopguard", "run", "--json", *flags, "--", *command], **options)
        assert ran.stdout, f"loopguard exited {ran.returncode} with no summary:\n{ran.stderr}"
        return Outcome(json.loads(ran.stdout), ran.returncode, ran.stderr)

    def wrapper(self, *commands):
        script = self.root / "wrapper.sh"
        script.write_text("\n".join(["#!/bin/sh", *map(shlex.join, commands), ""]))
        script.chmod(0o755)
        return [str(script)]

    def requests(self):
        *whole_lines, _being_written = self._log.read_text().split("\n")
        return [row for row in map(json.loads, whole_lines) if "n" in row]

    def billed(self):
        usd = tokens = 0
        for request in self.requests():
            if request["usage"]:
                for kind, price in zip(KINDS, PRICES[request["model"]], strict=True):
                    tokens += request["usage"][kind]
                    usd += request["usage"][kind] * price / 1e6
                input_price, _, _, write_price = PRICES[request["model"]]
                usd += request["usage"].get("cache_write_1h", 0) * (2 * input_price - write_price) / 1e6
        return Bill(usd, tokens)

    def close(self):
        for child in self._children:
            with child:  # closes its pipes and reaps it
                child.kill()
        self._sandbox.close()


@pytest.fixture
def lab(tmp_path):
    if missing := mock_sandbox.what_is_missing():
        pytest.skip(missing)
    lab = Lab(tmp_path)
    yield lab
    lab.close()
