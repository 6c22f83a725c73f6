"""Trials of the installed agents: a real supervised cycle against a model on loopback, with none of the user's keys."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from shutil import which
from typing import NamedTuple

from loopguard.agents import claude_options, claude_setup
from loopguard.agents.adapter import Launch
from loopguard.agents.registry import KNOWN, adapter_class
from loopguard.agents.rows import parse, table, text
from loopguard.core.events import Blind
from loopguard.core.words import last_line
from loopguard.doctor import stub_model
from loopguard.doctor.finding import Finding
from loopguard.settings import Settings

_PATIENCE = 60  # seconds for the trial's cycle
_MARK = "loopguard-doctor-ran"
_CALL = f"touch {_MARK}"
_DUMMY_KEY = "not-a-key"
# What a program needs in order to start, also through a version manager. No credential and no proxy is passed on.
_KEPT_VARIABLES = r"PATH|HOME|USER|SHELL|LANG|LD_LIBRARY_PATH|PYTHONPATH|(VOLTA_HOME|(ASDF|MISE|NVM)_\w*DIR)"


class _Trial(NamedTuple):
    """The arguments and variables that aim an agent at the stub, with settings of its own."""

    args: list[str]
    env: dict[str, str]


def _claude(url: str, home: str) -> _Trial:
    env = {"CLAUDE_CONFIG_DIR": home, "ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": _DUMMY_KEY}
    env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
    return _Trial(["-p", "Go.", "--model", stub_model.MODEL, "--allowedTools", "Bash"], env)


def _codex(url: str, home: str) -> _Trial:
    settings = [
        f'model_providers.stub={{name="stub",base_url="{url}/v1",env_key="STUB_KEY",wire_api="responses"}}',
        'model_provider="stub"',
        *(f"{key}=false" for key in ("analytics.enabled", "features.plugins", "check_for_update_on_startup")),
    ]
    args = ["exec", "--skip-git-repo-check", "--sandbox", "workspace-write", "--model", stub_model.MODEL]
    return _Trial(
        [*args, *(f"--config={item}" for item in settings), "Go."], {"CODEX_HOME": home, "STUB_KEY": _DUMMY_KEY}
    )


_TRIALS: dict[str, Callable[[str, str], _Trial]] = {"claude": _claude, "codex": _codex}


def installed(where: Path, settings: Settings) -> Iterator[Finding]:
    """A finding for each agent that can be tried, and one for each other that is on PATH."""
    present = [agent for agent in KNOWN if which(agent)]
    for agent in dict.fromkeys([*_TRIALS, *present]):
        if agent not in present:
            yield Finding(agent, "gap", f"not on PATH. To use it: npm install -g {KNOWN[agent].package}")
        elif agent in _TRIALS:
            yield _try(agent)
            yield from _users_setup(agent, where, settings)
        else:
            yield Finding(agent, "gap", "on PATH, but not tried. The opening lines of a run say what holds for it")


def _try(agent: str) -> Finding:
    with tempfile.TemporaryDirectory(prefix="loopguard-doctor-", ignore_cleanup_errors=True) as scratch:
        work, home = Path(scratch, "work"), Path(scratch, "home")
        work.mkdir()
        home.mkdir()
        env = {name: value for name, value in os.environ.items() if re.fullmatch(_KEPT_VARIABLES, name)}
        env |= {"XDG_STATE_HOME": scratch, "TMPDIR": scratch}
        with stub_model.serving(_CALL) as url:
            trial = _TRIALS[agent](url, str(home))
            version = _version(agent, env | trial.env)
            flags = ["--once", "--json", f"--timeout={_PATIENCE}", "--cost=off", f"--set=gate.ask={_CALL}"]
            ran = subprocess.run(
                [sys.executable, "-P", "-m", "loopguard", "run", *flags, "--", agent, *trial.args],
                cwd=work,
                env=env | trial.env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,  # with no terminal to ask on, a held call ends the run
            )
        trouble = _trouble(ran, call_ran=(work / _MARK).exists())
    if trouble:
        cure = f"Check that `{agent}` works alone and that no managed setting forbids hooks; then update both programs"
        return Finding(agent, "fault", f"{version}: {trouble}. {cure}")
    return Finding(agent, "ok", f"{version}: its tokens were counted, and its hook held a call")


def _trouble(ran: subprocess.CompletedProcess[str], *, call_ran: bool) -> str | None:
    summary = table(parse(ran.stdout))
    if call_ran:
        return "a call that the gate should hold ran, so its hooks do not work"
    if _CALL not in text(table(summary, "question").get("command")):
        said = last_line(re.sub(r"(?m)^(loopguard:|cycle |  ).*", "", ran.stderr))
        return ": ".join(filter(None, ["it made no tool call", text(summary.get("message")), said])).rstrip(".")
    return None if summary.get("tokens") else "its hook works, but its tokens were not counted"


def _version(agent: str, env: dict[str, str]) -> str:
    try:
        said = subprocess.run(
            [agent, "--version"], env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = b""
    number = re.search(rb"\d+\.\d+\.\d+", said)
    return number[0].decode() if number else str(which(agent))


def _users_setup(agent: str, where: Path, settings: Settings) -> Iterator[Finding]:
    """What the trial could not meet, since it had none of the user's variables and settings."""
    gate, env = settings.gate.enabled, dict(os.environ)
    events = adapter_class(agent).foresee(["exec"] if agent == "codex" else ["-p"], env, gate)
    if agent == "claude" and gate:
        files = claude_options.settings_files([], env, str(where))
        if switch := claude_setup.hooks_off(Launch("", [], env, str(where), None), files):
            events.append(claude_setup.gate_is_down(switch))
    for event in dict.fromkeys(events):
        yield Finding(agent, "fault" if isinstance(event, Blind) else "gap", event.text)
