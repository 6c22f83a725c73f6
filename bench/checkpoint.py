"""Time one snapshot, and a whole cycle and the baseline with their protection, against `git status` there.

A tenth of the files are protected tests, and an ignored `node_modules` holds half as many files again. Each cycle edits
five files and adds one. Each baseline starts from an empty state folder. Give the numbers of files to try others.
"""

import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from loopguard.contain import Helpers
from loopguard.project.git import Git
from loopguard.workspace.history import Checkpoints, History
from loopguard.workspace.scanner import OwnFiles
from loopguard.workspace.selection import FileScope
from loopguard.workspace.users_files import UsersFiles

SIZES = (10_000,)
FILES_A_FOLDER = 20
BASELINES, CYCLES = 5, 21
SNAPSHOT_TARGET, CYCLE_TARGET, BASELINE_TARGET = 2, 4, 10


def git(folder, *words):
    settings = ("-c", "user.name=Bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0")
    subprocess.run(["git", *settings, *words], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def fill(folder, count):
    paths = [folder / f"part{number // FILES_A_FOLDER}" / f"file{number}.py" for number in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{folder.name} = {number}\n" * 100)
    return paths


def build(folder, files):
    fill(folder / "tests", files // 10)
    fill(folder / "node_modules", files // 2)
    sources = fill(folder / "src", files - files // 10)
    (folder / ".gitignore").write_text("node_modules\n.env\n")
    (folder / ".env").write_text("PORT=8000\n")
    time.sleep(1.1)  # git reads again every file that is as new as its index
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"], ["repack", "-adq", "--window=0"]):
        git(folder, *words)
    os.sync()
    return sources


def timed(call):
    began = time.perf_counter()
    value = call()
    return time.perf_counter() - began, value


def baseline(folder, state, run_program):
    run = Path(tempfile.mkdtemp(dir=state), "runs", "1.bench")
    run.mkdir(parents=True)
    history = History.of(run, Git(run_program))
    checkpoints = Checkpoints(str(folder), history, OwnFiles())
    assert checkpoints.take("0", "user").left_out == []
    scope = FileScope("protect", str(folder), ["tests"], [f"{folder}/tetos.toml"], [])
    return checkpoints, UsersFiles.begin(run, scope, history.store)


def snapshot(checkpoints, name):
    assert len(checkpoints.take(name, "run").changes) == 6
    checkpoints.history.store.release()


def cycle(checkpoints, protection, number):
    """What the supervisor does after the agent, and again after the check."""
    assert not protection.changes()
    snapshot(checkpoints, str(number))
    assert not protection.changes()
    assert checkpoints.take(f"after-{number}", "check", if_changed=True).changes == []


def report(what, rows, target):
    status, ours = (statistics.median(column) * 1000 for column in zip(*rows, strict=True))
    print(f"{what}: {ours:.0f} ms, git status {status:.0f} ms: {ours / status:.1f}x (target {target}x)", flush=True)


def measure(folder, state, sources, run_program):
    def status():
        return timed(partial(git, folder, "--no-optional-locks", "status", "--porcelain"))[0]

    def edit(number):
        for path in (*sources[number :: len(sources) // 5], folder / "src" / f"new{number}.py"):
            path.write_text(f"cycle = {number} {time.time()}\n")

    baselines, snapshots, cycles = [], [], []
    for _ in range(BASELINES):
        seconds, (checkpoints, protection) = timed(partial(baseline, folder, state, run_program))
        baselines.append((status(), seconds))
    for number in range(1, 2 * CYCLES, 2):
        edit(number)
        snapshots.append((status(), timed(partial(snapshot, checkpoints, str(number)))[0]))
        edit(number + 1)
        cycles.append((status(), timed(partial(cycle, checkpoints, protection, number + 1))[0]))
    return baselines, snapshots, cycles


def main():
    gc.set_threshold(20_000)  # as in the program
    for files in map(int, sys.argv[1:] or SIZES):
        with tempfile.TemporaryDirectory() as scratch, Helpers() as helpers:
            folder = Path(scratch, "project").resolve()
            baselines, snapshots, cycles = measure(folder, scratch, build(folder, files), helpers.run)
        report(f"the baseline in {files:,} files", baselines, BASELINE_TARGET)
        report(f"one snapshot in {files:,} files", snapshots, SNAPSHOT_TARGET)
        report(f"a cycle's snapshots and protection in {files:,} files", cycles, CYCLE_TARGET)


if __name__ == "__main__":
    main()
