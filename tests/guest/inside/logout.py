"""A run that is detached in a login session, which then ends. `runuser -l` opens the session through PAM."""

import json
import shlex
import subprocess
import time
from pathlib import Path

import pytest

from tests.contain.programs import GRANDCHILD_HOG
from tests.guest.inside.machine import shell
from tests.support.cli import LOOPGUARD
from tests.support.waiting import wait_for

KILLING = "/etc/systemd/logind.conf.d/killing.conf"
AGENT = f"echo > began; until [ -e go ]; do sleep 1; done; cat /proc/self/cgroup > cgroup; {GRANDCHILD_HOG}"
MANAGERS_STOP_DELAY = 10  # logind's UserStopDelaySec


@pytest.fixture
def killing_logind():
    shell(f"sudo mkdir -p {Path(KILLING).parent}; printf '[Login]\\nKillUserProcesses=yes\\n' | sudo tee {KILLING}")
    shell("sudo systemctl restart systemd-logind")
    yield
    shell(f"sudo rm {KILLING}; sudo systemctl restart systemd-logind")


def detach_and_log_out(user, *, linger):
    """Return the user's folder, and what `run --detach` said."""
    shell(f"sudo useradd -m {user} && chmod 755 ~ && sudo chmod 777 /home/{user}")
    if linger:
        shell(f"sudo loginctl enable-linger {user}")
    flags = ["--detach", "--memory", "50M", "--on-kill", "stop", "--no-checkpoint", "--notify", "cat > end.json"]
    line = "cat /proc/self/cgroup > session; " + shlex.join([LOOPGUARD, "run", *flags, "--", "sh", "-c", AGENT])
    # A service is in no session, so that PAM makes a new one.
    service = ["sudo", "systemd-run", "--quiet", "--wait", "--pipe", "--collect"]
    login = subprocess.run([*service, "runuser", "-l", user, "-c", line], capture_output=True, text=True)
    assert login.returncode == 0, login.stderr
    home = Path("/home", user)
    assert "/session-" in (home / "session").read_text()
    return home, login.stderr


def sessions_of(user):
    return [line for line in shell("loginctl list-sessions --no-legend").splitlines() if f" {user} " in line]


def assert_the_cap_holds_after_the_logout(home):
    wait_for((home / "began").exists)
    time.sleep(MANAGERS_STOP_DELAY + 5)  # what must not happen gives no sign
    (home / "go").touch()
    end = json.loads(wait_for(lambda: (home / "end.json").exists() and (home / "end.json").read_text()))
    assert (end["exit_code"], end["enforced"]["memory"]) == (137, "systemd")
    assert "/loopguard-" in (home / "cgroup").read_text()


def test_without_linger_the_run_stays_in_its_closed_session():
    home, said = detach_and_log_out("owl", linger=False)
    assert "logout" not in said
    [session] = sessions_of("owl")
    wait_for(lambda: "closing" in shell(f"loginctl show-session -p State {session.split()[0]}"))
    assert_the_cap_holds_after_the_logout(home)


def test_where_sessions_are_killed_linger_lets_the_run_leave_its_session(killing_logind):
    home, said = detach_and_log_out("bat", linger=True)
    assert "logout" not in said
    wait_for(lambda: not sessions_of("bat"))
    assert_the_cap_holds_after_the_logout(home)


def test_where_it_cannot_survive_it_says_so(killing_logind):
    _, said = detach_and_log_out("moth", linger=False)
    assert "will not survive a logout" in said and "loginctl enable-linger" in said
    wait_for(lambda: not sessions_of("moth"))
