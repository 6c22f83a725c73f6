"""Checkpoints, protection and worktrees in checkouts that are unusual, or partly closed to their user."""

import os

import pytest

from tests.support.cli import LOOPGUARD
from tests.support.trees import snapshot

ONE = ("--turns", "1")
ODD_NAMES = (b"-rf", b"a\nb", b"\xff", b":(glob)*", b"space ", b'q"\\', b"\x1b[31m", b"x" * 255, b"!not")
FILTER = """
git config filter.lfs.clean 'cat > $HOME/new; id=$(cksum < $HOME/new); mv $HOME/new "$HOME/$id"; echo $id'
git config filter.lfs.smudge 'cat "$HOME/$(cat)"'
echo 'in/* filter=lfs -text' > .gitattributes
"""
FILES = "mkdir in out; echo 1 | tee in/a in/b > out/c; head -c 5000000 /dev/zero > in/large"
COMMIT = "git add -A; git commit -qm Start"
CHECKOUTS = {
    "SHA-256": f"git init -q --object-format=sha256; {FILES}; {COMMIT}",
    "pointers to large files": f"git init -q; {FILTER} {FILES}; {COMMIT}",
    "CRLF": f"git init -q; echo 'large eol=crlf' > .gitattributes; {FILES}; printf 'a\\r\\n' > in/large; {COMMIT}",
    "shallow and sparse": f"""
        git init -q ../origin; cd ../origin; git commit -qm First --allow-empty; {FILES}; {COMMIT}
        git clone -q --depth 1 --sparse file://$PWD ../project; cd ../project; git sparse-checkout set in
    """,
}


@pytest.fixture
def plain_user(job):
    """Runs loopguard bound by permissions, also where the tests run as root."""
    unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner"] if os.geteuid() == 0 else []
    return lambda *words: job.popen([*unprivileged, LOOPGUARD, *words]).finish()


@pytest.mark.parametrize("script", CHECKOUTS.values(), ids=CHECKOUTS)
def test_a_run_can_be_undone_and_a_worktrees_branch_merges(job, shell, script):
    shell(script)
    before = snapshot(job.folder)
    agent = "echo 2 > in/a; rm in/large; mkdir new; echo 3 > new/d"
    assert job.run(*ONE, command=agent).summary["lost"] is None
    assert (job.cli("restore", "0").code, snapshot(job.folder)) == (0, before)
    assert "warning" not in job.run(*ONE, "--worktree", command=f"cat in/b > in/copy; {agent}").stderr
    shell("git update-index -q --refresh; git merge -q loopguard/default")
    assert job.git("diff", "--name-only", "HEAD^").split() == ["in/a", "in/copy", "in/large", "new/d"]
    assert (job.read("in/a"), job.read("in/copy")) == ("2\n", "1\n")


@pytest.mark.parametrize(
    "hiding", ["git update-index --assume-unchanged a", "git config core.ignoreStat true; touch a; git add a"]
)
def test_an_edit_that_git_is_told_to_overlook_reaches_the_branch(job, shell, hiding):
    shell(f"git init -q; echo 1 > a; {COMMIT}")
    job.run(*ONE, "--worktree", command=f"{hiding}; echo 22 > a")
    assert job.git("show", "loopguard/default:a").strip() == "22"


def test_odd_names_come_back_and_reach_the_branch(job, follow_card):
    job.git_init()
    for name in map(os.fsdecode, ODD_NAMES):
        job.write(name, "1\n")
        job.write(f"../new/{name}", "1\n")
    before = snapshot(job.folder)
    run = job.run(*ONE, command="git clean -fq")
    assert job.cli("diff").stdout.count("\n-1\n") == len(ODD_NAMES)
    follow_card(run, "bring your files back")
    assert snapshot(job.folder) == before
    job.run(*ONE, "--worktree", command=f"cp -R {job.root}/new .; echo > new/.GIT")
    assert job.git("ls-tree", "-rz", "loopguard/default").count("\0") == len(ODD_NAMES)


def test_a_restore_works_in_read_only_folders_and_leaves_them_so(job, shell, plain_user):
    shell("mkdir fixed; echo 1 | tee fixed/a > fixed/b; chmod 555 fixed")
    before = snapshot(job.folder)
    agent = "chmod u+w fixed; cd fixed; echo 2 > a; rm b; mkdir new; echo > new/c; chmod 555 new ."
    plain_user("run", *ONE, "--", "sh", "-c", agent)
    after = snapshot(job.folder)
    assert (plain_user("restore", "0").code, snapshot(job.folder)) == (0, before)
    assert (plain_user("restore", "undo").code, snapshot(job.folder)) == (0, after)


def test_files_in_a_folder_that_the_agent_closed_are_neither_gone_nor_deleted_by_an_undo(job, shell, plain_user):
    job.write("notes/mine", "1\n")
    assert "gone" not in plain_user("run", *ONE, "--", "chmod", "0", "notes").stderr
    assert "notes/mine: its folder was closed" in plain_user("restore", "0").stderr
    plain_user("restore", "undo")
    assert shell("chmod 755 notes; cat notes/mine") == "1\n"


@pytest.mark.parametrize(("guard", "code", "left"), [("protect", 3, "1\n"), ("keep-passing", 0, "2\n")])
def test_tests_in_a_read_only_folder_are_put_back_and_an_unreadable_one_is_named(
    job, shell, plain_user, guard, code, left
):
    shell("mkdir tests; echo 1 | tee tests/test_a.py > tests/key; chmod 0 tests/key; chmod 555 tests")
    line = ("run", f"--{guard}", "tests", "--done", "test -e ok", "--", "sh", "-c", "echo 2 | tee ok tests/test_a.py")
    refused = plain_user(*line)
    assert (refused.code, "tests/key" in refused.stderr) == (125, True)
    shell("chmod 644 tests/key")
    assert (plain_user(*line).code, job.read("tests/test_a.py")) == (code, left)
    assert (job.folder / "tests").stat().st_mode & 0o777 == 0o555


def test_an_unreadable_file_neither_spoils_a_worktrees_start_nor_keeps_work_off_its_branch(job, shell, plain_user):
    shell(f"git init -q; echo 1 | tee a > b; {COMMIT}; echo 2 > b; chmod 0 b")
    line = ("run", *ONE, "--worktree", "--", "sh", "-c", "cp b a; touch closed; chmod 0 closed")
    assert plain_user(*line).code == 125
    shell("chmod 644 b")
    assert "not committed: closed" in plain_user(*line).stderr
    assert job.git("diff", "--name-only", "HEAD", "loopguard/default") == "a\n"
