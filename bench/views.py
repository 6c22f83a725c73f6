"""`status` and `report` on a run of 10,000 cycles against one of 1,000, as ratios of processor time.

python bench/views.py [ROUNDS]
"""

import resource
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.support.cli import Job
from tests.views.journals import long_run, write_run

SIZES = (1_000, 10_000)
COMMANDS = ("status", "report", "report --all", "report --html page.html")


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(job, command, cycles):
    """The whole program, its start included."""
    before = processor_seconds()
    assert job.cli(*command.split(), "--name", str(cycles)).code == 0
    return processor_seconds() - before


def main(rounds=5):
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder))
        for cycles in SIZES:
            write_run(job, long_run(cycles), name=str(cycles))
        for command in COMMANDS:
            pairs = [[timed(job, command, cycles) for cycles in SIZES] for _ in range(rounds)]
            short, long = map(statistics.median, zip(*pairs, strict=True))
            print(f"{command}: {long / short:.1f}x (target 10x; {long:.2f} s against {short:.2f} s)", flush=True)
        print(f"the page of {SIZES[-1]:,} cycles: {len(job.read('page.html').encode()) // 1024} KiB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
