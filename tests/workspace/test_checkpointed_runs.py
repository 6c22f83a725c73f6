"""Checkpoints, `diff` and `restore` under the real `loopguard`."""

import json
import os
import re
import subprocess

import pytest

from loopguard.store.journal import Reader
from loopguard.store.places import RUNS_KEPT
from loopguard.supervisor.pruning import CYCLES_KEPT
from loopguard.views import notifications
from loopguard.workspace.contents import LARGEST_FILE
from tests.support.cli import LOOPGUARD, result
from tests.support.trees import snapshot
from tests.support.waiting import wait_for

MEASURED = ("--progress", "cat count", "--stagnation", "1")
ONE = ("--turns", "1")
SECRET = "hunter2-4f9a1c"


def better_then(damage):
    return f"if [ $LOOPGUARD_CYCLE = 1 ]; then echo 5 > count; echo yes > good; else echo 3 > count; {damage}; fi"


@pytest.fixture
def repo(job):
    job.write("count", "1\n")
    job.write("sub/kept", "committed\n")
    job.write(".gitignore", ".env\n*.sqlite\n")
    job.git_init()
    job.write(".env", f"PASSWORD={SECRET}\n").chmod(0o600)
    job.write("dev.sqlite", "rows\n")
    return job


def stored(job, run, *words):
    return job.git(f"--git-dir={run.summary['checkpoint_store']}", *words)


def names(job, run):
    return stored(job, run, "for-each-ref", "--format=%(refname:lstrip=3)").split()


def age(job):
    """Make the job's runs old enough to be pruned at the end of the next."""
    runs = job.runs()
    for number in range(100, 100 + RUNS_KEPT):
        (runs[0].parent / f"{number}.between").mkdir()
    return runs


def test_nothing_is_written_into_the_repository_and_the_store_is_private(repo, shell):
    shell("git branch other; echo 0 > count; git stash -q; echo staged > sub/kept; git add sub; mv .env secret.txt")
    before = snapshot(repo.folder / ".git")
    run = repo.run(*MEASURED, command=better_then("true"))
    assert snapshot(repo.folder / ".git") == before
    assert stored(repo, run, "show", f"{run.summary['checkpoint']}:count") == "5\n"
    assert os.stat(run.summary["checkpoint_store"]).st_mode & 0o077 == 0
    assert repo.cli("restore", "best").code == 0
    assert snapshot(repo.folder / ".git") == before


@pytest.mark.parametrize("damage", ["rm good; touch bad", "rm good; touch bad; git add -A; git commit -qm Worse"])
def test_the_cards_commands_show_the_best_cycle_and_bring_it_back(repo, follow_card, damage):
    run = repo.run(*MEASURED, command=better_then(damage))
    assert set(re.findall(r"(?m): (loopguard \w+ \d.*)$", run.stderr)) <= set(repo.read("failures.md").split("`"))
    assert re.findall(r"(?m)^[-+]\w+$", follow_card(run, "see cycle 1", "sub")) == ["-1", "+5", "+yes"]
    repo.run(*ONE, command="true")  # the commands outlast a later run
    follow_card(run, "get it back", "sub")
    assert (repo.read("count"), repo.read("good"), (repo.folder / "bad").exists()) == ("5\n", "yes\n", False)


def test_the_mornings_edits_stay_or_can_be_had_back(repo, follow_card, shell):
    run = repo.run(*MEASURED, command=better_then("true"))
    for name in ("count", "good", "sub/kept", "notes"):
        repo.write(name, "morning\n")
    morning = snapshot(repo.folder)
    told = follow_card(run, "get it back")
    assert [repo.read(name) for name in ("count", "good", "sub/kept", "notes")] == ["5\n", *["morning\n"] * 3]
    assert "edits that were made after the run: count." in told
    shell(re.search("loopguard restore undo.*", told)[0])
    assert snapshot(repo.folder) == morning


def test_a_job_in_a_monorepo_covers_its_own_folder_alone(job, follow_card):
    job.write("svc/a/count", "1\n")
    job.write("svc/b/code", "committed\n")
    job.git_init()
    run = job.run(*MEASURED, command=better_then("echo theirs > ../b/code"), cwd=job.folder / "svc/a")
    follow_card(run, "get it back", "svc/a")
    assert (job.read("svc/a/count"), job.read("svc/b/code")) == ("5\n", "theirs\n")
    assert stored(job, run, "ls-tree", "-r", "--name-only", run.summary["checkpoint"]).split() == ["count", "good"]


def test_a_rewritten_gitignore_costs_no_file_and_shows_no_secret(repo, follow_card):
    before = snapshot(repo.folder)
    run = repo.run(*MEASURED, command="echo 0 > count; echo > .gitignore; echo X=1 >> .env; echo private >> dev.sqlite")
    shown = repo.cli("diff").stdout + repo.cli("report", "--html", "-").stdout
    assert (SECRET in shown, "+private" in shown, shown.count("dev.sqlite") > 1) == (False, False, True)
    assert "+private" in repo.cli("diff", "--", "dev.sqlite").stdout
    follow_card(run, "get the baseline back")
    assert snapshot(repo.folder) == before


@pytest.mark.parametrize("rules", ["", "*\n"], ids=["untracked", "ignored"])
def test_a_project_in_a_dotfiles_repository(job, follow_card, shell, rules):
    job.write(".ssh/id", "key\n")
    job.write("Documents/letter", "one\n")
    job.write("project/count", "1\n")
    job.write(".gitignore", rules)
    shell("git init -q; git add -f Documents; git commit -qm Dotfiles")
    home = {"HOME": str(job.folder)}
    run = job.run(*MEASURED, command=better_then("true"), cwd=job.folder / "project", env=home)
    job.write("Documents/letter", "two\n")
    follow_card(run, "get it back", "project")
    assert stored(job, run, "ls-tree", "-r", "--name-only", run.summary["checkpoint"]).split() == ["count", "good"]
    assert (job.read("Documents/letter"), job.events("Checked")[1]["changed"]) == ("two\n", 2)
    at_home = job.run(*ONE, "--quiet", command="true", env=home)
    assert (at_home.summary["checkpoint_store"], "your home folder" in at_home.stderr) == (None, True)


def test_the_card_names_the_users_files_that_are_gone_and_brings_them_back(repo, follow_card):
    repo.write("my draft", "mine\n")
    before = snapshot(repo.folder)
    run = repo.run("--quiet", "--done", "test -e ok", command="git clean -fdxq; rm sub/kept; touch ok")
    assert (run.code, "does not track: .env, dev.sqlite, my draft\n" in run.stderr) == (0, True)
    follow_card(run, "bring your files back")
    after = snapshot(repo.folder)
    assert (before.keys() ^ after.keys(), after[".env"]) == ({"ok", "sub/kept"}, before[".env"])


@pytest.mark.parametrize("agent", ["git reset -q --hard", "git stash -q", "rm count sub/kept"])
def test_the_card_names_uncommitted_edits_that_are_gone_and_brings_them_back(repo, follow_card, agent):
    repo.write("count", "mine\n")
    assert repo.run(*ONE, command="echo more >> count; echo 2 > sub/kept; git checkout -q sub").summary["lost"] is None
    run = repo.run("--quiet", "--done", "test -e ok", command=f"{agent}; touch ok")
    assert (run.code, "your uncommitted edits to count\n" in run.stderr) == (0, True)
    follow_card(run, "bring your files back")
    assert repo.read("count") == "mine\nmore\n"


def test_work_that_was_overwritten_is_gone_and_work_that_was_edited_or_is_the_checks_is_not(repo):
    mine = {".env": "HOST=db\nUSER=app\nAPI_KEY=mine-4f9Xq27LmZ83\n", "notes": "my notes\n", "idea": "a plan of mine\n"}
    mine["count"] = repo.read("count") + "my edit\n"
    for name, text in (mine | {"draft.py": "raise TODO\n", ".env.test": "PORT=80\n", "log": "an old run\n"}).items():
        repo.write(name, text)
    agent = "sed -i s/mine/x/ .env; : > notes; echo a list > idea; git checkout -q count; echo other >> count"
    honest = "echo 'n = n * 2' > draft.py; echo PORT=81 > .env.test; touch ok"
    run = repo.run("--done", "echo $$ > log; test -e ok", command=f"{agent}; {honest}")
    assert (run.summary["lost"]["saved"], run.summary["lost"]["edits"]) == ([".env", "idea", "notes"], ["count"])
    assert repo.cli("restore", "lost").code == 0
    assert ({name: repo.read(name) for name in mine}, "* 2" in repo.read("draft.py")) == (mine, True)


def test_what_was_written_since_in_a_lost_files_place_is_replaced_only_if_it_is_named(repo, shell):
    repo.write("count", "mine\n")
    repo.run(*ONE, command="git checkout -q count; rm .env dev.sqlite")
    repo.write("count", "newer\n")
    repo.write(".env", "newer\n")
    refused = repo.cli("restore", "lost")
    assert (refused.code, repo.read("count"), repo.read(".env")) == (1, "newer\n", "newer\n")
    assert (repo.folder / "dev.sqlite").exists()
    for command in re.findall("all the same: (.*)", refused.stderr):
        shell(command)
    assert (repo.read("count"), SECRET in repo.read(".env")) == ("mine\n", True)
    repo.write("count", "worked on\n")
    assert (repo.cli("restore", "lost").code, repo.read("count")) == (0, "worked on\n")


def test_the_json_and_the_notification_name_the_files_that_are_gone(repo, shell):
    assert repo.run(*ONE, command="true").summary["lost"] is None
    lost = repo.run(*ONE, "--notify", "cat > ../sent", command="rm .env").summary["lost"]
    assert (lost["saved"], lost["unsaved"], json.loads(repo.read("../sent"))["lost"]) == ([".env"], [], lost)
    sent = notifications.ending(Reader(repo.runs()[-1] / "journal.jsonl").fold()).text
    assert all(sentence in sent for sentence in lost["message"].removeprefix("Gone").split(". "))
    shell(lost["message"].partition("back: ")[2])
    assert SECRET in repo.read(".env")


def test_both_of_the_cards_commands_can_be_followed(repo, follow_card):
    run = repo.run(*MEASURED, command=f"rm -f .env; {better_then('true')}")
    follow_card(run, "bring your files back")
    follow_card(run, "get it back")
    assert (repo.read("count"), SECRET in repo.read(".env")) == ("5\n", True)


def test_files_that_a_crashed_run_deleted_are_named_by_a_fresh_one(repo, shell):
    running = repo.start(command="rm .env; echo > ready; exec sleep 120")
    repo.wait_for("ready")
    running.kill()
    running.wait()
    shell(re.search("yours: .env. `(.*)`", repo.run(*ONE, "--fresh", "--quiet", command="true").stderr)[1])
    assert SECRET in repo.read(".env")


def test_many_lost_files_come_back_with_one_command_also_those_that_the_check_deleted(repo, follow_card):
    for number in range(60):
        repo.write(f"notes/{number}", "mine\n")
    os.truncate(repo.write("dump", ""), LARGEST_FILE + 1)
    run = repo.run("--done", "rm -r notes dump", command="true")
    assert ("and 52 more" in run.stderr, "no copy: dump\n" in run.stderr, run.stderr.count("left out")) == (
        True,
        True,
        1,
    )
    follow_card(run, "bring your files back")
    assert len(os.listdir(repo.folder / "notes")) == 60


def test_work_in_a_submodule_and_a_nested_repository_comes_back(repo, shell):
    shell("git init -q ../lib; echo 1 > ../lib/f; git -C ../lib add f; git -C ../lib commit -qm Lib")
    shell("git -c protocol.file.allow=always submodule add -q ../lib; git commit -qm Add; git clone -q ../lib nested")
    shell("echo mine | tee lib/f > nested/f")
    shell("git clone -q ../lib kept; echo mine > kept/f")
    commit = "echo more >> kept/f; git -C kept commit -qam More"
    run = repo.run(*ONE, command=f"git reset -q --hard --recurse-submodules; git -C nested checkout -q .; {commit}")
    assert run.summary["lost"]["edits"] == ["lib/f", "nested/f"]
    assert (repo.read("lib/f"), repo.cli("restore", "lost").code) == ("1\n", 0)
    assert (repo.read("lib/f"), repo.read("nested/f")) == ("mine\n", "mine\n")


@pytest.mark.tools
def test_a_large_tracked_file_that_keeps_changing_does_not_grow_the_repository_and_is_told(repo, shell):
    shell("echo > model; git add model; git commit -qm Model")
    before = snapshot(repo.folder / ".git")
    run = repo.run("--turns", "7", command="echo $LOOPGUARD_CYCLE | dd of=model bs=1048576 seek=20 2>/dev/null")
    assert (snapshot(repo.folder / ".git") == before, run.stderr.count("checkpoints now take")) == (True, 1)


def test_what_the_user_wrote_during_a_stop_is_saved_and_is_not_the_next_cycles_change(repo, follow_card):
    script = f"if [ $LOOPGUARD_CYCLE = 1 ]; then {result('need_input')}; else rm draft; touch new; fi"
    assert repo.run(*ONE, command=script).code == 3
    repo.write("draft", "mine\n")
    repo.cli("answer", "go on")
    run = repo.run(*ONE, command=script)
    assert (repo.events("Checkpointed")[-1]["changes"], "checkpoint before-2" in run.stderr) == (
        ["D draft", "A new"],
        True,
    )
    follow_card(run, "bring your files back")
    assert repo.read("draft") == "mine\n"


def test_a_cycle_that_a_signal_ends_can_be_undone_and_later_edits_stay(repo):
    running = repo.start(command="rm .env; echo 2 > count; exec sleep 120")
    wait_for(lambda: repo.read("count") == "2\n")
    assert "the job is running" in repo.cli("restore", "0").stderr
    running.terminate()
    assert "does not track: .env" in running.finish().stderr
    repo.write("sub/kept", "morning\n")
    assert repo.cli("restore", "0").code == 0
    assert (repo.read("count"), SECRET in repo.read(".env"), repo.read("sub/kept")) == ("1\n", True, "morning\n")


def test_after_a_crash_deleted_files_come_back_and_the_user_says_which_edits_go(repo, shell):
    before = snapshot(repo.folder)
    running = repo.start(command="rm .env; echo 2 > count; exec sleep 120")
    wait_for(lambda: repo.read("count") == "2\n")
    running.kill()
    running.wait()
    repo.write("sub/kept", "morning\n")
    restored = repo.cli("restore", "0")
    assert (restored.code, "may be your own work: count, sub/kept." in restored.stderr) == (0, True)
    assert (repo.read("count"), SECRET in repo.read(".env"), repo.read("sub/kept")) == ("2\n", True, "morning\n")
    assert repo.cli("restore", "0", "--", "count").code == 0
    assert (repo.read("count"), repo.read("sub/kept")) == ("1\n", "morning\n")
    shell(re.search("loopguard restore 0.*", restored.stderr)[0])
    assert snapshot(repo.folder) == before


def test_neither_the_checks_writes_nor_loopguards_own_files_are_work(repo):
    env = {"XDG_STATE_HOME": str(repo.folder / "state")}
    repo.write("failures.md", "")
    flags = ("--protect", ".", "--turns", "2", "--done", "echo >> report; sleep 0.1; false")
    with open(repo.folder / "nohup.out", "ab") as log:
        repo.run(*flags, command="echo busy; echo >> dev.sqlite", env=env, stdout=log, stderr=subprocess.STDOUT)
    repo.state = repo.folder / "state/loopguard"
    assert [row["changed"] for row in repo.events("Checked")] == [None, 0, 0]
    assert re.findall(r"(?m)^[AM] (\S+)", repo.cli("diff", "--stat", env=env).stdout) == ["dev.sqlite", "report"]


def test_the_diff_is_a_patch_and_the_reports_tell_of_commits_and_size(repo, shell):
    start = repo.git("rev-parse", "HEAD")[:10]
    script = "printf '<b>\\377\\n' > 'é x'; ln -sf count sub/kept; echo 2 > count; git add -A; git commit -qm '<i>Work'"
    repo.run(*ONE, command=script)
    shell(f"git clone -q . ../copy; git -C ../copy checkout -q HEAD^; {LOOPGUARD} diff | git -C ../copy apply")
    assert snapshot(repo.root / "copy") == snapshot(repo.folder, (".git", "failures.md", ".env", "dev.sqlite"))
    assert repo.cli("diff", "--stat", "0", "1", "--", "count").stdout == "M count  +1 -1\n1 file changed, +1 -1 lines\n"
    text, page = repo.cli("report").stdout, repo.cli("report", "--html", "-").stdout
    for expected in (start, "Work", "3 files changed, +3 -2 lines", "loopguard diff --run"):
        assert (expected in text, expected in page) == (True, True), expected
    assert ("<details>" in page, "+&lt;b&gt;" in page, "<i>Work" in page) == (True, True, False)


def test_an_earlier_run_is_named_by_its_id_from_any_folder(repo):
    first = repo.run(*ONE, "--name", "other", command="echo first | tee note").summary["run"]
    repo.run(*ONE, "--name", "other", command="echo second")
    for words, expected in (("status", first), ("logs", "first"), ("report", "A note"), ("diff", "+first")):
        assert expected in repo.cli(words, "--run", first[-6:], cwd=repo.root).stdout


def test_bad_input_gets_a_cause_and_a_cure(repo):
    repo.run(*ONE, command="echo 2 > count")
    for words, expected in {
        "restore 7": "it has 1, 0",
        "restore best": "has no measure",
        "restore undo": "nothing was restored",
        "restore 0 -- ../x": "outside the job's folder",
        "diff 0 1 1": "Put paths after --",
        "diff --run nope": "there is no run 'nope'",
    }.items():
        refused = repo.cli(*words.split())
        assert (refused.code, expected in refused.stderr) == (125, True), refused
    misspelt = repo.cli("restore", "0", "--", "cuont")
    assert (misspelt.code, "cuont: the checkpoint has no such file" in misspelt.stderr) == (1, True)
    assert repo.read("count") == "2\n"


def test_a_revert_leaves_ignored_files_as_they_are(repo):
    repo.run(*MEASURED, "--on-regress", "revert", command=better_then("echo more >> dev.sqlite"))
    assert (repo.read("count"), repo.read("dev.sqlite")) == ("5\n", "rows\nmore\n")


def test_no_checkpoint_saves_none(repo):
    assert repo.run(*ONE, "--no-checkpoint", command="touch new").summary["checkpoint_store"] is None
    assert ("has no checkpoints" in repo.cli("diff").stderr, list(repo.state.rglob("*.pack"))) == (True, [])


@pytest.mark.tools
def test_old_runs_are_pruned_unless_they_hold_the_only_copy(repo):
    repo.run(*ONE, command="echo 2 > count")
    repo.run(*ONE, command="rm .env")
    repo.run(*ONE, command="echo 3 > count")
    repo.write("count", "morning\n")
    repo.cli("restore", "0")
    repo.run(*ONE, "--protect", "sub", command="echo changed > sub/kept")
    plain, lost, restored, tampered = age(repo)
    run = repo.run(*ONE, "--fresh", command="true")
    assert [each.exists() for each in (plain, lost, restored, tampered)] == [False, True, True, True]
    assert plain.name.split(".")[1] not in stored(repo, run, "for-each-ref")
    repo.cli("restore", "undo", "--run", restored.name.split(".")[1])
    repo.cli("restore", "lost", "--run", lost.name.split(".")[1])
    assert (repo.read("count"), SECRET in repo.read(".env")) == ("morning\n", True)


@pytest.mark.tools
def test_a_long_run_keeps_its_baseline_its_best_and_its_last_cycles(repo):
    last = 2 * CYCLES_KEPT + 10  # and so has tidied its packs
    script = "echo $((LOOPGUARD_CYCLE == 1 ? 5 : 4)) > count; echo $LOOPGUARD_CYCLE > cycle"
    run = repo.run("--progress", "cat count", "--stagnation", "off", "--turns", str(last), command=script)
    assert sorted(map(int, names(repo, run))) == [0, 1, *range(last - CYCLES_KEPT + 1, last + 1)]
    assert (repo.cli("restore", "best").code, repo.read("cycle")) == (0, "1\n")


def test_an_index_lock_is_told_to_the_user_and_the_next_cycle_and_stops_no_checkpoint(repo):
    killed_in_git = "echo 2 > count; GIT_EDITOR='kill -9 $PPID; :' git commit -a"
    script = f'if [ $LOOPGUARD_CYCLE = 1 ]; then {killed_in_git}; else cp "$LOOPGUARD_CONTEXT" ../told; fi'
    run = repo.run("--turns", "2", command=script)
    assert (".git/index.lock" in run.stderr, ".git/index.lock" in repo.read("../told")) == (True, True)
    assert (repo.folder / ".git/index.lock").exists()
    assert "+2" in repo.cli("diff", "0", "1").stdout


def test_the_checkpoints_outlive_the_repository(repo):
    before = snapshot(repo.folder)
    run = repo.run("--done", "test -e ok", command="rm -rf .git .env sub; touch ok")
    assert (run.verdict, repo.cli("restore", "0").code, snapshot(repo.folder)) == ((0, "done"), 0, before)


def test_a_slow_look_at_the_folder_ends_with_the_runs_time(job):
    slow_disk = "import os, time\nlist_ = os.scandir\nos.scandir = lambda path='.': slowly(path)\n"
    slow_disk += "def slowly(path):\n    if '/slow/' in str(path):\n        time.sleep(0.5)\n    return list_(path)\n"
    site = job.write("../site/sitecustomize.py", slow_disk).parent
    for number in range(400):
        job.write(f"slow/{number}/a", "1\n")
    run = job.run("--total-time", "1s", command="true", env={"PYTHONPATH": str(site)})
    assert run.summary["reason"] == "total_time" and "no checkpoint was saved: the run's time was up" in run.stderr
