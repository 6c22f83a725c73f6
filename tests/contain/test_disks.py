"""`min_free`, and files that take memory. Each disk is a small tmpfs in the test's own mount namespace."""

import shlex

import pytest

from loopguard.contain.disks import Supply, headroom
from tests.contain.programs import LIFE
from tests.support.cli import LOOPGUARD, python

M, G = 1 << 20, 1 << 30


@pytest.mark.parametrize(
    ("start", "now", "is_short"),
    [
        pytest.param(50 * G, 2 * G, False, id="much is used, and enough is left"),
        pytest.param(50 * G, G - M, True, id="it falls under the limit"),
        pytest.param(G + M, G - M, False, id="ordinary work crosses the limit"),
        pytest.param(500 * M, 490 * M, False, id="it was that full already"),
        pytest.param(500 * M, 440 * M, True, id="it was that full, and shrinks"),
        pytest.param(M, 0, True, id="the last of it goes"),
        pytest.param(0, 0, False, id="it was full, and is only read"),
    ],
)
def test_a_disk_is_short_when_it_is_under_the_limit_and_has_shrunk(start, now, is_short):
    assert (headroom(Supply(100 * G, start, start), Supply(100 * G, now, now), G, M) < 0) is is_short


def write(mebibytes, path):
    return f"head -c {mebibytes * M} /dev/zero > {path}"


def on_a_tmpfs(job, role, *flags, command, options="size=64m", before="true"):
    """Run loopguard with a tmpfs, `$DISK`, as its project, its temp folder or its state folder."""
    disk = job.root / "disk"
    disk.mkdir()
    argv = ["sh", "-c", command] if isinstance(command, str) else command
    line = shlex.join([LOOPGUARD, "run", "--json", "--memory-backend", "watchdog", *flags, "--", *argv])
    use = {"project": "cd $DISK", "temp": "export TMPDIR=$DISK", "state": "export XDG_STATE_HOME=$DISK"}[role]
    script = f"mount -t tmpfs -o {options} none $DISK && {use} && {{ {before}; }} && exec {line}"
    return job.popen(["unshare", "--map-root-user", "--mount", "sh", "-c", script], env={"DISK": str(disk)}).finish()


@pytest.mark.tools
@pytest.mark.linux("a mount namespace")
class TestOnATmpfs:
    @pytest.mark.parametrize("role", ["project", "temp", "state"])
    def test_a_filler_is_stopped_under_default_settings(self, job, role):
        run = on_a_tmpfs(job, role, command=f"{write(80, '$DISK/filler')}; sleep {LIFE}")
        assert (run.verdict, run.summary["cycles"]) == ((2, "disk"), 1)
        assert role in run.summary["message"] and "`min_free` is 3.2M" in run.summary["message"]

    @pytest.mark.parametrize("flags", [(), ("--once",)], ids=["loop", "once"])
    def test_a_filler_that_has_exited_is_told_of_too(self, job, flags):
        assert on_a_tmpfs(job, "project", *flags, command=write(80, "filler")).verdict == (2, "disk")

    def test_a_slow_filler_is_stopped_while_there_is_room_though_it_cleans_up(self, job):
        grow = f"for n in $(seq 15); do {write(4, 'part-$n')}; sleep 0.2; done; touch {job.folder}/finished"
        run = on_a_tmpfs(job, "project", "--min-free", "48M", command=f"trap 'rm part-*; exit' TERM; {grow}")
        assert (run.verdict, (job.folder / "finished").exists()) == ((2, "disk"), False)

    @pytest.mark.parametrize("linger", ["true", f"sleep {LIFE}"], ids=["it exits", "it is cut"])
    def test_work_that_is_finished_is_done_though_the_disk_is_short(self, job, linger):
        flags = "--min-free", "32M", "--done", "sleep 0.2; date > $DISK/log; test -e work"
        run = on_a_tmpfs(job, "temp", *flags, command=f"touch work; {write(40, '$DISK/filler')}; {linger}")
        assert run.verdict == (0, "done") and "is filling up" in run.stderr

    def test_work_is_saved_as_the_runs_and_a_check_that_lacks_space_reverts_nothing(self, job):
        job.write("count", "1")
        check = f"{write(30, '$DISK/scratch')} && rm $DISK/scratch && cat count"
        flags = "--min-free", "32M", "--progress", check, "--on-regress", "revert"
        run = on_a_tmpfs(job, "temp", *flags, command=f"echo 2 > count; {write(40, '$DISK/filler')}")
        assert (run.verdict, job.read("count")) == ((2, "disk"), "2\n")
        assert "+2" in job.cli("diff").stdout
        assert (job.cli("restore", "0").code, job.read("count")) == (0, "1")

    def test_a_check_that_fills_the_disk_is_stopped(self, job):
        run = on_a_tmpfs(job, "temp", "--done", f"{write(80, '$DISK/filler')}; sleep {LIFE}", command="true")
        assert (run.verdict, run.summary["cycles"]) == ((2, "disk"), 0)

    def test_a_filler_of_inodes_is_stopped(self, job):
        run = on_a_tmpfs(job, "temp", command="cd $DISK; seq 600 | xargs touch", options="size=64m,nr_inodes=500")
        assert run.verdict == (2, "disk") and "inodes" in run.summary["message"]

    @pytest.mark.parametrize(("work", "reason"), [("date >> notes", "turns"), (write(8, "more"), "disk")])
    def test_a_disk_that_was_that_full_stops_a_run_only_if_it_shrinks(self, job, work, reason):
        run = on_a_tmpfs(job, "project", "--turns", "3", "--min-free", "32M", command=work, before=write(44, "old"))
        assert run.verdict == (2, reason) and "has only 20M free" in run.stderr

    def test_off_is_off(self, job):
        run = on_a_tmpfs(job, "temp", "--turns", "1", "--min-free", "off", command=write(80, "$DISK/filler"))
        assert run.verdict == (2, "turns")

    @pytest.mark.parametrize("finish", ["pass", "os.unlink(path)"], ids=["named", "deleted while open"])
    def test_what_a_cycle_writes_to_a_tmpfs_is_its_memory(self, job, finish):
        writer = python(f"""
import os, time
for name in range(4):
    path = f"{{os.environ['TMPDIR']}}/{{name}}"
    globals()[path] = file = open(path, "wb", buffering=0)
    {finish}
    for _ in range(30):
        file.write(bytes({M}))
        time.sleep(0.005)
time.sleep({LIFE})""")
        run = on_a_tmpfs(job, "temp", "--once", "--memory", "60M", command=writer, options="size=200m")
        assert run.verdict == (137, "memory")
        assert "files in a memory-backed temp folder" in run.stderr

    def test_what_others_write_there_or_wrote_before_is_not(self, job):
        stranger = f"until [ -e go ]; do sleep 0.05; done; {write(80, '$DISK/theirs')}; touch written"
        before = f"{write(80, '$DISK/old')}; ({stranger}) >&- 2>&- & :"
        command = "exec 3>> $DISK/old; touch go; until [ -e written ]; do sleep 0.05; done; echo >&3; sleep 0.5"
        run = on_a_tmpfs(job, "temp", "--once", "--memory", "40M", command=command, options="size=200m", before=before)
        assert run.verdict == (0, "exited")

    def test_a_file_that_is_mapped_counts_once(self, job):
        mapper = python(f"""
import mmap, os, time
file = open(os.environ["TMPDIR"] + "/shared", "w+b")
file.truncate(60 * {M})
mapped = mmap.mmap(file.fileno(), 0)
for _ in range(60):
    mapped.write(bytes({M}))
time.sleep(0.7)""")
        run = on_a_tmpfs(job, "temp", "--once", "--memory", "100M", command=mapper, options="size=200m")
        assert run.verdict == (0, "exited")

    def test_all_in_the_sandboxs_own_tmpfs_is_its_memory(self, job):
        (scratch := job.root / "scratch").mkdir()
        command = f"for n in $(seq 80); do {write(1, f'{scratch}/$n')}; done; sleep {LIFE}"
        flags = "--memory-backend", "watchdog", "--memory", "40M", "--tmpfs", f"{scratch}:size=100m"
        assert job.run("--once", *flags, command=command).verdict == (137, "memory")
