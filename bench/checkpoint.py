"""Time what a cycle pays for its checkpoint and protection, against `git status` in the same repository.

The repository has 10,000 files, 1,000 of them protected tests. Each cycle edits five files and adds one.
"""

import resource
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from loopguard.checks.checkpoints import WorkTree
from loopguard.checks.protection import Protection

FILES, TESTS, FILES_A_FOLDER = 10_000, 1_000, 20
CYCLES = 31
TARGET = 5


def git(folder, *words):
    settings = ("-c", "user.name=Bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0")
    subprocess.run(["git", *settings, *words], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def build(folder):
    paths = [
        folder / ("tests" if number < TESTS else "src") / f"part{number // FILES_A_FOLDER}" / f"file{number}.py"
        for number in range(FILES)
    ]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n" * 100)
    time.sleep(1.1)  # git reads again every file that is as new as its index
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
        git(folder, *words)
    return paths[TESTS:]


def clocks():
    """Wall time, and processor time with git's included, which other load on the machine disturbs less."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime


def timed(call):
    before = clocks()
    value = call()
    return [end - start for start, end in zip(before, clocks(), strict=True)], value


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder, store = Path(scratch, "project"), Path(scratch, "store")
        sources = build(folder)
        tree = WorkTree.find(folder, store / "snapshots", [])
        protection = Protection.record(folder, ["tests"], [], store / "protected")
        tree.snapshot("refs/loopguard/bench/0")
        rows = []
        for cycle in range(1, CYCLES + 1):
            for path in (*sources[cycle::1800], folder / "src" / f"new{cycle}.py"):
                path.write_text(f"cycle = {cycle}\n")
            status, _ = timed(lambda: git(folder, "--no-optional-locks", "status", "--porcelain"))
            comparing, tampering = timed(lambda: protection.restore(store / "kept"))
            saving, snapshot = timed(partial(tree.snapshot, f"refs/loopguard/bench/{cycle}"))
            assert (tampering, snapshot.changed) == (None, 6), (tampering, snapshot)
            rows.append((status, saving, comparing))
    print(f"medians of {CYCLES} cycles; the target is at most {TARGET} x git status")
    for clock, name in enumerate(("wall time", "processor time")):
        status, saving, comparing = (statistics.median(row[part][clock] * 1000 for row in rows) for part in range(3))
        print(
            f"{name}: checkpoint {saving:.0f} ms + protection {comparing:.0f} ms, git status {status:.0f} ms: "
            f"{(saving + comparing) / status:.1f} x"
        )


if __name__ == "__main__":
    main()
