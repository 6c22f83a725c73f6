"""What is particular to macOS, each case in a `like_a_mac.py` of its own."""

import json
import sys
from pathlib import Path

import pytest

from tests.contain.programs import LIFE, hog, survivors
from tests.support.cli import python
from tests.support.mock_agents import claude
from tests.support.waiting import is_gone

LIKE_A_MAC = [sys.executable, str(Path(__file__).with_name("like_a_mac.py"))]


def run(job, *flags, command):
    return job.popen([*LIKE_A_MAC, "loopguard", "run", "--json", "--once", *flags, "--", *command]).finish()


@pytest.mark.tools
def test_the_mode_takes_away_what_a_mac_lacks(job):
    code = """
import os, psutil, shutil
from loopguard.contain.keeper.system import LINUX, MACOS, c_function
assert MACOS and not LINUX
assert not os.path.exists(f"/proc/{os.getpid()}") and not os.path.exists("/proc/meminfo")
assert not (c_function("prctl") or c_function("inotify_init1") or hasattr(os, "pidfd_open") or shutil.which("setsid"))
psutil.Process(os.getppid()).memory_full_info()
"""
    assert "psutil.AccessDenied" in job.popen([*LIKE_A_MAC, "python", "-c", code]).finish().stderr


@pytest.mark.tools
def test_forks_that_share_their_memory_are_left_alone_and_a_hog_is_not(job):
    forks = python("""
import os, time
shared = bytearray(105 << 20)
for _ in range(5):
    if os.fork() == 0:
        time.sleep(1.5)
        os._exit(0)
assert all(os.wait()[1] == 0 for _ in range(5))
""")
    shared = run(job, "--memory", "300M", command=forks)
    assert (shared.verdict, shared.summary["enforced"]["memory"]) == ((0, "exited"), "rlimit")
    assert 105 << 20 < job.events("CycleEnded")[0]["peak_memory"] < 200 << 20
    assert run(job, "--memory", "100M", command=hog(300)).verdict == (137, "memory")


@pytest.mark.tools
@pytest.mark.parametrize(
    "script",
    [f"sleep {LIFE} &", f"sleep 1; env -i sleep {LIFE} &"],
    ids=["by its mark", "by its session, where the mark is hidden"],
)
def test_an_orphan_in_another_session_is_found_and_a_stranger_is_spared(job, script):
    stranger = job.popen(["sleep", str(LIFE)], env={"LOOPGUARD_RUNS": "another-run-0123456789ab"})
    shell = ["sh", "-c", f"{script} echo $! > pids"]
    code = f"""
import psutil, subprocess, time
subprocess.run({shell}, start_new_session=True)
orphan = psutil.Process(int(open("pids").read()))
while orphan.cmdline()[:1] != ["sleep"]:  # until then it has its shell's name
    time.sleep(0.01)
"""
    ran = run(job, command=["python", "-c", code])
    assert (ran.verdict, survivors(job), stranger.poll()) == ((0, "exited"), [], None)
    assert f"ended what it left running: sleep {LIFE}" in ran.stderr


@pytest.mark.agents
def test_the_real_claude_is_metered_and_gated_and_leaves_nothing(lab):
    leave = {"shell": "nohup sleep 77 >/dev/null 2>&1 & echo $! >> pids"}
    lab.script([leave, {"text": "Started."}] * 2 + [{"shell": "touch held"}])
    flags = ["--turns", "3", "--stagnation", "off", "--set", "gate.ask=touch held"]
    ran = lab.run([*LIKE_A_MAC, "loopguard", "run", "--json", *flags, "--", *claude()])
    assert ran.returncode == 3, ran.stderr
    assert [is_gone(int(pid)) for pid in (lab.project / "pids").read_text().split()] == [True, True]
    assert ran.stderr.count("ended what it left running: sleep 77") == 2
    assert json.loads(ran.stdout)["usd"] == pytest.approx(lab.billed().usd)
    assert not (lab.project / "held").exists()
