"""Twenty jobs at once, 1,000 cycles each, with hanging, forking and flooding agents: is anything left or lost?

Usage: soak.py [JOBS [CYCLES]]. Exits 1 on a leak, or if the day's ledger does not add up.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from loopguard.store import logs

LOOPGUARD = str(Path(sys.executable).with_name("loopguard"))
PRICE = 0.001
SPEND = f"""echo '{{"type": "usage", "usd": {PRICE}}}' >> "$LOOPGUARD_EVENTS"; printf x >> bill"""
MISCHIEF = {
    "plain": "true",
    "hanging": "[ $((LOOPGUARD_CYCLE % 200)) != 0 ] || { trap '' TERM; sleep 600; }",
    "forking": "[ $((LOOPGUARD_CYCLE % 10)) != 0 ] || for i in 1 2 3; do (setsid sleep 600 &); done",
    "flooding": "[ $((LOOPGUARD_CYCLE % 50)) != 0 ] || head -c 20M /dev/zero",
}
FLAGS = ["--json", "--quiet", "--timeout", "10", "--grace", ".1", "--cost", "off", "--daily-cost", "1000"]


def start(root, index, cycles):
    folder = root / f"job-{index}"
    folder.mkdir()
    mischief = list(MISCHIEF.values())[index % len(MISCHIEF)]
    argv = [LOOPGUARD, "run", *FLAGS, "--turns", str(cycles), "--", "sh", "-c", f"{SPEND}; {mischief}"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return psutil.Popen(argv, cwd=folder, env=os.environ | {"XDG_STATE_HOME": str(root)}, **streams)


def most_descriptors(jobs):
    """The most that any supervisor or keeper ever held."""
    most = 0
    while running := [job for job in jobs if job.poll() is None]:
        for job in running:
            with suppress(psutil.Error):
                most = max(most, *(process.num_fds() for process in (job, *job.children())))
        time.sleep(2)
    return most


def survivors(root):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] * (process.environ().get("XDG_STATE_HOME") == str(root))
    return found


def units():
    if not (shutil.which("systemctl") and os.path.isdir("/run/systemd/system")):
        return None
    listing = ["systemctl", *["--user"] * bool(os.geteuid()), "list-units", "--all", "--no-legend", "loopguard-*"]
    return len(subprocess.run(listing, capture_output=True, text=True).stdout.splitlines())


def soak(root, count, cycles):
    units_before = units()
    jobs = [start(root, index, cycles) for index in range(count)]
    descriptors = most_descriptors(jobs)
    summaries = [json.loads(job.stdout.read()) for job in jobs]
    billed = sum(path.stat().st_size for path in root.glob("job-*/bill")) * PRICE
    reported = sum(summary["usd"] for summary in summaries)
    spend = subprocess.check_output([LOOPGUARD, "spend", "--json"], env=os.environ | {"XDG_STATE_HOME": str(root)})
    daily = json.loads(spend)["usd"]
    disk = max(sum(file.stat().st_size for file in run.rglob("*")) for run in root.glob("loopguard/jobs/*/runs/*"))
    ran, left = sum(summary["cycles"] for summary in summaries), survivors(root)
    yield f"cycles run: {ran:,}", ran == count * cycles
    yield f"most descriptors in one process: {descriptors}", descriptors < 32
    yield f"processes left: {len(left)}", not left
    yield f"units left: {'no systemd here' if units() is None else units() - units_before}", units() == units_before
    yield f"largest run on disk: {disk >> 20} MiB", disk < logs.RUN_SIZE + 2000 * cycles
    yield (
        f"billed ${billed:.3f}, reported ${reported:.3f}, daily ${daily:.3f}",
        max(abs(billed - reported), abs(billed - daily)) < PRICE / 2,
    )


if __name__ == "__main__":
    count, cycles = [*map(int, sys.argv[1:]), *(20, 1000)[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as folder:
        findings = list(soak(Path(folder), count, cycles))
    for finding, holds in findings:
        print("ok  " if holds else "FAIL", finding)
    sys.exit(not all(holds for _, holds in findings))
