"""The command's stdin and output, and readers that are slow or gone."""

import os
import subprocess

import pytest

from loopguard.store import logs
from tests.support.cli import LOOPGUARD, python
from tests.support.waiting import wait_for

DONE = '{"status": "done", "deliverable": "it"}'


def test_bytes_pass_through_unchanged(job):
    writer = python("import os\nfor piece in (b'\\xc3', b'\\xa9 \\xff [/tmp] \\x1b[31m'): os.write(1, piece)")
    process = job.popen([LOOPGUARD, "run", "--turns", "2", "--", *writer], env={"LC_ALL": "C"})
    assert process.communicate()[0] == b"\xc3\xa9 \xff [/tmp] \x1b[31m" * 2
    assert process.returncode == 2


def test_its_own_lines_start_on_a_new_line(job):
    assert len(job.run("--turns", "2", command="printf unfinished").cycle_lines) == 2


def test_quiet_speaks_only_of_a_failure_and_keeps_the_log(job):
    agent = ["sh", "-c", "echo out; echo err >&2; touch ok"]
    assert job.cli("run", "--quiet", "--done", "test -f ok", "--", *agent) == (0, "", "")
    assert sorted((job.runs()[-1] / "logs" / "1.0.log").read_text().split()) == ["err", "out"]
    run = job.cli("run", "--quiet", "--turns", "1", "--", *agent)
    assert (run.stdout, run.stderr.splitlines()[0]) == ("", "loopguard: stopped: turns (exit 2)")


def peak_with_output(job, megabytes):
    flood = f"head -c {megabytes}M /dev/zero; echo '{DONE}'; echo > flooded; while [ ! -f seen ]; do sleep .01; done"
    process = job.start(command=flood, stderr=subprocess.DEVNULL)
    job.wait_for("flooded")
    with open(f"/proc/{process.pid}/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    job.write("seen", "")
    assert process.finish().verdict == (0, "done")
    for name in ("flooded", "seen"):
        (job.folder / name).unlink()
    return peak


@pytest.mark.linux("the peak in /proc")
def test_a_gigabyte_without_a_newline_leaves_memory_flat_and_the_log_bounded(job):
    assert peak_with_output(job, 1024) < 1.15 * peak_with_output(job, 100)
    kept = list((job.runs()[0] / "logs").iterdir())
    assert sum(path.stat().st_size for path in kept) < 4 * logs.PART_SIZE
    assert any(DONE.encode() in path.read_bytes() for path in kept)


@pytest.mark.parametrize("writer", [["yes"], ["head", "-c", "300000", "/dev/zero"]])
@pytest.mark.parametrize("stderr", [subprocess.DEVNULL, subprocess.STDOUT])
def test_a_reader_that_blocks_delays_no_kill(job, writer, stderr):
    process = job.popen([LOOPGUARD, "run", "--once", "--timeout", ".5", "--", *writer], stderr=stderr)
    assert process.wait(40) == 124


def test_a_slow_reader_loses_nothing(job):
    process = job.popen([LOOPGUARD, "run", "--once", "--", "sh", "-c", "seq 100000; echo > finished"])
    job.wait_for("finished")
    assert process.finish().stdout.split() == [str(number) for number in range(1, 100001)]


def test_a_reader_that_leaves_ends_one_cycle_as_timeout_would(job):
    process = job.popen([LOOPGUARD, "run", "--once", "--", "yes"])
    process.stdout.close()
    assert process.wait(40) == 141


def test_a_loop_works_on_without_its_reader(job):
    process = job.popen([LOOPGUARD, "run", "--done", "test -f ok", "--", "sh", "-c", "seq 300000 && touch ok"])
    process.stdout.close()
    process.stderr.close()
    assert process.wait(40) == 0


def test_closed_standard_streams_harm_nothing(job):
    line = f"exec {LOOPGUARD} run --done 'test -f ok' -- sh -c 'echo noise; touch ok' <&- >&- 2>&-"
    assert job.popen(["sh", "-c", line]).finish().code == 0
    assert job.events("RunEnded")[0]["reason"] == "done"


def test_a_piped_prompt_is_fed_to_every_cycle(job):
    job.run("--turns", "3", command="cat >> got", input=b"the task\n")
    assert job.read("got") == "the task\n" * 3


def test_a_prompt_file_is_read_anew_and_without_its_bom(job):
    job.write("task", "\ufefffirst\n")
    job.run("--turns", "2", "--prompt", "task", command="cat >> got; echo second > task")
    assert job.read("got") == "first\nsecond\n"


@pytest.fixture
def open_pipe():
    reader, writer = os.pipe()
    yield reader, writer
    os.close(reader)
    os.close(writer)


def test_an_idle_pipe_is_dropped_with_a_warning(job, open_pipe):
    run = job.run("--done", "test -f ok", command="cat && touch ok", stdin=open_pipe[0])
    assert run.code == 0
    assert "--prompt -" in run.stderr


def test_a_prompt_is_never_cut_short(job, open_pipe):
    os.write(open_pipe[1], b"half of the")
    unended = job.run("--timeout", ".3", command="touch called", stdin=open_pipe[0])
    huge = job.run(command="touch called", input=b"x" * (17 << 20))
    assert (unended.verdict, huge.verdict) == ((125, "error"), (125, "error"))
    assert "did not end" in unended.stderr and "16M" in huge.stderr
    assert not (job.folder / "called").exists()


def test_once_passes_stdin_through_as_it_comes(job):
    process = job.start("--once", command="read line; echo $line > got; cat", stdin=subprocess.PIPE)
    os.write(process.stdin.fileno(), b"hello\n")
    assert wait_for(lambda: job.read("got")) == "hello\n"
    assert process.finish().code == 0


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b" \n", "empty"), ("é".encode("utf-16"), "UTF-16")]
)
def test_a_prompt_file_that_cannot_serve_is_an_error_at_the_start(job, content, cause):
    if content:
        (job.folder / "task").write_bytes(content)
    run = job.run("--prompt", "task", command="true")
    assert run.verdict == (125, "error")
    assert cause in run.stderr


def test_a_prompt_file_that_goes_in_mid_run_is_a_question(job):
    job.write("task", "work")
    run = job.run("--prompt", "task", command="rm task")
    assert (run.verdict, run.summary["cycles"], run.summary["question"]["kind"]) == ((3, "human"), 1, "missing")
