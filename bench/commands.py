"""Each command once, on a small job and on a large one, in seconds of processor time with the program's start.

`bench/views.py` grows the plan and the journal. This grows the repository too.

python bench/commands.py [FILES CYCLES]
"""

import shlex
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from bench.checkpoint import fill
from bench.views import TICK, WORK, processor_seconds
from tests.support.cli import Job, emit, result

SMALL, LARGE = (100, 3), (10_000, 20)  # files, and cycles
AT_THE_CAP = 2


def session(job, files, cycles):
    """What a user types, in order: its name here, its arguments, and its exit code."""
    fill(job.folder / "src", files)
    job.write("PLAN.md", "".join(f"- [ ] Export the report as format {index}\n" for index in range(cycles + 1)))
    job.write("Makefile", "test:\n\ttrue\n")
    job.git_init()
    yield "init", ["init"], 0
    job.write("tetos.toml", 'done = "true"\n')
    job.git("add", "-A")
    job.git("commit", "-qm", "Add the caps")

    agent = "; ".join([WORK, TICK, emit(type="usage", usd=0.001)])
    yield "run", ["run", "--plan", "PLAN.md", "--turns", str(cycles), "--", "sh", "-c", agent], AT_THE_CAP
    for line in ("status", "logs", "report", "spend", "diff", f"skip 'format {cycles}'", "restore 0"):
        name, *words = shlex.split(line)
        yield name, [name, *words], 0

    agent = "; ".join([WORK, result("done")])
    yield "run --task", ["run", "--name", "task", "--task", "Add an export", "--", "sh", "-c", agent], 0
    yield "merge", ["merge", "--name", "task"], 0
    yield "clean", ["clean"], 0


def measure(files, cycles):
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder))
        for name, arguments, code in session(job, files, cycles):
            before = processor_seconds()
            ran = job.cli(*arguments)
            seconds[name] = processor_seconds() - before
            assert ran.code == code, f"{name} exited with {ran.code}:\n{ran.stderr}"
    return seconds


def main(files=LARGE[0], cycles=LARGE[1]):
    print(f"{files:,} files and {cycles} cycles against {SMALL[0]} and {SMALL[1]}", flush=True)
    small, large = measure(*SMALL), measure(files, cycles)
    for name, short in small.items():
        print(f"  {name}: {large[name] / short:.1f}x ({large[name]:.2f} s against {short:.2f} s)")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
