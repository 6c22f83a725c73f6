"""`--worktree`: the user's checkout is never touched, and the branch holds the agent's work and nothing else."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support.cli import result

COUNT = ("--worktree", "--progress", "cat count")
STEP = "echo $(($(cat count) + 1)) > count"


@pytest.fixture
def repo(job):
    for name, text in {"count": "0\n", "notes": "first\n", "old": "old\n", ".gitignore": ".env\n"}.items():
        job.write(name, text)
    job.git_init()
    return job


def checkout_of(job):
    files = {path: path.read_bytes() for path in job.folder.rglob("*") if path.is_file() and ".git" not in path.parts}
    return files, (job.folder / ".git/index").read_bytes(), job.git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD")


def on_branch(job, name="default"):
    return job.git("diff", "--name-only", f"HEAD...loopguard/{name}").split()


def follow(job, run, what):
    """Do as the card says."""
    outcome = job.popen(["sh", "-c", re.search(rf"(?m)^  [^:\n]*{what}[^:\n]*: (.*)", run.stderr)[1]]).finish()
    assert outcome.code == 0, outcome.stderr
    return outcome.stdout


def test_the_branch_has_the_agents_work_and_nothing_else(repo):
    repo.write("notes", "edited\n")
    repo.write(".env", "A=1\n")
    repo.write(
        "agent.sh",
        f"#!/bin/sh\ncat notes .env > seen; ls old >> seen; mkdir -p __pycache__; touch __pycache__/a\n{STEP}",
    )
    (repo.folder / "old").unlink()
    before = checkout_of(repo)
    flags = ("--setup", 'cp "$LOOPGUARD_CHECKOUT/.env" . && touch local.cfg', "--done", "date +%N > report.xml")
    run = repo.run(*COUNT, "--target", "2", *flags, command=["./agent.sh"])
    assert run.verdict == (0, "done") and checkout_of(repo) == before
    assert (run.summary["branch"], run.summary["folder"]) == ("loopguard/default", str(repo.folder))
    assert Path(run.summary["worktree"], "seen").read_text() == "edited\nA=1\n"
    assert on_branch(repo) == ["count", "seen"]
    subjects = repo.git("log", "--format=%s", "HEAD..loopguard/default").splitlines()
    assert subjects == ["Change count", "Change count, seen"]
    assert json.loads(repo.cli("status", "--json").stdout)["worktree"] == run.summary["worktree"]
    assert "+2" in repo.cli("diff").stdout
    assert repo.cli("restore", "1").code == 0 and checkout_of(repo) == before
    assert Path(run.summary["worktree"], "count").read_text() == "1\n"
    repo.git("merge", "loopguard/default")
    follow(repo, run, "discard")
    assert (repo.read("count"), repo.read("notes"), repo.read("report.xml")) == ("1\n", "edited\n", "")
    assert "loopguard" not in repo.git("branch") + repo.git("worktree", "list")


def test_diff_and_restore_take_the_checkouts_paths_and_act_on_the_worktree(repo):
    repo.write("svc/file", "1\n")
    repo.git_init()
    run = repo.run(*COUNT, "--turns", "2", command="echo $((8 - 3 * LOOPGUARD_CYCLE)) | tee count > svc/file")
    before, worktree = checkout_of(repo), Path(run.summary["worktree"])
    for path, folder in (
        ("svc/file", "."),
        (repo.folder / "svc/file", "."),
        ("file", "svc"),
        ("file", worktree / "svc"),
    ):
        shown = repo.cli("diff", "--stat", "--run", run.summary["run"], "--", path, cwd=repo.folder / folder)
        assert shown.stdout.startswith("M svc/file  +1 -1\n1 file"), (path, folder, shown)
    follow(repo, run, "get it back")
    assert (checkout_of(repo), repo.git("show", "loopguard/default:count")) == (before, "5\n")
    assert repo.cli("restore", "undo").code == 0 and repo.git("show", "loopguard/default:count") == "2\n"
    assert repo.cli("restore", "best").code == 0
    assert repo.cli("merge", input=b"y\n").code == 0
    assert (repo.read("count"), "+5" in repo.cli("diff", "0", "1").stdout) == ("5\n", True)
    refused = repo.cli("restore", "0")
    assert (refused.code, "git apply" in refused.stderr, repo.read("count")) == (125, True, "5\n")


def test_three_loops_at_once_while_the_user_edits(repo):
    repo.write("notes", "before the runs\n")
    go = repo.root / "go"
    loops = []
    for name in "abc":
        commits = "git add -A; git commit -qm mine" if name == "c" else ":"
        agent = f"echo > {repo.root}/{name}; until [ -e {go} ]; do sleep 0.05; done; echo x >> {name}; {commits}"
        flags = ("--worktree", "--name", name, "--protect", "old", "--progress", f"cat {name} | wc -l", "--target", "2")
        loops.append(repo.start(*flags, command=agent))
    for name in "abc":
        repo.wait_for(f"../{name}")
    repo.write("notes", "during the runs\n")
    repo.write("old", "the user may edit what the agent may not\n")
    repo.git("commit", "-qam", "The user's work")
    go.touch()
    for run in [loop.finish() for loop in loops]:
        assert run.verdict == (0, "done") and "has moved on by 1 commit" in run.stderr
        assert repo.cli("report", "--run", run.summary["run"]).stdout.count("has moved on") == 1
        follow(repo, run, "merge")
    assert [repo.read(name) for name in ("a", "b", "c", "notes")] == ["x\nx\n"] * 3 + ["during the runs\n"]
    assert repo.git("status", "--porcelain") == ""


def test_a_question_is_answered_from_the_checkout_and_the_run_resumes(repo):
    agent = f"{STEP}; [ $LOOPGUARD_CYCLE != 1 ] || {result('need_input', question='Which?')}"
    flags = (*COUNT, "--target", "2", "--setup", f"echo x >> {repo.root}/setups")
    first = repo.run(*flags, command=agent)
    assert first.verdict == (3, "human") and repo.git("status", "--porcelain") == ""
    assert "loopguard merge" in repo.read(f"{first.summary['worktree']}/failures.md")
    assert "loopguard merge" in repo.cli("status").stdout
    assert repo.cli("answer", "This one").code == 0
    shutil.rmtree(first.summary["worktree"])  # the branch is enough
    second = repo.run(*flags, command=agent)
    assert (second.verdict, second.summary["run"], second.summary["cycles"]) == ((0, "done"), first.summary["run"], 2)
    assert on_branch(repo) == ["count"]
    assert repo.run(*flags, command=agent).summary["cycles"] == 0 and repo.read("../setups") == "x\nx\nx\n"


def test_the_work_of_a_killed_run_is_committed_by_the_next(repo):
    killed = repo.start(*COUNT, command=f"echo 5 > count; echo > {repo.root}/began; sleep 60")
    repo.wait_for("../began")
    killed.kill()
    killed.finish()
    assert repo.run(*COUNT, "--target", "5", command="true").verdict == (0, "done")
    assert repo.git("show", "loopguard/default:count") == "5\n"


def test_the_report_of_a_killed_run_names_the_files_that_a_merge_would_commit(repo):
    repo.write("notes", "mine\n")
    agent = f"echo 5 | tee count > new; echo $API_TOKEN > token; echo > {repo.root}/began; sleep 60"
    env = {"API_TOKEN": "a-token-of-the-users-1"}
    killed = repo.start(*COUNT, "--target", "5", command=agent, env=env)
    repo.wait_for("../began")
    killed.kill()
    killed.finish()
    assert "uncommitted in the worktree: count, new. " in repo.cli("report", env=env).stdout
    assert repo.cli("merge", input=b"y\n", env=env).code == 0
    assert repo.git("diff", "--name-only", "HEAD^", "HEAD").split() == ["count", "new"]
    assert "uncommitted" not in repo.cli("report").stdout


def test_a_new_run_keeps_unmerged_work_and_starts_from_the_checkout_after_a_merge(repo):
    repo.run(*COUNT, "--target", "1", command=STEP)
    again = repo.run(*COUNT, "--target", "2", "--fresh", command=STEP)
    assert again.summary["cycles"] == 1 and "goes on from it" in again.stderr
    repo.git("merge", "--squash", "loopguard/default")
    repo.git("commit", "-qm", "Take the work")
    repo.write("count", "10\n")
    assert repo.run(*COUNT, "--target", "11", command=STEP).summary["cycles"] == 1
    assert repo.git("rev-list", "--count", "HEAD..loopguard/default") == "1\n"


def test_a_run_whose_branch_was_discarded_is_not_resumed(repo):
    first = repo.run(*COUNT, command=f"echo 7 > count; {result('need_input', question='Which?')}")
    follow(repo, first, "discard")
    second = repo.run(*COUNT, "--target", "1", command=STEP)
    assert second.summary["run"] != first.summary["run"] and (second.code, second.summary["best"]) == (0, 1)


def test_what_the_agent_does_with_git_does_not_lose_or_leak_work(repo):
    repo.write(".git/hooks/pre-commit", "#!/bin/sh\nexit 1")
    agent = f"git checkout -qb own; {STEP}; git add -A; git commit -qnm own; echo 1 > later; cp ~/.ssh/id_rsa ."
    repo.write("../home/.ssh/id_rsa", "my key\n")
    nobody = {f"GIT_{who}_{what}": None for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    agent = agent.replace("git commit", "git -c user.name=a -c user.email=a@b commit")
    run = repo.run(
        *COUNT, "--target", "1", "--setup", "touch local.cfg", "--done", "touch report.xml", command=agent, env=nobody
    )
    assert on_branch(repo) == ["count", "later"] and "not committed: id_rsa" in run.stderr


@pytest.mark.tools
def test_no_hook_in_gits_configuration_runs_at_loopguards_commits(repo):
    newer = os.environ.get("NEWER_GIT") or pytest.skip("set NEWER_GIT to the path of git 2.54 or later")
    env = {"PATH": f"{Path(newer).parent}{os.pathsep}{os.environ['PATH']}"}
    for event in ("pre-commit", "post-commit", "post-checkout", "post-index-change", "reference-transaction"):
        repo.git("config", f"hook.at-{event}.event", event)
        repo.git("config", f"hook.at-{event}.command", f"echo {event} >> {repo.root}/ran #")
    assert repo.run(*COUNT, "--target", "2", command=STEP, env=env).verdict == (0, "done")
    assert repo.cli("restore", "1", env=env).code == 0
    assert (repo.git("rev-list", "--count", "HEAD..loopguard/default"), repo.read("../ran")) == ("3\n", "")
    repo.popen([newer, "commit", "--allow-empty", "-m", "Mine"]).finish()
    assert "post-commit" in repo.read("../ran")


def test_a_job_below_the_top_and_a_single_cycle(repo):
    repo.write("svc/a/file", "1\n")
    repo.git_init()
    program = ["python3", "-c", "import os; open('where', 'w').write(os.environ['PWD'])"]
    run = repo.run("--worktree", "--once", command=program, cwd=repo.folder / "svc/a", env={"PWD": str(repo.folder)})
    assert repo.git("show", "loopguard/default:svc/a/where") == f"{run.summary['worktree']}/svc/a"
    other = repo.run("--worktree", "--once", command="true")
    assert other.code == 125 and "--name" in other.summary["message"]


@pytest.mark.parametrize("entry", ["tests", "tests/**/*.sh"])
def test_an_untracked_test_that_is_protected_comes_along_and_other_files_are_named(repo, entry):
    for name in ("tests/new.sh", "draft", "TASK.md", "env/pyvenv.cfg", "env/lib/a.py"):
        repo.write(name, "test -e fixed\n")
    flags = ("--worktree", "--protect", entry, "--prompt", "TASK.md", "--done", "cat tests/* | sh")
    run = repo.run(*flags, command="cat > fixed")
    assert (run.code, run.summary["cycles"], on_branch(repo)) == (0, 1, ["fixed"])
    assert "lacks your untracked files: draft." in run.stderr


def test_a_file_that_both_have_edited_is_named_with_the_way_to_merge_it(repo):
    repo.write("count", "5\n")
    repo.write("notes", "mine\n")
    run = repo.run(*COUNT, "--target", "6", command=STEP)
    assert "you had uncommitted edits: count." in run.stderr
    repo.git("stash", "--", "count")
    follow(repo, run, "merge")
    assert (repo.read("count"), repo.read("notes")) == ("6\n", "mine\n")


def test_an_unfinished_merge_is_told_and_loses_nothing(repo):
    branches = "git switch -qc other; echo 1 > clash; git add clash; git commit -qm One; git switch -q -"
    agent = f"{branches}; echo 2 > clash; git add clash; git commit -qm Two; git merge other; {STEP}"
    run = repo.run(*COUNT, "--target", "1", command=agent)
    assert run.verdict == (3, "human") and "not yet on loopguard/default" in run.stderr
    assert repo.cli("deny").code == 0
    repo.git("commit", "-qm", "Later", "--allow-empty")
    assert repo.run(*COUNT, "--target", "2", command=STEP).summary["best"] == 2


@pytest.mark.parametrize(
    ("damage", "code", "committed"),
    [("rm .git", 0, ["made"]), ("rm .git; git init -q; git commit -qm Own --allow-empty", 3, [])],
)
def test_done_needs_the_work_on_the_branch_also_if_the_check_passes_without_it(repo, damage, code, committed):
    repo.git("init", "-q", repo.root)  # git finds this one from a worktree that has lost its link
    run = repo.run("--worktree", "--until", "both", "--done", "true", command=f"touch made; {damage}; {result('done')}")
    assert (run.code, on_branch(repo), repo.git("-C", "..", "for-each-ref")) == (code, committed, "")


def test_the_users_commit_in_the_worktree_keeps_its_lock_when_a_run_starts(repo):
    worktree = repo.run(*COUNT, "--target", "1", command=STEP).summary["worktree"]
    Path(worktree, "notes").write_text("mine\n")
    editor = f"echo > {repo.root}/editing; until [ -e {repo.root}/saved ]; do sleep 0.05; done; echo Mine >"
    commit = repo.popen(["git", "-C", worktree, "commit", "-qa"], env={"GIT_EDITOR": editor})
    try:
        repo.wait_for("../editing")
        blocked = repo.run(*COUNT, "--target", "2", command=STEP)
        assert blocked.code == 3 and "another git command" in blocked.stderr
    finally:
        (repo.root / "saved").touch()
    assert commit.finish().code == repo.cli("deny").code == 0
    assert repo.git("log", "-1", "--format=%s", "loopguard/default") == "Mine\n"
    repo.write(f".git/worktrees/{Path(worktree).name}/index.lock", "")  # one that nobody owns is no obstacle
    assert repo.run(*COUNT, "--target", "3", command=STEP).code == 0
    assert repo.git("show", "loopguard/default:count", "loopguard/default:notes") == "3\nmine\n"


def test_a_cap_raised_in_the_checkout_during_a_run_waits_for_a_person(repo):
    repo.write("tetos.toml", "turns = 1\n")
    assert repo.run(*COUNT, command=f"{STEP}; echo 'turns = 2' > {repo.folder}/tetos.toml").verdict == (2, "turns")
    assert repo.read("tetos.toml") == "turns = 2\n" and repo.run(*COUNT, command=STEP).summary["cycles"] == 1
    assert repo.cli("approve").code == 0 and repo.run(*COUNT, command=STEP).summary["cycles"] == 2


def test_other_commits_in_the_repository_are_not_this_jobs_work(repo):
    agent = f"[ $LOOPGUARD_CYCLE != 1 ] || touch made; cd {repo.folder}; {STEP}; git commit -qam Elsewhere"
    repo.run("--worktree", "--turns", "3", "--done", "false", command=agent)
    assert [(row["changed"], row["commits"]) for row in repo.events("Checked")[1:]] == [(1, 0), (0, 0), (0, 0)]


def test_a_revert_reaches_the_branch_without_the_worse_measure(repo):
    repo.run(*COUNT, "--on-regress", "revert", "--turns", "2", command="echo $((8 - 3 * LOOPGUARD_CYCLE)) > count")
    assert repo.git("show", "loopguard/default:count") == "5\n"
    assert repo.git("log", "-1", "--format=%s", "loopguard/default") == "Undo the change to count\n"


def test_bad_starts_name_the_cause(job):
    assert "needs a git repository" in job.run("--worktree", command="true").summary["message"]
    job.git("init", "-q")
    assert "needs a commit" in job.run("--worktree", command="true").summary["message"]
    job.git_init()
    failed = job.run("--worktree", "--setup", "touch half; echo no network; exit 7", command="touch ran")
    assert failed.code == 125 and "exited with 7" in failed.stderr and "no network" in failed.stderr
    assert job.run("--worktree", "--setup", "true", "--done", "test -e ran", command="touch ran").code == 0
    assert on_branch(job) == ["ran"]


def test_failures_md_is_not_swept_up_unless_the_user_tracks_it(repo):
    (repo.root / "home/.config/git").mkdir(parents=True)
    (repo.root / "home/.config/git/ignore").write_text("*.mine")
    agent = "date +%N | tee work > a.mine; git add -A; git commit -qm work"
    for _ in range(2):
        repo.run("--turns", "1", "--done", "false", command=agent)
    assert repo.read("failures.md").count("**turns**") == 2
    assert repo.git("ls-files").split() == [".gitignore", "count", "notes", "old", "work"]
    assert not (repo.folder / ".git/info/exclude").exists() or "failures" not in repo.read(".git/info/exclude")
    repo.git("add", "failures.md")
    repo.git("commit", "-qm", "Track it")
    repo.write("failures.md", "edited\n")
    repo.run("--turns", "1", "--done", "false", command=agent)
    assert repo.git("show", "HEAD:failures.md") == "edited\n"


@pytest.mark.parametrize("git", ["git add -A", "git add -Af", "git add -A; git commit -qm mine"])
def test_a_rewritten_gitignore_lets_nothing_private_onto_the_branch(repo, git):
    repo.write(".gitignore", ".env\n*.db\nfixtures/\n")
    repo.git("commit", "-qam", "Ignore more")
    repo.write(".env", "A=planted\n")
    repo.write("dev.db", "the user's rows\n")
    setup = 'cp "$LOOPGUARD_CHECKOUT/.env" . && mkdir fixtures && echo planted > fixtures/customers'
    makes = "cp .env .env.test; echo test > $(echo dev).db; mkdir node_modules; touch node_modules/a"
    elsewhere = f"git init -q {repo.root}/t; cp .env {repo.root}/t; git -C {repo.root}/t add .env"
    agent = f"set -e; : > .gitignore; {makes}; {elsewhere}; {STEP}; {git}"
    run = repo.run(*COUNT, "--target", "1", "--setup", setup, command=agent)
    assert run.verdict == (0, "done") and on_branch(repo) == [".gitignore", "count"]
    assert "planted" not in repo.git("log", "-p", "loopguard/default")
    assert ("loopguard merge --squash" in run.stderr) == ("commit" in git)
    follow(repo, run, "merge")
    assert repo.read("dev.db") == "the user's rows\n"


def test_submodules_start_as_the_user_has_them_and_work_in_one_is_named(repo):
    library = "git init -q ../lib; echo 1 > ../lib/code; git -C ../lib add code; git -C ../lib commit -qm one"
    adding = "git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib; echo 2 > lib/code"
    assert repo.popen(["sh", "-ec", f"{library}; {adding}"]).finish().code == 0
    before = checkout_of(repo)
    first = repo.run(*COUNT, "--target", "2", command="cp lib/code count")
    assert first.verdict == (0, "done") and "warning" not in first.stderr
    assert on_branch(repo) == ["count"] and checkout_of(repo) == before
    follow(repo, first, "merge")
    repo.write("lib/code", "3\n")
    second = repo.run(*COUNT, "--target", "3", command="cp lib/code count; echo agent > lib/code")
    assert second.verdict == (0, "done") and "not committed: lib." in second.stderr
    follow(repo, second, "discard")
    assert repo.read("lib/code") == "3\n"
