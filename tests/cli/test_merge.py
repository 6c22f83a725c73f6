"""`merge` changes the user's branch only to what passed the check, and `clean` removes nothing that is needed."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.cli import emit, result

CHECK = "test -e feature && test ! -e rival"


@pytest.fixture
def repo(job):
    job.write("notes", "first\n")
    job.write(".gitignore", "*.db\n")
    job.git_init()
    return job


def work(repo, *flags, agent="echo 1 > feature"):
    return repo.run("--worktree", "--done", CHECK, *flags, command=agent)


def commit(repo, name):
    repo.write(name, "the user's\n")
    repo.git("add", name)
    repo.git("commit", "-qm", f"Add {name}")


def saved_by(command):
    """The files that it has copied out of a worktree, with their text."""
    found = re.search(r"(\S+) has a copy of what git did not track", command.stderr)
    paths = [path for path in Path(found[1]).rglob("[!.]*") if path.is_file()] if found else []
    return {str(path.relative_to(found[1])): path.read_text() for path in paths}


def everything(repo):
    files = {path.name: path.read_bytes() for path in repo.folder.iterdir() if path.is_file()}
    return files, repo.git("show-ref"), repo.git("status", "--porcelain"), repo.git("worktree", "list")


def test_it_merges_into_a_branch_that_moved_on_and_leaves_uncommitted_edits(repo):
    run = work(repo, "--setup", "touch installed")
    commit(repo, "other")
    repo.write("notes", "staged\n")
    repo.git("add", "notes")
    repo.write("notes", "edited\n")
    merged = repo.cli("merge")
    assert merged.code == 0 and "the check passes" in merged.stderr
    assert (repo.read("feature"), repo.git("status", "--porcelain")) == ("1\n", "MM notes\n")
    assert "loopguard" not in repo.git("branch") + repo.git("worktree", "list")
    assert not Path(run.summary["worktree"]).exists() and repo.cli("merge").code == 1
    assert "loopguard merge" not in repo.cli("status").stdout
    assert work(repo).verdict == (0, "done") and repo.cli("report").code == 0


@pytest.mark.parametrize(
    ("name", "is_committed", "why"),
    [("rival", True, "check fails"), ("feature", True, "conflicts"), ("feature", False, "uncommitted feature")],
)
def test_a_red_or_conflicting_merge_changes_nothing(repo, name, is_committed, why):
    work(repo)
    commit(repo, name) if is_committed else repo.write(name, "mine\n")
    before, refused = everything(repo), repo.cli("merge")
    assert (refused.code, why in refused.stderr, everything(repo)) == (1, True, before)


def test_the_cure_for_a_red_merge_does_not_stop_at_copies_of_what_the_user_has_since_committed(repo):
    repo.write("notes", "edited\n")
    repo.write("check.sh", CHECK)
    agent = "echo 1 > feature; rm -f rival"
    assert repo.run("--worktree", "--done", "sh check.sh", "--setup", "echo 1 > lock", command=agent).code == 0
    repo.git("add", "notes", "check.sh")
    commit(repo, "lock")
    commit(repo, "rival")
    repo.git(*shlex.split(re.search("Run `git (.*?)`", repo.cli("merge").stderr)[1]))
    assert (repo.cli("resume").code, repo.cli("merge").code) == (0, 0)
    assert [repo.read(name) for name in ("notes", "lock", "feature")] == ["edited\n", "the user's\n", "1\n"]


def test_it_brings_no_commit_of_the_branch_that_the_work_started_from(repo):
    repo.git("branch", "other")
    repo.git("checkout", "-qb", "first")
    commit(repo, "unrelated")
    work(repo)
    repo.git("checkout", "-q", "other")
    before, refused = everything(repo), repo.cli("merge")
    assert (refused.code, "Switch to first" in refused.stderr, everything(repo)) == (1, True, before)
    assert repo.popen(["sh", "-c", refused.stderr.split("`")[1]]).finish().code == 0
    assert (repo.cli("merge").code, repo.read("feature"), repo.read("unrelated")) == (0, "1\n", "")


def test_it_loses_no_ignored_file_of_the_users_or_the_agents(repo):
    work(repo, "--progress", "touch checks.db; ls | wc -l", agent="echo 1 | tee feature dev.db; git add -f dev.db")
    repo.write("dev.db", "rows\n")
    assert saved_by(repo.cli("merge")) == {"dev.db": "1\n"} and repo.read("dev.db") == "rows\n"


def test_a_squash_has_a_real_message_and_an_untracked_plan_gets_its_ticks(repo):
    repo.write("PLAN.md", "- [ ] Parse dates\n- [ ] Print them\n")
    agent = 'touch feature $LOOPGUARD_CYCLE; sed -i "${LOOPGUARD_CYCLE}s/ ]/x]/" PLAN.md'
    assert work(repo, "--plan", "PLAN.md", "--turns", "1", agent=agent).code == 2
    repo.write("PLAN.md", repo.read("PLAN.md") + "\nA note of mine.\n")
    assert work(repo, "--plan", "PLAN.md", agent="touch 2; sed -i '2s/ ]/x]/' PLAN.md").code == 0
    assert repo.cli("merge", "--squash").code == 0 and "A note of mine." in repo.read("PLAN.md")
    assert repo.git("log", "--format=%B", "-1").strip() == "Finish 2 items of PLAN.md\n\n- Parse dates\n- Print them"
    assert (repo.git("rev-list", "--count", "HEAD"), repo.read("PLAN.md").count("[x]")) == ("2\n", 2)


def test_an_item_that_was_set_aside_is_in_no_squash(repo):
    repo.write("PLAN.md", "- [ ] Parse dates\n- [ ] Print them\n")
    agent = (
        'if [ $LOOPGUARD_CYCLE -lt 3 ]; then echo "stub $LOOPGUARD_CYCLE" > dates; n=1; else touch feature; n=2; fi; '
        'sed -i "${n}s/ ]/x]/" PLAN.md'
    )
    review = f"if test -e dates; then {result('continue')}; else {result('done')}; fi"
    flags = ("--worktree", "--plan", "PLAN.md", "--done", "true", "--review", review, "--on-blocked", "next")
    assert repo.run(*flags, command=agent).code == 2
    assert repo.cli("merge", "--squash", input=b"y\n").code == 0
    assert repo.git("log", "--format=%B", "-1").strip() == "Print them"


def test_work_that_is_not_done_needs_a_yes_and_a_cycle_cannot_merge(repo):
    work(repo, agent=f"touch feature; {result('need_input', question='Which?')}")
    for refused in (repo.cli("merge"), repo.cli("merge", input=b"y\n", env={"LOOPGUARD_CYCLE": "1"})):
        assert refused.code == 1 and not (repo.folder / "feature").exists()
    assert repo.cli("merge", input=b"y\n").code == 0
    assert repo.git("diff", "--name-only", "HEAD^").split() == ["feature"]


def test_clean_removes_merged_worktrees_and_the_state_of_folders_that_are_gone(repo):
    merged, unmerged = (
        Path(work(repo, "--name", name, agent=f"touch feature {name}").summary["worktree"]) for name in "ab"
    )
    repo.git("merge", "loopguard/a")
    (gone := repo.root / "gone").mkdir()
    spends = f"{emit(type='usage', usd=1.5)}; touch x"
    assert repo.run("--done", "test -e x", command=spends, cwd=gone).code == 0
    shutil.rmtree(gone)
    spent, listed = repo.cli("spend").stdout, repo.cli("clean")
    assert "job a" in listed.stdout and str(gone) in listed.stdout and "loopguard/b is not merged" in listed.stderr
    assert merged.exists() and repo.cli("clean", "--yes").code == 0
    assert (merged.exists(), unmerged.exists(), "loopguard/a" in repo.git("branch")) == (False, True, False)
    assert [len(list((repo.state / kind).iterdir())) for kind in ("jobs", "checkpoints")] == [2, 1]
    assert "1.50" in spent and "1.50" in repo.cli("spend").stdout
    shutil.rmtree(repo.folder)
    assert "only copy" in repo.cli("clean", "--yes", cwd=repo.root).stderr and unmerged.exists()


@pytest.mark.parametrize(
    "then",
    ["git worktree remove --force {}", "git config --remove-section branch.loopguard/default"],
    ids=["without its worktree", "of an earlier version"],
)
def test_a_branch_of_the_same_name_that_another_job_has_made_is_left_to_that_job(repo, then):
    for name in "ab":
        repo.write(f"{name}/file", "")
    repo.git_init()
    a, b = ({"cwd": repo.folder / name} for name in "ab")
    flags = ("--worktree", "--turns", "1", "--done", "test -e feature")
    assert repo.run(*flags, command="touch feature", **a).code == 0
    repo.git("merge", "loopguard/default")
    repo.git("-C", repo.cli("status", "--json", **a).summary["worktree"], "checkout", "--detach")
    repo.git("branch", "-D", "loopguard/default")
    worktree = repo.run(*flags, command="touch broken", **b).summary["worktree"]
    assert repo.popen(["sh", "-c", then.format(worktree)]).finish().code == 0
    for refused in (repo.cli("merge", **a), repo.run(*flags, command="touch more", **a)):
        assert refused.code and "belongs to another job" in refused.stderr
    assert "broken" not in repo.cli("report", **a).stdout and "broken" in repo.cli("report", **b).stdout
    assert "Removed" in repo.cli("clean", "--yes").stdout
    assert repo.git("diff", "--name-only", "HEAD...loopguard/default") == "b/broken\n"


def test_an_ignored_log_is_not_named_as_work(repo):
    repo.write(".gitignore", "*.log\n")
    repo.git_init()
    run = repo.run("--worktree", "--done", "test -e feature", command="touch feature test.log")
    assert (run.code, "git ignores it" in run.stderr) == (0, False)


def test_a_merged_branch_is_free_for_the_project_under_its_new_name(repo):
    worktree = repo.run("--worktree", "--done", "test -e feature", command="touch feature").summary["worktree"]
    repo.git("merge", "loopguard/default")
    repo.git("worktree", "remove", "--force", worktree)
    moved = repo.folder.rename(repo.root / "moved")
    assert repo.run("--worktree", "--done", "test -e more", command="touch more", cwd=moved).code == 0


@pytest.mark.parametrize(
    ("agent", "is_named", "stays"),
    [
        ("mkdir app/build; touch app/build/new.py", True, "app/build/new.py"),
        ("mkdir app/build build app.egg-info; touch app/build/a.o build/a.py app.egg-info/A", False, "build/a.py"),
        ("mkdir build; echo mine > build/notes; echo 'touch build/made' > generate", False, "build/notes"),
        ("echo mine > dist/notes", False, "dist/notes"),
        ("git init -q build; touch build/file", False, "build/.git/HEAD"),
        ("echo 'mkdir -p app/build; touch app/build/made.py' > generate", False, None),
        ("echo 'mkdir -p build; touch build/made' > generate; sh generate", False, None),
    ],
    ids=["code", "by a manifest", "among a check's", "among setup's", "a clone", "a later check's", "made earlier"],
)
def test_an_ignored_file_goes_with_the_worktree_only_if_setup_or_a_check_makes_it(repo, agent, is_named, stays):
    for name in ("app/main.py", "setup.py", "requirements.txt", "generate"):
        repo.write(name, "")
    repo.write(".gitignore", "build/\ndist/\n*.egg-info\n")
    repo.git_init()
    flags = ("--worktree", "--setup", "mkdir dist; touch dist/made", "--done", "sh generate; test -e feature")
    run, merged = repo.run(*flags, command=f"touch feature; {agent}"), repo.cli("merge")
    assert (run.code, "git ignores it" in run.stderr, merged.code) == (0, is_named, 0)
    assert stays in saved_by(merged) if stays else not saved_by(merged)
    assert not Path(run.summary["worktree"]).exists() and "loopguard" not in repo.git("branch")


@pytest.mark.parametrize("command", [("merge",), ("clean", "--yes")], ids=" ".join)
def test_a_hand_edit_to_a_file_of_setup_or_of_a_check_outlasts_the_worktree(repo, command):
    setup, check = "echo made | tee setup.db same.db local", "echo $$ >> check.db; echo $$ > new.db; test -e feature"
    run = repo.run("--worktree", "--setup", setup, "--done", check, command="touch feature; echo mine > check.db")
    worktree = Path(run.summary["worktree"])
    for name in ("setup.db", "local"):
        (worktree / name).write_text("mine\n")
    if "clean" in command:
        repo.git("merge", "loopguard/default")
    saved = {name: text.split()[0] for name, text in saved_by(repo.cli(*command)).items()}
    assert saved == dict.fromkeys(("setup.db", "check.db", "local"), "mine") and not worktree.exists()


@pytest.mark.parametrize(
    ("agent", "is_merged"),
    [
        ("git add -f made.db", True),
        ("git add -f made.db; git -c user.name=A -c user.email=a@example.com commit -qm Bundle", True),
        ("echo > .gitignore; git add -A; git -c user.name=A -c user.email=a@example.com commit -qm All", False),
    ],
    ids=["staged", "committed", "swept up"],
)
def test_the_output_of_a_check_is_merged_only_if_it_was_added_by_force(repo, agent, is_merged):
    run = repo.run("--worktree", "--done", "touch made.db; test -e feature", command=f"touch feature; {agent}")
    assert (run.code, repo.cli("merge").code, "made.db" in repo.git("ls-files")) == (0, 0, is_merged)


@pytest.mark.parametrize("is_edited_first", [True, False])
def test_an_uncommitted_plan_that_the_run_has_taken_gives_way_and_is_kept(repo, is_edited_first):
    repo.write("PLAN.md", "- [ ] A\n")
    repo.git_init()
    flags, mine = ("--worktree", "--plan", "PLAN.md"), "- [ ] A\n- [ ] B\n"
    agent = "echo $$ > work; awk '!n && sub(/ ]/, \"x]\") { n = 1 } 1' PLAN.md > new; mv new PLAN.md"
    if not is_edited_first:
        assert repo.run(*flags, command=agent).code == 0
    repo.write("PLAN.md", mine)
    assert repo.run(*flags, command=agent).code == 0
    repo.write("PLAN.md", f"{mine}- [ ] Not taken\n")
    assert "uncommitted PLAN.md" in repo.cli("merge").stderr
    repo.write("PLAN.md", mine)
    merged = repo.cli("merge")
    assert (merged.code, repo.read("PLAN.md"), repo.git("status", "--porcelain")) == (0, "- [x] A\n- [x] B\n", "")
    assert Path(re.search(r"of which (\S+) has a copy", merged.stderr)[1], "PLAN.md").read_text() == mine


def test_an_edit_that_would_give_way_settles_no_conflict_with_another_version_in_a_commit(repo):
    repo.write("notes", "mine\n")
    assert work(repo, agent="echo 1 | tee feature >> notes").code == 0
    commit(repo, "notes")
    repo.write("notes", "mine\n")
    before, refused = everything(repo), repo.cli("merge")
    assert (refused.code, "conflicts with" in refused.stderr, everything(repo)) == (1, True, before)


def test_an_edit_that_would_give_way_is_back_if_git_refuses_the_merge(repo):
    repo.write("notes", "mine\n")
    check = f"test -e feature && case $PWD in *.fresh) [ ! -e ~/merging ] || echo > {repo.folder}/feature;; esac"
    assert repo.run("--worktree", "--done", check, command="echo 1 | tee feature >> notes").code == 0
    repo.write("../home/merging", "")
    assert (repo.cli("merge").code, repo.read("notes")) == (1, "mine\n")
    assert repo.git("status", "--porcelain") == " M notes\n?? feature\n"


@pytest.mark.parametrize(
    "flags", [("--setup", "touch half; false"), ("--review", "auto"), ("--done", "no-such-program")], ids=str
)
def test_a_task_that_is_refused_at_its_start_leaves_no_worktree_and_no_branch(repo, flags):
    before = everything(repo)
    assert (repo.run("--task", "Work", *flags, command="true").code, everything(repo)) == (125, before)
