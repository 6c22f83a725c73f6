"""What each further cycle costs under systemd, against `timeout 60 true` in a bash loop. Target: at most 1.5.

Run it on the host, after `tools/systemd-vm build`. It boots the guest and measures there, so only the ratio counts.
The time is that between the first and the last cycle's start, which leaves the start-up out.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

CYCLES = 60
ROUNDS = 7


def bash_cycle():
    loop = f"echo $EPOCHREALTIME; for _ in {{1..{CYCLES}}}; do timeout 60 true; done; echo $EPOCHREALTIME"
    began, ended = map(float, subprocess.check_output(["bash", "-c", loop]).split())
    return (ended - began) / CYCLES


def loopguard_cycle():
    with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as state:
        line = [Path(sys.executable).with_name("loopguard"), "run", "--json", "--memory-backend", "systemd"]
        line += ["--turns", str(CYCLES + 1), "--", "true"]
        ran = subprocess.run(["env", f"XDG_STATE_HOME={state}", *line], cwd=project, capture_output=True, text=True)
        assert json.loads(ran.stdout)["cycles"] == CYCLES + 1, ran.stderr
        [journal] = Path(state).rglob("journal.jsonl")
        rows = map(json.loads, journal.read_text().splitlines())
        starts = [row["at"] for row in rows if row.get("event") == "CycleStarted"]
    return (starts[-1] - starts[0]) / CYCLES


def measure():
    rounds = [(loopguard_cycle(), bash_cycle()) for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(times) * 1000 for times in zip(*rounds, strict=True))
    ratios = [one / other for one, other in rounds]
    print(f"a further cycle under systemd: {ours:.0f} ms; `timeout 60 true` in bash: {theirs:.0f} ms (emulated)")
    print(f"ratio {statistics.median(ratios):.2f} (median of {ROUNDS} rounds, {min(ratios):.2f} to {max(ratios):.2f})")


def main():
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.support import guest

    if missing := guest.what_is_missing():
        print(f"not run ({missing})")
        return
    ran = guest.run([guest.PYTHON, Path(__file__).name, "--inside"], files=[__file__])
    print(ran.stdout + ran.stderr, end="")
    sys.exit(ran.returncode)


if __name__ == "__main__":
    measure() if "--inside" in sys.argv else main()
