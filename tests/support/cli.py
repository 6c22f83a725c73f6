"""The `job` fixture: the real `loopguard` program, in a folder and a state folder of its own.

    def test_a_stall_is_exit_2(job):
        job.write("count", "41")
        run = job.run("--progress", "cat count", command=["true"])
        assert (run.code, run.summary["reason"]) == (2, "stagnation")

    job.run(*flags, command=)     `loopguard run --json`: .code, .summary, .stderr. A string command is run by `sh -c`
    job.start(*flags, command=)   the same in the background: a Popen with .finish(); killed at the end if still alive
    job.cli(*args)                any command line: .code, .stdout, .stderr
    job.write(name, text)         a file in `job.folder`; `job.read(name)` and `job.wait_for(name)` read one
    job.events(kind)              the rows of the latest run's journal
    job.git_init()                make the folder a repository, with all that it holds committed

Those that start loopguard take `env={...}` (None removes a variable) and the options of `subprocess.Popen`.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.waiting import wait_for

PROGRAMS = Path(sys.executable).parent
LOOPGUARD = str(PROGRAMS / "loopguard")


class Outcome(NamedTuple):
    code: int
    stdout: str
    stderr: str

    @property
    def summary(self):
        assert self.stdout, f"loopguard exited {self.code} with no summary:\n{self.stderr}"
        return json.loads(self.stdout)

    @property
    def verdict(self):
        return self.code, self.summary["reason"]

    @property
    def cycle_lines(self):
        return [line for line in self.stderr.splitlines() if line.startswith("cycle ")]


class Running(subprocess.Popen):
    def finish(self, input=None, timeout=120):
        stdout, stderr = self.communicate(input, timeout)
        outcome = Outcome(self.returncode, *((data or b"").decode(errors="replace") for data in (stdout, stderr)))
        assert "Traceback (most recent" not in outcome.stderr or "loopguard/" not in outcome.stderr, outcome.stderr
        assert "a fault of loopguard's own" not in outcome.stderr, outcome.stderr
        return outcome


def python(code):
    return [sys.executable, "-S", "-c", code]


def emit(**row):
    """A shell command that reports an event."""
    return f"echo '{json.dumps(row)}' >> \"$LOOPGUARD_EVENTS\""


def result(status, deliverable="the work", **more):
    """A shell command that gives a final result."""
    return f"echo '{json.dumps({'status': status, 'deliverable': deliverable, **more})}' > \"$LOOPGUARD_RESULT\""


class Job:
    def __init__(self, root):
        self.root = root
        self.folder = root / "project"
        self.state = root / "state" / "loopguard"
        self.folder.mkdir()
        (root / "home").mkdir()
        self.env = {
            "PATH": f"{PROGRAMS}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(root / "home"),
            "XDG_STATE_HOME": str(self.state.parent),
            "LANG": "C.UTF-8",
            **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{who}_EMAIL": "test@example.invalid" for who in ("AUTHOR", "COMMITTER")},
        }
        self._children = []

    def popen(self, argv, env=None, **options):
        merged = {name: value for name, value in (self.env | (env or {})).items() if value is not None}
        defaults = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        defaults |= {"stderr": subprocess.PIPE, "start_new_session": True}
        self._children.append(Running(argv, env=merged, **defaults | options))
        return self._children[-1]

    def cli(self, *args, input=None, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        return self.popen([LOOPGUARD, *args], **options).finish(input)

    def start(self, *flags, command, **options):
        return self.popen([LOOPGUARD, *_run_line(flags, command)], **options)

    def run(self, *flags, command, **options):
        return self.cli(*_run_line(flags, command), **options)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if text.startswith("#!"):
            path.chmod(0o755)
        return path

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def wait_for(self, name):
        """The content of a file, once it holds a whole line."""
        return wait_for(lambda: (text := self.read(name)).endswith("\n") and text)

    def runs(self):
        return sorted(self.state.glob("jobs/*/runs/*"), key=lambda path: int(path.name.split(".")[0]))

    def events(self, kind=None):
        journals = [path for run in self.runs() if (path := run / "journal.jsonl").exists()]
        *lines, _being_written = journals[-1].read_text().split("\n") if journals else [""]
        return [row for row in map(json.loads, lines) if "event" in row and kind in (None, row["event"])]

    def git(self, *args):
        done = self.popen(["git", *args]).finish()
        assert done.code == 0, done.stderr
        return done.stdout

    def git_init(self):
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", "Start", "--allow-empty")

    def close(self):
        for child in self._children:
            with child:  # closes its pipes and reaps it
                child.kill()


def _run_line(flags, command):
    argv = ["sh", "-c", command] if isinstance(command, str) else command
    return ["run", "--json", *map(os.fspath, flags), "--", *argv]


@pytest.fixture
def job(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("job"))
    yield job
    job.close()
