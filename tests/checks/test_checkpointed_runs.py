"""Checkpoints under the real `loopguard run`."""

import re

import pytest

from loopguard.store.places import RUNS_KEPT
from loopguard.supervisor.snapshots import CYCLES_KEPT
from tests.support.cli import result

MEASURED = ("--progress", "cat count", "--stagnation", "1")


@pytest.fixture
def repo(job):
    job.write("count", "1\n")
    job.write("sub/kept", "committed\n")
    job.git_init()
    return job


def refs(job):
    return job.git("for-each-ref", "--format=%(refname)", "refs/loopguard").split()


def shell(job, command, folder="."):
    done = job.popen(["sh", "-c", command], cwd=job.folder / folder).finish()
    assert done.code == 0, done.stderr
    return done.stdout


def on_the_card(run, what):
    return re.search(rf"(?m)^  {what}: (.*)$", run.stderr)[1]


def test_head_index_stash_and_branches_stay_as_they_were(repo):
    shell(repo, "git branch other; echo 0 > count; git stash -q; echo staged > sub/kept; git add sub; echo 2 > count")

    def of_the_user():
        paths = [path for path in (repo.folder / ".git").rglob("*") if path.is_file()]
        return {path: path.read_bytes() for path in paths if not re.search(r"/objects/|/refs/loopguard/", str(path))}

    before = of_the_user()
    run = repo.run("--turns", "2", command="echo $LOOPGUARD_CYCLE > sub/kept; touch new")
    assert of_the_user() == before
    assert refs(repo) == [f"refs/loopguard/{run.summary['run']}/{number}" for number in range(3)]
    assert [repo.git("show", f"{ref}:sub/kept") for ref in refs(repo)] == ["staged\n", "1\n", "2\n"]


@pytest.mark.parametrize(
    "damage",
    ["rm good", "rm good; touch bad", "rm good; touch bad; git add -A; git commit -qm Worse"],
    ids=["deleted", "added", "committed"],
)
def test_the_cards_commands_show_the_best_cycle_and_bring_it_back(repo, damage):
    script = f"if [ $LOOPGUARD_CYCLE = 1 ]; then echo 5 > count; echo yes > good; else echo 3 > count; {damage}; fi"
    run = repo.run(*MEASURED, command=script)
    see, back = on_the_card(run, "see cycle 1"), on_the_card(run, "get it back")
    assert {see, back} <= set(re.findall(r"`(.*?)`", repo.read("failures.md")))
    assert re.findall(r"(?m)^[-+]\w+$", shell(repo, see, "sub")) == ["-1", "+5", "+yes"]
    repo.write("notes", "the user's, written since\n")
    before = repo.git("ls-files", "--stage"), repo.git("rev-parse", "HEAD")
    shell(repo, back, "sub")
    assert {path.name for path in repo.folder.iterdir()} == {".git", "count", "failures.md", "good", "notes", "sub"}
    assert (repo.read("count"), repo.read("good")) == ("5\n", "yes\n")
    assert (repo.git("ls-files", "--stage"), repo.git("rev-parse", "HEAD")) == before


def test_the_baseline_brings_back_uncommitted_work_that_the_agent_wiped(repo):
    repo.write("count", "2\n")
    repo.write("draft", "mine\n")
    run = repo.run(*MEASURED, command="git reset -q --hard; git clean -fdq")
    shell(repo, on_the_card(run, "get the baseline back"))
    assert (repo.read("count"), repo.read("draft")) == ("2\n", "mine\n")


def test_the_baseline_is_offered_after_a_cycle_that_broke_the_measure(repo):
    shell(repo, on_the_card(repo.run(*MEASURED, command="rm count"), "get the baseline back"))
    assert repo.read("count") == "1\n"


def test_what_the_user_wrote_during_a_stop_is_saved_and_is_not_the_next_cycles_change(repo):
    script = f"if [ $LOOPGUARD_CYCLE = 1 ]; then {result('need_input')}; else rm draft; touch new; fi"
    assert repo.run("--turns", "1", command=script).code == 3
    repo.write("draft", "mine\n")
    repo.cli("answer", "go on")
    run = repo.run("--turns", "1", command=script)
    ref = f"refs/loopguard/{run.summary['run']}/before-2"
    assert (repo.git("show", f"{ref}:draft"), ref in run.stderr) == ("mine\n", True)
    assert repo.events("Checkpointed")[-1]["changes"] == ["D draft", "A new"]


def test_a_pause_in_which_nothing_changed_adds_no_ref(repo):
    repo.run("--turns", "2", "--pause", "0.01", command="echo >> count")
    assert [ref.rpartition("/")[2] for ref in refs(repo)] == ["0", "1", "2"]


def test_huge_files_are_left_out_with_one_short_word(repo):
    script = "for n in $(seq 30); do dd if=/dev/null of=dump$n bs=1048576 seek=11 2>/dev/null; done; touch small"
    run = repo.run("--turns", "2", command=script)
    (line,) = [line for line in run.stderr.splitlines() if "left out" in line]
    assert ("dump1" in line, line.endswith("and 22 more")) == (True, True)
    assert repo.git("ls-tree", "--name-only", refs(repo)[-1]).split() == ["count", "small", "sub"]


def test_no_checkpoint_saves_none(repo):
    assert repo.run("--turns", "1", "--no-checkpoint", command="touch new").verdict == (2, "turns")
    assert refs(repo) == []


def test_checkpoints_are_pruned_with_their_run(repo):
    first, second = (repo.run("--turns", "1", command="true").summary["run"] for _ in range(2))
    runs = repo.runs()[0].parent
    repo.runs()[1].rename(runs / f"{RUNS_KEPT}.{second}")
    for number in range(2, RUNS_KEPT):
        (runs / f"{number}.between").mkdir()
    third = repo.run("--turns", "1", command="true").summary["run"]
    assert not any(first in run.name for run in repo.runs())
    assert {ref.split("/")[2] for ref in refs(repo)} == {second, third}


@pytest.mark.tools
def test_a_long_run_keeps_its_baseline_its_best_and_its_last_cycles(repo):
    last = CYCLES_KEPT + 3
    repo.run("--progress", "cat count", "--stagnation", "off", "--turns", str(last), command="echo 5 > count")
    assert sorted(int(ref.rpartition("/")[2]) for ref in refs(repo)) == [0, 1, *range(4, last + 1)]


def test_loopguards_own_files_in_the_work_tree_are_neither_saved_nor_protected(repo):
    env = {"XDG_STATE_HOME": str(repo.folder / "state")}
    repo.write("failures.md", "")
    assert repo.run("--protect", ".", "--turns", "1", command="true", env=env).verdict == (2, "turns")
    assert repo.git("ls-tree", "--name-only", refs(repo)[-1]).split() == ["count", "sub"]


def test_a_run_that_is_removed_for_having_had_no_cycle_leaves_no_ref(repo):
    repo.run("--turns", "1", command="true")
    journal = repo.runs()[0] / "journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(lines[: next(n for n, line in enumerate(lines) if "CycleStarted" in line)]))  # a crash
    run = repo.run("--turns", "1", "--fresh", command="true")
    assert len(repo.runs()) == 1
    assert {ref.split("/")[2] for ref in refs(repo)} == {run.summary["run"]}


def test_an_index_lock_is_told_to_the_user_and_the_next_cycle_and_stops_no_checkpoint(repo):
    killed_in_git = "echo 2 > count; GIT_EDITOR='kill -9 $PPID; :' git commit -a"
    script = f'if [ $LOOPGUARD_CYCLE = 1 ]; then {killed_in_git}; else cp "$LOOPGUARD_CONTEXT" ../told; fi'
    run = repo.run("--turns", "2", command=script)
    assert ".git/index.lock" in run.stderr
    assert ".git/index.lock" in repo.read("../told")
    assert (repo.folder / ".git/index.lock").exists()
    assert repo.git("show", f"{refs(repo)[1]}:count") == "2\n"


def test_a_deleted_repository_is_a_warning_and_the_run_goes_on(repo):
    run = repo.run("--done", "test -e ok", command="rm -rf .git; touch ok")
    assert run.verdict == (0, "done")
    assert "no checkpoint was saved" in run.stderr
