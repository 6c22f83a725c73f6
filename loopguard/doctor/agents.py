"""Trials of the installed agents: a real supervised cycle against a model on loopback, with none of the user's keys."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from shutil import which

from loopguard.agents.launch import AgentLaunch
from loopguard.agents.recognition import adapter_of
from loopguard.agents.session import StubModel, is_worth_telling
from loopguard.contain import Helpers
from loopguard.core.calls import AGENTS, Finished, RunProgram
from loopguard.core.events import Blind
from loopguard.core.words import last_line
from loopguard.doctor.trials import Finding
from loopguard.metering.fields import parse, table, text
from loopguard.settings import Settings

_TIMEOUT = 60  # seconds for the trial's cycle
_MARK = "loopguard-doctor-ran"
_CALL = f"touch {_MARK}"
_DUMMY_KEY = "not-a-key"
# What a program needs in order to start, also through a version manager. No credential and no proxy is passed on.
_KEPT_VARIABLES = r"PATH|HOME|USER|SHELL|LANG|LD_LIBRARY_PATH|PYTHONPATH|(VOLTA_HOME|(ASDF|MISE|NVM)_\w*DIR)"


def installed(where: Path, settings: Settings) -> Iterator[Finding]:
    """A finding for each agent that can be tried, and one for each other that is on PATH."""
    for agent, package in AGENTS.items():
        adapter, is_present = adapter_of(agent), which(agent)
        if is_present and adapter.trial:
            yield _try(agent, adapter.trial)
        elif is_present:
            yield Finding(agent, "gap", "on PATH, but not tried. The opening lines of a run say what holds for it")
        elif adapter.trial:
            cure = f". To use it: npm install -g {package}" if package else ""
            yield Finding(agent, "gap", f"not on PATH{cure}")
        # A trial runs without the user's variables and settings, so those are checked apart.
        launch = adapter.launch(adapter.launch().unattended_args(in_git=True), cwd=str(where))
        for event in launch.foresee() if is_present else ():
            if is_worth_telling(event, gate=settings.gate.enabled):
                is_fault = isinstance(event, Blind) and event.what == "gate"
                yield Finding(agent, "fault" if is_fault else "gap", event.text)


def _try(agent: str, make_trial: Callable[[StubModel], AgentLaunch]) -> Finding:
    from loopguard.doctor import stub_model  # loads http.server and ssl

    with tempfile.TemporaryDirectory(prefix="loopguard-doctor-", ignore_cleanup_errors=True) as scratch:
        work, home = Path(scratch, "work"), Path(scratch, "home")
        work.mkdir()
        home.mkdir()
        env = {name: value for name, value in os.environ.items() if re.fullmatch(_KEPT_VARIABLES, name)}
        env |= {"XDG_STATE_HOME": scratch, "TMPDIR": scratch}
        with stub_model.serving(_CALL) as url, Helpers() as helpers:
            trial = make_trial(StubModel(url, stub_model.MODEL, _DUMMY_KEY, str(home)))
            version = _version(agent, env | trial.env, helpers.run)
            flags = ["--once", "--json", f"--timeout={_TIMEOUT}", "--cost=off", f"--set=gate.ask={_CALL}"]
            argv = [sys.executable, "-P", "-m", "loopguard", "run", *flags, "--", agent, *trial.args]
            ran = helpers.run(argv, env=env | trial.env, cwd=str(work))  # with no terminal, a held call ends the run
        failure = _what_failed(ran, call_ran=(work / _MARK).exists())
    if failure:
        cure = f"Check that `{agent}` works alone and that no managed setting forbids hooks; then update both programs"
        return Finding(agent, "fault", f"{version}: {failure}. {cure}")
    return Finding(agent, "ok", f"{version}: its tokens were counted, and its hook held a call")


def _what_failed(ran: Finished, *, call_ran: bool) -> str | None:
    summary = table(parse(ran.stdout.decode(errors="replace")))
    if call_ran:
        return "a call that the gate should hold ran, so its hooks do not work"
    if _CALL not in text(table(summary, "question").get("command")):
        said = last_line(re.sub(r"(?m)^(loopguard:|cycle |  ).*", "", ran.stderr.decode(errors="replace")))
        return ": ".join(filter(None, ["it made no tool call", text(summary.get("message")), said])).rstrip(".")
    return None if summary.get("tokens") else "its hook works, but its tokens were not counted"


def _version(agent: str, env: dict[str, str], run_program: RunProgram) -> str:
    said = run_program([agent, "--version"], env=env, timeout=_TIMEOUT).stdout
    number = re.search(rb"\d+\.\d+\.\d+", said)
    return number[0].decode() if number else str(which(agent))
