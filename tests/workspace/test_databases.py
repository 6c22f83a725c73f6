"""A database and its logs are put back together or not at all, and not while they are open."""

import shlex
import sqlite3
import sys
from contextlib import closing

import pytest

from loopguard.workspace.contents import LARGEST_FILE

MEASURED = ("--progress", "cat count", "--stagnation", "1", "--on-regress", "revert")
# It exits as a killed program does, which leaves the log behind.
WRITER = """
import os, sqlite3, sys
database = sqlite3.connect("db.sqlite3", isolation_level=None)
database.execute("pragma journal_mode = wal")
database.execute("create table if not exists rows (data)")
for _ in range(int(sys.argv[1])):
    database.execute("insert into rows values (zeroblob(?))", [int(sys.argv[2])])
if sys.argv[3] == "merged":
    database.execute("pragma wal_checkpoint(truncate)")
os._exit(0)
"""


def insert(count, size=2000, log="kept"):
    return shlex.join([sys.executable, "-c", WRITER, str(count), str(size), log])


def rows(job):
    with closing(sqlite3.connect(job.folder / "db.sqlite3")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        return database.execute("select count(*) from rows").fetchone()[0]


@pytest.fixture
def repo(job):
    job.write("count", "1\n")
    job.write(".gitignore", "db.sqlite3\n")
    job.git_init()
    return job


def test_the_log_of_a_database_that_is_too_large_to_save_stays_with_it(repo, shell):
    shell(f"{insert(1, LARGEST_FILE + 1, 'merged')}; {insert(10)}")
    repo.run("--turns", "1", command=f"echo 2 > count; {insert(40, log='merged')}; {insert(5)}")
    restored = repo.cli("restore", "0")
    assert (restored.code, "db.sqlite3-wal: it belongs with db.sqlite3" in restored.stderr) == (1, True)
    assert (repo.read("count"), rows(repo)) == ("1\n", 56)


def test_a_revert_leaves_the_log_of_an_ignored_database(repo, shell):
    shell(insert(19))
    run = repo.run(*MEASURED, command=f"echo 0 > count; {insert(80)}")
    assert ("the revert left db.sqlite3-shm, db.sqlite3-wal" in run.stderr, "warning" in run.stderr) == (True, False)
    assert (repo.read("count"), rows(repo)) == ("1\n", 99)


def test_a_database_that_is_named_comes_back_with_its_log_and_that_can_be_undone(repo, shell):
    shell(insert(19))
    repo.run("--turns", "1", command=f"{insert(80, log='merged')}; {insert(1)}")
    assert (repo.cli("restore", "0", "--", "db.sqlite3").code, rows(repo)) == (0, 19)
    assert (repo.cli("restore", "undo").code, rows(repo)) == (0, 100)


def test_nothing_of_a_database_is_replaced_while_it_is_open(repo, shell):
    shell(insert(19))
    repo.run("--turns", "1", command=f"echo 2 > count; {insert(80, log='merged')}")
    with closing(sqlite3.connect(repo.folder / "db.sqlite3")) as database, open(repo.folder / "count"):
        database.execute("select count(*) from rows").fetchall()
        restored = repo.cli("restore", "0")
    assert (restored.code, "has it open" in restored.stderr, repo.read("count"), rows(repo)) == (1, True, "1\n", 99)
    assert (repo.cli("restore", "0").code, rows(repo)) == (0, 19)


def test_source_does_not_belong_with_the_program_that_is_built_from_it(repo, shell):
    shell("echo app >> .gitignore; echo old > app.c; printf 'old\\0' > app")
    repo.run(*MEASURED, command="echo 0 > count; echo new > app.c; printf 'new\\0' > app")
    assert (repo.read("app.c"), repo.read("app")) == ("old\n", "new\0")
