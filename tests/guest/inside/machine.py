"""Ask things of the guest's systemd, and set up its cron."""

import shlex
import subprocess
import tempfile
from pathlib import Path

from tests.contain.programs import GRANDCHILD_HOG
from tests.support.cli import LOOPGUARD
from tests.support.waiting import wait_for

SESSION = {"XDG_RUNTIME_DIR": "/run/user/1000", "DBUS_SESSION_BUS_ADDRESS": "unix:path=/run/user/1000/bus"}
PYSTEMD = {"PYTHONPATH": "/home/tester/work/pystemd"}


def shell(line):
    return subprocess.run(line, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def wait_until_the_unit_is_gone(job):
    """The command must have copied /proc/self/cgroup to the file `cgroup`. A failed unit would stay listed."""
    scope = Path(job.read("cgroup").strip()).parent
    assert scope.name.startswith("loopguard-")
    manager = "--user" if "user@" in str(scope) else "--system"
    wait_for(lambda: not shell(f"systemctl {manager} list-units --all --no-legend {scope.name}"))


class CronJob:
    """A folder in which cron runs loopguard every minute, until it has done so `times` times."""

    def __init__(self, folder, flags, command, times, user="tester", overlaps=False):
        self.folder, self.user, self._times = folder, user, times
        folder.mkdir()
        folder.chmod(0o777)
        in_turn = [] if overlaps else ["flock", "turn"]  # on a loaded machine one start can take over a minute
        line = [*in_turn, LOOPGUARD, "run", *flags, "--", "sh", "-c", command]
        (folder / "job.sh").write_text(
            f"cd {folder}; echo >> ticks; tick=$(wc -l < ticks); [ $tick -le {times} ] || exit 0\n"
            f"{shlex.join(line)} > said.$tick 2>&1\n"
            "echo $? > code.$tick\n"
        )

    def outcomes(self):
        """Each start's exit code and all that it printed."""
        ticks = range(1, self._times + 1)
        wait_for(lambda: all(self.read(f"code.{tick}") for tick in ticks))
        return [(int(self.read(f"code.{tick}")), self.read(f"said.{tick}")) for tick in ticks]

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""


def crontab():
    root = Path(tempfile.mkdtemp())
    root.chmod(0o755)
    hog = ["--once", "--memory", "50M"], f"cat /proc/self/cgroup > cgroup; env > env; {GRANDCHILD_HOG}"
    until_second_start = "echo >> calls; until [ -e code.2 ]; do sleep 1; done; echo chatter; touch finished"
    stuck = ["--quiet", "--stay-stopped", "--stagnation", "1", "--progress", "echo 41"]
    jobs = {
        "linger": CronJob(root / "linger", *hog, times=1),
        "no linger": CronJob(root / "no-linger", *hog, times=1, user="sleeper"),
        "overlap": CronJob(
            root / "overlap", ["--quiet", "--done", "test -e finished"], until_second_start, times=2, overlaps=True
        ),
        "stuck": CronJob(root / "stuck", stuck, "echo >> calls", times=2),
    }
    (root / "table").write_text("".join(f"* * * * * {job.user} sh {job.folder}/job.sh\n" for job in jobs.values()))
    shell(f"sudo useradd -m sleeper && chmod 755 ~ && sudo install -m 644 {root}/table /etc/cron.d/loopguard")
    return jobs
