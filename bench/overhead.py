"""What supervision costs: each figure beside its yardstick, interleaved in one run. Name rows to run only those."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

LOOPGUARD = str(Path(sys.executable).with_name("loopguard"))
MIB = 1 << 20
EMPTY_APP = "import typer\napp = typer.Typer()\n@app.command()\ndef main(name: str = ''): pass\napp()\n"

# Notes in a mapped file how far it has come, since it is killed without warning.
HOG = """
import mmap, sys
note = mmap.mmap((file := open("reached", "r+b")).fileno(), 8)
rss = lambda: next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if line.startswith("RssAnon"))
memory = mmap.mmap(-1, 400 << 20, mmap.MAP_PRIVATE)
memory.madvise(mmap.MADV_HUGEPAGE if sys.argv[1] == "huge" else mmap.MADV_NOHUGEPAGE)
base, stride = rss(), 256 << 10
for start in range(0, len(memory), stride):
    memory[start : start + stride : 4096] = b"x" * 64
    note[:] = (base + start + stride).to_bytes(8, "little")
"""
FORKS = """
import os, time
shared = bytearray(100 << 20)
for _ in range(5):
    if not os.fork():
        break
time.sleep(600)
"""


def guarded(*flags, command):
    return [LOOPGUARD, "run", "--fresh", *flags, "--", *command]


def cycles(count):
    return guarded("--turns", str(count), command=["true"])


def start(argv):
    return subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def seconds(argv):
    began = time.perf_counter()
    start(argv).wait()
    return time.perf_counter() - began


def medians(rounds, *commands, measure=seconds):
    samples = [[measure(argv) for argv in commands] for _ in range(rounds + 1)][1:]  # the first round warms up
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def ratio(ours, theirs, unit="ms", scale=1000):
    return f"{ours / theirs:.3f}x ({ours * scale:.2f} against {theirs * scale:.2f} {unit})"


def start_up():
    Path("empty.py").write_text(EMPTY_APP)
    yield (
        "run --once -- true / an empty typer application",
        "1.6x",
        ratio(*medians(30, guarded("--once", command=["true"]), [sys.executable, "empty.py"])),
    )


def further_cycle():
    def bash(count):
        return ["bash", "-c", f"for ((i = 0; i < {count}; i++)); do timeout 60 true; done"]

    def as_a_first_run(argv):  # or each would also read the journal of the one before
        shutil.rmtree(os.environ["XDG_STATE_HOME"], ignore_errors=True)
        return seconds(argv)

    commands = cycles(1001), cycles(1), bash(1001), bash(1)
    many, one, bash_many, bash_one = medians(5, *commands, measure=as_a_first_run)
    yield "a further cycle / `timeout 60 true` in a bash loop", "2x", ratio(many - one, bash_many - bash_one, scale=1)


def timeout():
    def life(argv):
        """From the command's first byte to the end of its pipe."""
        if not os.path.exists("alive"):
            os.mkfifo("alive")
        process = start(argv)
        with open("alive", "rb", buffering=0) as pipe:
            pipe.read(1)
            began = time.perf_counter()
            pipe.read()
            lived = time.perf_counter() - began
        process.wait()
        return lived

    sleeper = ["sh", "-c", "exec > alive; printf x; exec sleep 9"]
    pair = medians(5, guarded("--once", "--timeout", "1", command=sleeper), ["timeout", "1", *sleeper], measure=life)
    yield "a command's life under a 1 s limit / GNU timeout", "1.03x", ratio(*pair)


def overshoot():
    def beyond_the_cap(pages):
        Path("reached").write_bytes(bytes(8))
        flags = ["--once", "--memory", "200M", "--memory-backend", "watchdog"]
        code = start(guarded(*flags, command=[sys.executable, "-S", "-c", HOG, pages])).wait()
        assert code == 137, f"the hog ended with {code}"
        return int.from_bytes(Path("reached").read_bytes(), "little") / MIB - 200

    mode = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    has_huge_pages = mode.exists() and "[never]" not in mode.read_text()
    for pages, target in (("4K", "16 MiB"), ("huge", "none"))[: 1 + has_huge_pages]:
        over = [beyond_the_cap(pages) for _ in range(11)]
        yield (
            f"watchdog overshoot, {pages} pages",
            target,
            f"median {statistics.median(over):.1f}, worst {max(over):.1f} MiB",
        )


def cpu_at_rest():
    def share(argv):
        process = start(argv)
        time.sleep(3)
        own = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]

        def used():
            tasks = [task for each in own for task in Path(f"/proc/{each.pid}/task").iterdir()]
            return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

        before = used()
        time.sleep(15)
        spent = used() - before
        assert process.poll() is None, "the command was ended"
        process.terminate()
        process.wait()
        return f"{spent / 15:.2%} of a core"

    yield "CPU while the agent sleeps", "0.5%", share(guarded(command=["sleep", "600"]))
    forks = guarded("--memory", "200M", "--on-kill", "stop", command=[sys.executable, "-S", "-c", FORKS])
    yield "the same, with forks that share 100M under a 200M cap", "5%", share(forks)


def throughput():
    flood = "yes 'a line of output of a usual length, sixty bytes or thereabouts' | head -c 500000000"
    ours = ["sh", "-c", '"$@" | cat', "sh", *guarded("--once", command=["sh", "-c", flood])]
    yield (
        "500 MB through a pipe, logged / tee to a file",
        "1.2x",
        ratio(*medians(5, ours, ["sh", "-c", f"rm -f copy; {flood} | tee copy | cat"])),
    )


def own_memory():
    def peak(argv):
        return os.wait4(start(argv).pid, 0)[2].ru_maxrss

    def output(size):
        return guarded("--once", command=["head", "-c", size, "/dev/zero"])

    for what, large, small in (
        ("1 GB of output / at 100 MB", output("1000M"), output("100M")),
        ("10,000 cycles / at 1,000", cycles(10_000), cycles(1000)),
    ):
        yield f"own peak memory at {what}", "1.1x", ratio(peak(large), peak(small), "MiB", 1 / 1024)


ROWS = [start_up, further_cycle, timeout, overshoot, cpu_at_rest, throughput, own_memory]

if __name__ == "__main__":
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"):
        os.environ.pop(name, None)
    for row in ROWS:
        if row.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder:
                os.environ["XDG_STATE_HOME"] = f"{folder}/state"
                os.chdir(folder)
                for what, target, figure in row():
                    print(f"{what}: {figure}; target {target}", flush=True)
