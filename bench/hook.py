"""What the pre-tool hook costs, as ratios within one run. The real agents need root and `with-mock-model install`.

python bench/hook.py [ROUNDS]
"""

import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from loopguard.agents.hooks import HOOK_CLIENT, hook_command
from loopguard.agents.hooks.server import HookServer
from tests.support.mock_agents import AGENTS, Lab
from tools import mock_sandbox

CALLS = 50
STARTS = 100
IDLE_HOOK = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "true"}]}]}}
WITH_IDLE_HOOK = {
    "claude": ("--settings", json.dumps(IDLE_HOOK)),
    "codex": ("--dangerously-bypass-hook-trust", "-c", 'hooks.PreToolUse=[{hooks=[{type="command",command="true"}]}]'),
}


def compare(name, ours, baseline, rounds, target):
    """Run the two in turn, so that a busy machine slows both alike."""
    pairs = [(ours(), baseline()) for _ in range(rounds + 1)][1:]
    ours_median, baseline_median = (statistics.median(times) for times in zip(*pairs, strict=True))
    figures = f"{ours_median * 1000:.1f} ms against {baseline_median * 1000:.1f} ms"
    print(f"{name}: {ours_median / baseline_median:.2f}x (target {target}x; {figures})", flush=True)


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def hook_against_python(folder):
    """The hook as an agent runs it, with its shell and the round trip to a supervisor that lets the call go."""
    server = HookServer(folder)
    command = hook_command(folder, "call", "claude", "launch", 10)
    call = json.dumps({"tool_name": "Bash", "tool_input": {"command": "ls"}}).encode()

    def hook():
        env = os.environ | {"LOOPGUARD_HOOK": HOOK_CLIENT}
        with subprocess.Popen(command, shell=True, stdin=subprocess.PIPE, env=env) as shell:
            shell.stdin.write(call)
            shell.stdin.close()
            while not (requests := server.serve()):
                assert select.select([server.selector], [], [], 10)[0], "the hook did not call"
            requests.pop().answer()
        assert shell.returncode == 0

    def python():
        subprocess.run([sys.executable, "-c", "pass"], check=True)

    compare("hook / bare Python start", lambda: timed(hook), lambda: timed(python), STARTS, 2)
    server.close()


def cycle_against_idle_hook(lab, agent, rounds):
    """Whole commands, loopguard's own start and end included."""

    def cycle(command):
        lab.script([{"shell": "echo step {n} >> log", "repeat": CALLS}, {"text": "Finished."}])
        (lab.project / "log").write_text("")
        seconds = timed(lambda: lab.run(command, check=True))
        assert len((lab.project / "log").read_text().splitlines()) == CALLS
        return seconds

    guarded = ["loopguard", "run", "--once", "--", *AGENTS[agent]()]
    idle = AGENTS[agent](*WITH_IDLE_HOOK[agent])
    name = f"{agent}, {CALLS} calls, metered and gated / with a hook that is `true`"
    compare(name, lambda: cycle(guarded), lambda: cycle(idle), rounds, 1.25)


def main(rounds=5):
    with tempfile.TemporaryDirectory() as folder:
        hook_against_python(Path(folder))
        if missing := mock_sandbox.what_is_missing():
            print(f"real cycles: not run ({missing})")
            return
        lab = Lab(Path(folder))
        try:
            for agent in WITH_IDLE_HOOK:
                cycle_against_idle_hook(lab, agent, rounds)
        finally:
            lab.close()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
