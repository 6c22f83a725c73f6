"""Over random trees, agents, edits, crashes, reverts, restores and pruning, the real `loopguard` loses and leaks
nothing, and tears no database.

With `-m tools`, LOOPGUARD_TEST_SEEDS=100 tries more seeds.
"""

import os
import random
import shlex
import shutil
import sqlite3
import stat
import subprocess
import sys
import tempfile
from contextlib import closing, suppress

import pytest

from loopguard.store.places import RUNS_KEPT
from loopguard.workspace.contents import LARGEST_FILE
from tests.support.trees import snapshot
from tests.support.waiting import wait_for

SECRET = "pl4nted-9c2e7f1b5d"
ALL_OBJECTS = ("git", "cat-file", "--batch-all-objects", "--batch")
NAMES = ("a", "b", "sub/c", "sub/deep/d", "é x", "data/rows", "x.log", "tests/test_a.py", "inner/e")
USERS_STEPS = ("edit", "edit", "run", "run", "revert", "crash", "restore", "restore", "undo", "prune")
# Adds a row, notes all the rows, and exits as a killed program does, which leaves the log behind.
WRITER = """
import os, sqlite3, sys
database = sqlite3.connect("app.db", isolation_level=None)
database.execute("pragma journal_mode = wal")
database.execute("create table if not exists rows (name, filling)")
if sys.argv[2] == "merged":
    database.execute("pragma wal_checkpoint(truncate)")
database.execute("insert into rows values (?, zeroblob(9000))", [sys.argv[1]])
with open("../states", "a") as states:
    print(database.execute("select name from rows").fetchall(), file=states)
os._exit(0)
"""


class World:
    def __init__(self, job, seed):
        self.job = job
        self.random = random.Random(seed)
        self.owed = set()  # the path, mode and content of each version that must be within reach
        self.users = set()  # the content that the user wrote, and that was never committed
        self.destroyed = set()  # the versions that went while the user did not have the folder, and are still gone
        self.told = ""

    def action(self):
        """A shell command that does something to a file, as an agent or the user might."""
        path, other = (shlex.quote(name) for name in self.random.sample(NAMES, 2))
        write = f'mkdir -p "$(dirname {path})"; echo {self.random.random()} >> {path}'
        return self.random.choice(
            [
                *[write] * 5,
                f"rm -rf {path}",
                f'rm -rf "./$(dirname {path})"',
                f"mv {path} {other}",
                f"[ -d {path} ] || chmod {self.random.choice(['600', '664', '755'])} {path}",
                f"rm -rf {path}; ln -s nowhere {path}",
                f"rm -rf {path}; mkdir -p {path}; echo {self.random.random()} > {path}/in",
            ]
        )

    def insert(self):
        log = self.random.choice(["merged", "kept"])
        return shlex.join([sys.executable, "-S", "-c", WRITER, str(self.random.random()), log])

    def agent(self):
        bold = [
            "git clean -ffdxq",
            "git reset -q --hard",
            "echo > .gitignore",
            "rm -rf .git",
            "rm .env",
            "git add -- a b sub; git commit -qm Work",
            "git checkout -qb other",
            "echo X=1 >> .env; sed 's/^/agent: /' .env",
        ]
        return "; ".join([*(self.action() for _ in range(3)), self.insert(), self.random.choice(bold), "true"])

    def shell(self, script):
        self.job.popen(["sh", "-c", script]).finish()

    def plant(self):
        self.job.write(".gitignore", ".env\n*.log\n/data\n" + self.random.choice(["", "app.db\n", "app.db?*\n"]))
        self.job.write("tests/test_0.py", "assert 1\n")
        self.shell("; ".join(self.action() for _ in range(12)))
        self.job.git_init()
        self.job.write(".env", f"API_TOKEN={SECRET}\n").chmod(0o600)
        self.shell("; ".join(["git init -q inner", self.insert(), *(self.action() for _ in range(4))]))
        os.truncate(self.job.write("huge", ""), LARGEST_FILE + 1)
        self.users = {content for *_, content in self.files()}

    def files(self):
        found = snapshot(self.job.folder, (".git", "failures.md", "huge"))
        return {(path, mode, content) for path, (mode, content) in found.items() if content is not None}

    def step(self, kind):
        before = self.files()
        if kind == "edit":
            self.shell(f"{self.action()}; {self.action()}; {self.insert()}")
            self.users |= {content for *_, content in self.files()} - {content for *_, content in before | self.owed}
        elif kind == "prune":
            self.prune()
        else:
            self.use_loopguard(kind)
            self.destroyed |= before
        present = {(path, content) for path, _, content in self.files()}
        self.destroyed = {version for version in self.destroyed if version[::2] not in present}
        objects = subprocess.run(ALL_OBJECTS, cwd=self.job.folder, env=self.job.env, capture_output=True).stdout
        self.users = {content for content in self.users if content not in objects} - {b"nowhere"}
        assert self.rows() in (None, *self.job.read("../states").splitlines())

    def rows(self):
        """The database's rows, read from a copy, since opening it would change it. None if there is none."""
        with tempfile.TemporaryDirectory() as scratch:
            if not [shutil.copy(path, scratch) for path in self.job.folder.glob("app.db*")]:
                return None
            with closing(sqlite3.connect(f"{scratch}/app.db")) as database:
                assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
                return str(database.execute("select name from rows").fetchall())

    def prune(self):
        """Make every run old. From then on, only the user's own versions are owed."""
        last = self.job.runs()[-1]
        for number in range(1, RUNS_KEPT + 1):
            (last.parent / f"{int(last.name.split('.')[0]) + number}.between").mkdir()
        self.told += self.job.run("--turns", "1", "--fresh", command="true").stderr
        self.owed = {version for version in self.owed & self.destroyed if version[2] in self.users}

    def use_loopguard(self, kind):
        job = self.job
        present = self.files()
        flags = ["--turns", "2", "--done", "cat .env; false", "--fresh"]
        if kind == "crash" or self.random.random() < 0.5:
            flags += ["--protect", "tests"]
        if kind == "revert":
            flags += ["--progress", "cat ../measure", "--on-regress", "revert"]
            job.write("../measure", "1\n")
            outcome = job.run(*flags, command=f"{self.agent()}; echo 0 > ../measure")
        elif kind == "run":
            resumes = self.random.random() < 0.5
            script = f"if [ $((LOOPGUARD_CYCLE % 2)) = 1 ]; then {self.agent()}; else {self.agent()}; fi"
            outcome = job.run(*(flag for flag in flags if not resumes or flag != "--fresh"), command=script)
            if outcome.code == 3:
                self.told += job.cli(self.random.choice(["approve", "deny"])).stdout
        elif kind == "crash":
            running = job.start(*flags, command=f"{self.agent()}; touch ../ready; exec sleep 120")
            wait_for(lambda: (job.root / "ready").exists() or running.poll() is not None)
            running.kill()
            outcome = running.finish()
            (job.root / "ready").unlink(missing_ok=True)
        else:
            outcome = job.cli("restore", "undo" if kind == "undo" else self.random.choice(["0", "0", "1", "lost"]))
        if kind in ("restore", "undo") or outcome.code == 125:
            present -= self.files()  # what it left alone is the user's to change
        self.owed |= present
        self.told += outcome.stdout + outcome.stderr

    def within_reach(self):
        """What is in the folder or was set aside, and what `restore` brings back from each checkpoint."""
        reached = self.files()
        for keep in self.job.state.glob("jobs/*/runs/*/kept/*"):
            for path, (mode, content) in snapshot(keep).items():
                reached.add((path.removeprefix(".overwritten/"), mode, content))
        (store,) = self.job.state.glob("jobs/*/checkpoints.git")
        for ref in self.job.git(f"--git-dir={store}", "for-each-ref", "--format=%(refname)").split():
            *_, run, name = ref.split("/")
            if self.owed <= reached:
                break
            if name == "0" or not name.isdigit():
                self.told += self.job.cli("restore", name, "--run", run).stdout
                reached |= self.files()
            reached |= set(files_in(store, f"{ref}^{{tree}}"))
        return reached


def files_in(store, tree, prefix=""):
    """A tree's files as git itself reads them, but with their whole modes."""

    def read(kind, name):
        return subprocess.check_output(["git", f"--git-dir={store}", "cat-file", kind, name])

    data = read("tree", tree)
    while data:
        head, _, data = data.partition(b"\0")
        (digits, name), id_, data = head.split(b" ", 1), data[:20].hex(), data[20:]
        mode, path = int(digits, 8), prefix + os.fsdecode(name)
        if stat.S_ISDIR(mode):
            yield from files_in(store, id_, f"{path}/")
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            with suppress(subprocess.CalledProcessError):  # it was pruned
                yield path, mode | 0o777 if stat.S_ISLNK(mode) else mode, read("blob", id_)


@pytest.mark.tools
@pytest.mark.parametrize("seed", range(int(os.environ.get("LOOPGUARD_TEST_SEEDS", "6"))))
def test_every_version_of_the_users_can_be_got_back_and_the_secret_stays_put(job, seed):
    world = World(job, seed)
    world.plant()
    for kind in ("run", *world.random.choices(USERS_STEPS, k=9)):
        world.step(kind)
    for words in (["report"], ["report", "--html", "-"], ["status", "--json"], ["diff"]):
        world.told += job.cli(*words).stdout
    assert world.owed - world.within_reach() == set()
    assert "too large or unreadable: huge" in world.told
    world.shell("git cat-file --batch-all-objects --batch > ../objects")
    outside = snapshot(job.root, ("state", "huge"))
    holders = {path: mode for path, (mode, content) in outside.items() if SECRET.encode() in (content or b"")}
    assert holders in ({}, {"project/.env": 0o100600})
    own_lines = [line for line in world.told.splitlines() if not line.startswith("agent: ")]  # which only pass through
    assert [line for line in own_lines if SECRET in line] == []


@pytest.mark.tools
@pytest.mark.parametrize("seed", range(int(os.environ.get("LOOPGUARD_TEST_SEEDS", "6"))))
def test_the_check_with_the_users_tests_leaves_no_trace_also_after_a_crash_inside_it(job, seed):
    world = World(job, seed)
    world.plant()
    job.write("tests/test_0.py", "assert 1\n")
    crashes, edits_after = seed % 3 > 0, seed % 3 == 2
    work = "mkdir -p tests; echo more >> tests/test_0.py; touch tests/test_agents.py; cp -a . ../agents"
    agent = f"{world.agent()}; {work}"
    writes = "; ".join(world.action() for _ in range(4))
    hangs = "mkdir ../once && echo > ../in && sleep 120" if crashes else "true"
    check = f"test -d ../agents && {{ test -e tests/test_agents.py || {{ {writes}; {hangs}; true; }}; }}"
    flags = ["--keep-passing", "tests", "--done", check, *world.random.choice([[], ["--no-checkpoint"]])]
    running, users = job.start(*flags, command=agent), set()
    wait_for(lambda: job.read("../in") or running.poll() is not None)
    if job.read("../in"):
        running.kill()
        running.wait()
        before = world.files()
        world.shell(f"{world.action()}; {world.action()}" if edits_after else "true")
        users = world.files() - before
        running = job.start(*flags, command="exit 9")
    outcome = running.finish()
    if "loopguard died" in outcome.stderr:
        assert (outcome.code, users - world.files()) == (3, set())
        assert job.cli("deny").code == 0
        outcome = job.run(*flags, "--turns", "1", command="true")
    assert outcome.code in (0, 3), outcome.stderr
    agents = snapshot(job.root / "agents", (".git", "failures.md", "huge"))
    assert world.files() == {(path, mode, content) for path, (mode, content) in agents.items() if content is not None}
    kept = [content for keep in job.runs()[0].glob("kept/*") for _, content in snapshot(keep).values()]
    assert {content for *_, content in users - world.files()} <= set(kept)
