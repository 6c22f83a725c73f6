"""loopguard as the first process of a PID namespace, as in a container."""

import signal

import psutil
import pytest

from tests.contain.programs import GRANDCHILD_HOG, LIFE
from tests.support.cli import LOOPGUARD
from tests.support.waiting import wait_for

pytestmark = pytest.mark.tools

UNSHARE = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]


def start(job, *flags, command, first=()):
    line = [LOOPGUARD, "run", "--json", "--memory-backend", "watchdog", *flags, "--", "sh", "-c", command]
    return job.popen([*UNSHARE, *first, *line])


@pytest.mark.parametrize(
    ("flags", "command", "verdict"),
    [
        ([], "grep -q loopguard /proc/1/cmdline && exit 7", (7, "exited")),
        (["--timeout", ".5"], f"sleep {LIFE}", (124, "timeout")),
        (["--memory", "50M"], GRANDCHILD_HOG, (137, "memory")),
    ],
)
def test_the_caps_hold(job, flags, command, verdict):
    assert start(job, "--once", *flags, command=command).finish().verdict == verdict


def test_term_reaches_the_command(job):
    running = start(job, command=f"trap 'echo cleaned > log; exit' TERM; sleep {LIFE} & echo > started; wait")
    job.wait_for("started")
    psutil.Process(running.pid).children()[0].send_signal(signal.SIGTERM)
    assert (running.finish().verdict, job.read("log")) == ((143, "interrupted"), "cleaned\n")


def test_it_reaps_a_child_that_it_did_not_start(job):
    inherit = ["sh", "-c", 'true & exec "$@"', "sh"]
    running = start(job, "--turns", "off", "--stagnation", "off", command="echo > started; sleep 0.5", first=inherit)
    job.wait_for("started")
    [first] = psutil.Process(running.pid).children()
    [dead] = wait_for(lambda: [child for child in first.children() if child.status() == psutil.STATUS_ZOMBIE])
    wait_for(lambda: not dead.is_running(), timeout=60)
    assert running.poll() is None
