"""Every view of a large job against a small one, as ratios of processor time.

python bench/views.py [ROUNDS]
"""

import resource
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.support.cli import Job, emit, result
from tests.views.journals import long_run, write_run

ITEMS, CYCLES = (80, 800), (1_000, 10_000)
REPORTS = ("status", "report", "report --markdown", "report --html -", "report --all")
TICK = r"""awk '!done && sub(/\[ \]/, "[x]") { done = 1 } 1' PLAN.md > .next && mv .next PLAN.md"""
WORK = "echo 'an export' | tee part$LOOPGUARD_CYCLE.py"


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(job, command):
    """The whole program, its start included."""
    before = processor_seconds()
    assert job.cli(*command.split()).code == 0
    return processor_seconds() - before


def after_a_plan(job, items):
    """A real run on a branch, in which each cycle finishes an item."""
    job.write("PLAN.md", "".join(f"- [ ] Export the report as format {index}\n" for index in range(items)))
    job.git_init()
    agent = "; ".join([WORK, TICK, emit(type="usage", usd=0.001), result("continue", notes="a doubt")])
    run = job.start("--worktree", "--plan", "PLAN.md", "--done", "true", "--turns", str(items), command=agent)
    assert run.finish(timeout=3600).code == 0


def after_cycles(job, cycles):
    write_run(job, long_run(cycles))


def compare(heading, prepare, sizes, commands, target, rounds):
    print(f"{sizes[1]:,} {heading} against {sizes[0]:,} (target {target}x)", flush=True)
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        jobs = [Job(Path(small)), Job(Path(large))]
        for job, size in zip(jobs, sizes, strict=True):
            prepare(job, size)
        for command in commands:
            pairs = [[timed(job, command) for job in jobs] for _ in range(rounds)]
            short, long = map(statistics.median, zip(*pairs, strict=True))
            print(f"  {command}: {long / short:.1f}x ({long:.2f} s against {short:.2f} s)", flush=True)


def main(rounds=5):
    compare("items", after_a_plan, ITEMS, (*REPORTS, "spend", "diff", "logs"), 4, rounds)
    compare("cycles", after_cycles, CYCLES, REPORTS, 10, rounds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
