"""The example timer, installed as its first lines say, with a stand-in for the agent."""

from pathlib import Path

from tests.guest.inside.machine import shell
from tests.support.cli import LOOPGUARD
from tests.support.waiting import wait_for

SERVICE = "loopguard-nightly.service"
FINISHED = '{"type":"result","subtype":"success","session_id":"s","is_error":false,"result":"Finished."}'


def test_the_timer_starts_a_run_that_finishes():
    project, programs, units = (Path.home() / name for name in ("project", ".local/bin", ".config/systemd/user"))
    shell(f"mkdir -p {project} {programs} {units} && cp examples/systemd/* {units} && ln -s {LOOPGUARD} {programs}")
    (project / "tetos.toml").write_text('done = "test -s told"\n')
    (project / "PROMPT.md").write_text("Do the work.\n")
    (programs / "claude").write_text(f"#!/bin/sh\ncat > told\necho '{FINISHED}'\n")
    (programs / "claude").chmod(0o755)
    assert shell(f"systemd-analyze --user verify {units}/loopguard-nightly.* 2>&1") == ""

    # As if the machine had been off for some nights, which `Persistent` makes up for at once.
    stamps = Path.home() / ".local/share/systemd/timers"
    shell(f"mkdir -p {stamps} && touch -d '3 days ago' {stamps}/stamp-loopguard-nightly.timer")
    shell("systemctl --user enable --now loopguard-nightly.timer")
    wait_for(lambda: shell(f"systemctl --user show --value -p ExecMainExitTimestamp {SERVICE}").strip())
    assert shell(f"systemctl --user show --value -p ExecMainStatus {SERVICE}") == "0\n"
    assert (project / "told").read_text().startswith("Do the work.")
