"""Starting with few words: `command`, `--task`, a caps file further up, and the folder's only job."""

import re
import shlex
from pathlib import Path

import pytest

from loopguard.settings import load
from loopguard.supervisor.choices import for_new_work, job_name
from tests.support.cli import result

DONE = result("done")


def caps(job, agent, more=""):
    job.write("agent.sh", f"#!/bin/sh\n{agent}\n")
    job.write("tetos.toml", f'command = "./agent.sh"\n{more}')


def test_the_caps_file_gives_the_command_and_the_check_is_its_prompt(job):
    caps(job, "cat > prompt", 'done = "test -f prompt"')
    assert job.cli("run", "--json").verdict == (0, "done")
    assert "test -f prompt" in job.read("prompt")


def test_a_command_after_the_dashes_wins_and_gets_no_prompt(job):
    caps(job, "false", 'done = "test -f prompt"')
    assert job.run(command="cat > prompt").verdict == (0, "done")
    assert job.read("prompt") == ""


def test_no_command_anywhere_names_both_cures(job):
    run = job.cli("run")
    assert run.code == 125
    assert "after --" in run.stderr
    assert "loopguard init" in run.stderr


def test_a_task_is_built_on_a_branch_of_its_name_and_may_edit_the_protected_tests(job):
    job.write("tests/test_a.sh", "true\n")
    agent = f"cat > prompt; echo true >> tests/test_a.sh; {DONE}"
    caps(job, agent, 'done = "sh tests/test_a.sh"\nprotect = ["tests"]')
    job.git_init()
    run = job.cli("run", "--json", "--task", "Add CSV export")
    assert (*run.verdict, run.summary["cycles"], run.summary["branch"]) == (0, "done", 1, "loopguard/add-csv-export")
    assert job.git("show", "loopguard/add-csv-export:prompt").strip() == "Add CSV export"
    assert job.cli("status", "--json").summary["name"] == "add-csv-export"
    assert "- **task:** Add CSV export\n" in job.cli("report", "--markdown").stdout
    assert job_name("Añadir exportación").startswith("anadir-exportacion-")
    assert job.git("status", "--porcelain") == ""


def test_a_task_that_changed_nothing_is_not_done_and_the_agent_is_told(job):
    caps(job, f'cp "$LOOPGUARD_CONTEXT" {job.root}/told; {DONE}', 'done = "date +%N > written-by-the-check"')
    job.git_init()
    run = job.cli("run", "--json", "--task", "Add CSV export")
    assert (*run.verdict, run.summary["cycles"]) == (2, "stagnation", 3)
    assert "no file has changed" in (job.root / "told").read_text()


def test_a_task_whose_script_has_stopped_changing_files_is_stagnant(job):
    caps(job, "echo once > work", 'done = "true"')
    job.git_init()
    run = job.cli("run", "--json", "--task", "Add CSV export")
    assert (*run.verdict, run.summary["cycles"]) == (2, "stagnation", 4)


def test_a_task_that_ran_out_of_turns_keeps_the_credit_for_its_change(job):
    caps(job, f"if [ -f work ]; then {DONE}; else touch work; fi", "turns = 1")
    job.git_init()
    assert job.cli("run", "--json", "--task", "Work").verdict == (2, "turns")
    assert job.cli("resume").verdict == (0, "done")


@pytest.mark.parametrize(
    ("flags", "protect", "keep_passing"),
    [
        ({}, ("migrations",), ("tests", "conftest.py")),
        ({"protect": ["tests"]}, ("tests",), ()),
        ({"protect": ["off"]}, (), ("tests",)),
        ({"keep_passing": ["off"]}, ("tests", "conftest.py", "migrations"), ()),
    ],
)
def test_a_task_frees_only_the_tests_and_a_flag_wins(job, git, flags, protect, keep_passing):
    job.write("tests/test_a.py", "")
    job.write("tetos.toml", 'done = "pytest"\nplan = "PLAN.md"\nprotect = ["tests", "conftest.py", "migrations"]')
    chosen = for_new_work(load(job.folder, None, flags | {"worktree": False}, ()), ["claude", "-p"], job.folder, git)
    settings = chosen.settings
    assert (settings.protect, settings.keep_passing) == (protect, keep_passing)
    assert (settings.until, settings.review, settings.plan, settings.worktree) == ("both", "auto", None, False)


def test_a_task_with_nothing_protected_keeps_the_tests_of_every_language_passing(job, git):
    for name in ("tests/unit/a.py", "pkg/a_test.go", "b_test.go", "web/src/a.test.ts", "specs/plan.md", "latest.py"):
        job.write(name, "")
    chosen = for_new_work(load(job.folder, None, {"done": "make"}, ()), ["claude", "-p"], job.folder, git)
    assert chosen.settings.keep_passing == ("tests", "*_test.go", "web/**/*.test.ts")


def test_different_tasks_get_different_names():
    long = "Make the exporter write one file for each of the "
    tasks = ["Add C", "Add C++", "Add C#", f"{long}users", f"{long}groups", "导出", "导入", "--force", "a/../b.lock"]
    names = list(map(job_name, tasks))
    assert len(set(names)) == len(tasks)
    assert all(len(name) <= 45 and name == shlex.quote(name) and name[0].isalnum() for name in names)
    assert job_name(" Add  CSV export.") == "add-csv-export"


def test_a_reviewer_that_is_typed_in_a_subfolder_runs_and_is_protected_there(job):
    job.write("pkg/judge.sh", f"#!/bin/sh\n{result('done')}\n")
    job.write("tetos.toml", 'done = "test -f pkg/made"')
    job.git_init()
    here = job.folder / "pkg"
    forged = job.run("--review", "./judge.sh", command="echo >> judge.sh", cwd=here)
    assert (forged.verdict, "pkg/judge.sh" in forged.summary["question"]["text"]) == ((3, "human"), True)
    honest = job.run("--fresh", "--review", "./judge.sh", command="touch made", cwd=here)
    assert (honest.verdict, "the reviewer accepted" in honest.summary["message"]) == ((0, "done"), True)


def test_the_caps_file_at_the_root_holds_in_a_subfolder(job):
    job.write("tests/test_a.sh", "false\n")
    job.write("pkg/code", "")
    job.write("tetos.toml", 'done = "sh tests/test_a.sh"\nprotect = ["tests"]')
    job.git_init()
    run = job.run(command="touch ran-here; echo true > ../tests/test_a.sh", cwd=job.folder / "pkg")
    assert (*run.verdict, job.read("tests/test_a.sh")) == (3, "human", "false\n")
    assert (job.folder / "pkg/ran-here").exists()
    assert "../tetos.toml" in run.stderr
    for folder in (job.folder, job.folder / "pkg"):
        assert job.cli("status", "--json", cwd=folder).summary["reason"] == "human"


def test_the_agent_cannot_put_a_nearer_caps_file_in_its_way(job):
    job.write("pkg/code", "")
    job.write("tetos.toml", "turns = 1")
    job.git_init()
    run = job.run(command="echo 'turns = 99' > tetos.toml", cwd=job.folder / "pkg")
    assert (*run.verdict, job.read("pkg/tetos.toml")) == (3, "human", "")


def test_flags_mean_what_they_say_where_they_were_typed(job):
    job.write("pkg/TASK.md", "Do it.")
    job.write("pkg/keep", "")
    job.write("tetos.toml", "turns = 2")
    job.git_init()
    flags = ["--prompt", "TASK.md", "--done", "grep -q it prompt", "--protect", "keep", "--worktree"]
    assert job.run(*flags, command="cat > prompt", cwd=job.folder / "pkg").verdict == (0, "done")
    assert job.git("show", "loopguard/default:pkg/prompt") == "Do it."


def test_a_caps_file_outside_the_repository_is_not_read(job):
    job.write("../tetos.toml", "turns = 7")
    job.git_init()
    assert "turns = 10" in job.cli("config").stdout


def test_the_only_job_needs_no_name_and_several_are_listed(job):
    asks = result("need_input", "Red or blue?")
    assert job.run("--name", "paint", command=asks).code == 3
    assert "Answered" in job.cli("answer", "red").stdout
    assert job.run("--name", "walls", command=asks).code == 3
    refused = job.cli("answer", "red")
    assert (refused.code, "--name paint or --name walls" in refused.stderr) == (125, True)


def test_a_task_that_follows_the_unnamed_job_needs_no_name_unless_that_one_waits(job):
    caps(job, f"echo $$ > made-$$; {DONE}", 'done = "true"')
    job.git_init()
    assert job.cli("run").code == 0
    assert "no branch" in job.cli("merge").stderr
    assert job.cli("run", "--task", "One").code == 0
    status = job.cli("status", "--json")
    assert (status.summary["name"], "give --name default" in status.stderr) == ("one", True)
    assert job.cli("status", "--json", "--name", "default").summary["name"] == "default"
    assert job.cli("run", "--task", "Two").code == 0
    assert "--name one or --name two" in job.cli("report").stderr
    assert (job.cli("merge").code, job.cli("merge", "--name", "one").code, job.cli("merge").code) == (1, 0, 0)
    assert job.run("--until", "both", command=result("need_input", "Red or blue?")).code == 3
    assert job.cli("run", "--task", "Three").code == 0
    assert "Answered" in job.cli("answer", "red").stdout


def test_a_task_does_not_hide_the_unnamed_jobs_branch(job):
    caps(job, f"echo $$ > made-$$; {DONE}", 'done = "true"')
    job.git_init()
    assert job.cli("run", "--worktree", "--until", "both").code == 0
    assert "no effect" not in job.cli("run", "--task", "One", "--setup", "true").stderr
    merged = job.cli("merge").stderr
    assert "loopguard/default is merged" in merged and "--name one" in merged


def test_work_that_a_restore_has_changed_is_not_merged_as_done(job):
    caps(job, f"echo $LOOPGUARD_CYCLE > work; [ $LOOPGUARD_CYCLE = 1 ] || {DONE}", 'done = "true"')
    job.git_init()
    assert (job.cli("run", "--task", "Work").code, job.cli("restore", "1").code) == (0, 0)
    assert "not the work that was checked" in job.cli("report").stdout
    assert (job.cli("merge").code, (job.folder / "work").exists()) == (1, False)
    assert (job.cli("restore", "undo").code, job.cli("merge", "--squash").code, job.read("work")) == (0, 0, "2\n")
    assert job.git("log", "-1", "--format=%s").strip() == "Work"


def test_a_finished_task_is_resumed_only_for_a_word_or_a_change_to_its_branch(job):
    obeys = 'if grep -q Also "$LOOPGUARD_CONTEXT"; then touch more; fi'
    caps(job, f"echo >> {job.root}/calls; [ -s file ] || echo theirs > file; {obeys}; {DONE}")
    job.git_init()
    worktree = Path(job.cli("run", "--json", "--task", "Work").summary["worktree"])
    assert "nothing to resume" in job.cli("resume").stderr
    assert (job.cli("tell", "Also this").code, job.cli("resume").code) == (0, 0)
    job.write("file", "mine\n")
    job.git("add", "file")
    job.git("commit", "-qm", "Mine")
    assert "it conflicts" in job.cli("merge").stderr
    job.popen(["git", "-C", worktree, "merge", job.git("branch", "--show-current").strip()]).finish()
    for refused in (job.cli("resume"), job.cli("merge")):
        assert refused.code and "a merge is unfinished" in refused.stderr
    (worktree / "file").write_text("both\n")
    job.git("-C", worktree, "commit", "-qam", "Merge")
    assert (job.cli("resume").code, job.cli("merge").code, job.read("file"), job.read("more")) == (0, 0, "both\n", "")
    assert (job.cli("resume").code, job.read("../calls")) == (125, "\n" * 3)


def test_a_task_that_is_taken_up_again_is_reviewed_whole_and_a_word_needs_a_change(job):
    caps(job, f"[ -e first ] || exec touch first; [ -e {job.root}/brief ] || touch second; {DONE}")
    job.git_init()
    assert job.cli("run", "--task", "Work", "--review", f"cat > {job.root}/brief; {DONE}").code == 0
    assert ("b/second" in job.read("../brief"), job.cli("restore", "1").code) == (True, 0)
    assert (job.cli("resume").code, re.findall("diff --git a/(\\w+)", job.read("../brief"))) == (0, ["first"])
    assert (job.cli("tell", "Also this").code, job.cli("resume").code) == (0, 2)


def test_the_reviewer_of_a_task_gets_what_a_merge_would_bring(job):
    job.write("shared", "")
    job.write("svc/file", "")
    job.write(".gitignore", "*.db\n")
    job.git_init()
    agent = f"echo line $(($(wc -l < ../shared) + 1)) >> ../shared; touch rows.db; {DONE}"
    review = f"cat > {job.root}/brief; if grep -q 'line 3' ../shared; then {DONE}; else {result('continue')}; fi"
    svc = job.folder / "svc"
    first = job.cli(
        "run", "--json", "--task", "Work", "--turns", "2", "--review", review, "--", "sh", "-c", agent, cwd=svc
    )
    since, whole = job.read("../brief").split("## What changed\n")
    assert "\n line 1\n+line 2\n" in since and "+line 1\n+line 2\n" in whole and "diff: svc/rows.db" in whole
    job.write("svc/file", "the user's line\n")
    job.git("commit", "-qam", "Mine")
    job.git("-C", first.summary["worktree"], "merge", job.git("branch", "--show-current").strip())
    assert job.cli("resume", cwd=svc).code == 0
    assert "+line 1\n+line 2\n+line 3\n" in job.read("../brief") and "user's line" not in job.read("../brief")


def test_work_above_the_jobs_folder_is_not_called_no_change(job):
    job.write("svc/file", "")
    job.git_init()
    run = job.run("--worktree", "--done", "test -e ../shared", command="touch ../shared", cwd=job.folder / "svc")
    assert (run.code, "no file was changed" in run.stderr, "loopguard merge" in run.stderr) == (0, False, True)


def test_a_task_whose_work_lies_above_the_jobs_folder_does_not_stagnate(job):
    job.write("svc/file", "")
    job.git_init()
    command = f"echo more >> ../shared; [ $LOOPGUARD_CYCLE = 3 ] || exit 0; {DONE}"
    run = job.run("--task", "Mend it", "--stagnation", "1", command=command, cwd=job.folder / "svc")
    assert (run.verdict, run.summary["cycles"]) == ((0, "done"), 3)


def test_a_task_whose_change_was_taken_back_is_not_done(job):
    caps(job, f"[ $LOOPGUARD_CYCLE = 1 ] && exec touch work; rm -f work; {DONE}")
    job.git_init()
    assert job.cli("run", "--json", "--task", "Work").verdict == (2, "stagnation")


def test_the_command_from_init_is_not_started_with_nothing_to_do(job):
    job.write("../bin/claude", "#!/bin/sh\ntouch ran\n")
    env = {"PATH": f"{job.root}/bin:/usr/bin:/bin"}
    assert job.cli("init", env=env).code == 0
    run = job.cli("run", env=env)
    assert (run.code, "--task" in run.stderr, (job.folder / "ran").exists()) == (125, True, False)


def test_under_cron_a_prompt_that_no_agent_has_ever_seen_is_not_passed_over_in_silence(job):
    job.write("PROMPT.md", "Build the next thing.")
    job.write("green", "")

    def cron(*flags):
        line = ["--quiet", "--prompt", "PROMPT.md", "--done", "test -f green", *flags, "--", "touch", "green"]
        return job.cli("run", *line)

    first = cron()
    assert (first.code, "PROMPT.md" in first.stderr, "--until both" in first.stderr) == (0, True, True)
    assert cron("--until", "check").stderr == ""
    (job.folder / "green").unlink()
    assert [cron().stderr, cron().stderr] == ["", ""]  # it has mended the suite once, so it is that kind of job


def test_the_short_help_fits_a_screen_and_the_long_one_has_every_flag(job):
    short, whole = (job.cli("run", flag, env={"COLUMNS": "80"}).stdout for flag in ("-h", "--help"))
    assert len(short.splitlines()) <= 24
    assert max(map(len, short.splitlines())) <= 80
    assert all(flag in short for flag in ("--task", "--done", "--cost", "--help"))
    assert ("--memory-backend" in short, "--memory-backend" in whole) == (False, True)
