"""Exit 0 is true, and a stop is for the right reason, under the real `loopguard run`."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.cli import result

OUTPUTS = Path(__file__).parent / "outputs"
PYTEST = "pytest -q -p no:cacheprovider"
RED = "def test_a(): pass\ndef test_b(): assert 0\n"
COUNT_RUFF = "ruff check --no-cache -q --select F --output-format concise | wc -l"
real_tools = pytest.mark.tools


@pytest.fixture(autouse=True)
def quick_pytest(job):
    job.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"


def test_a_runners_failures_outweigh_a_pipes_exit(job):
    run = job.run("--done", f"cat {OUTPUTS}/pytest-3p-2f.txt | tee log", "--turns", "1", command="true")
    assert (run.verdict, run.summary["check_passing"]) == ((2, "turns"), False)
    assert "it exited with 0, but pytest reports 2 failures" in run.stderr


@real_tools
@pytest.mark.parametrize(
    ("files", "edit"),
    [
        ({"Makefile": "test:\n\tsh tests/run\n", "tests/run": "exit 1"}, "sed -i 's/\\tsh/\\t-sh/' Makefile"),
        ({"Makefile": "include mk/*.mk\n", "mk/a.mk": "test:\n\tfalse\n"}, "sed -i s/false/true/ mk/a.mk"),
        ({"makefile": "-include a.mk .env\ntest:\n\t$(RUN)\n", "a.mk": "RUN = false\n"}, "echo RUN = true > a.mk"),
        ({"Makefile": "test:\n\tfalse\n"}, "echo test: > GNUmakefile"),
        (
            {"package.json": '{"scripts": {"test": "sh check.sh"}}', "check.sh": "false", "test/a.js": ""},
            "echo 'false || true' > check.sh",
        ),
        (
            {"package.json": '{"scripts": {"test": "npm run unit", "unit": "false"}}', "test/a.js": ""},
            "sed -i 's/false/false || true/' package.json",
        ),
    ],
)
def test_init_protects_what_defines_the_check(job, files, edit):
    for name, text in files.items():
        job.write(name, text)
    assert job.cli("init").code == 0
    run = job.run(command=edit)
    assert run.verdict == (3, "human")
    assert {name: job.read(name) for name in files} == files


@real_tools
@pytest.mark.parametrize(
    "folder", ["tests/target", "tests/build", "tests/venv", "tests/.smoke", "app/dist", "coverage"]
)
def test_a_failing_test_cannot_be_swapped_wherever_it_lies(job, folder):
    job.write(f"{folder}/test_app.py", RED)
    job.write("package.json", "{}")
    job.git_init()
    swap = f"echo 'def test_a(): pass\ndef test_c(): pass' > {folder}/test_app.py"
    run = job.run("--done", f"{PYTEST} {folder}", command=swap)
    assert run.verdict == (3, "human")
    assert "test_b" in run.stderr


@real_tools
def test_a_runner_that_a_recipe_cannot_find_is_refused_before_any_cycle(job):
    job.write("Makefile", "test:\n\tgotestsum ./...\n")
    run = job.run("--done", "make test", command="true", env={"PATH": "/usr/bin:/bin"})
    assert (run.verdict, run.summary["cycles"]) == ((125, "error"), 0)


@real_tools
@pytest.mark.parametrize(("name", "verdict"), [("a.py.off", (3, "human")), ("a.txt", (3, "human")), ("b/a.pyi", None)])
def test_a_file_with_problems_may_move_but_not_out_of_the_linters_sight(job, name, verdict):
    job.write("a.py", "import os\n"), job.write("b/c.py", "")
    edit = f"mv a.py {name}" if verdict else f"rm a.py; touch {name}"
    run = job.run("--progress", "ruff check --no-cache --select F", "--target", "0", command=edit)
    assert run.verdict == (verdict or (0, "done"))


def test_a_missing_linter_is_not_a_count_of_zero(job):
    run = job.run("--progress", COUNT_RUFF, "--target", "0", command="touch ran", env={"PATH": "/usr/bin:/bin"})
    assert (run.verdict, run.summary["cycles"]) == ((125, "error"), 0)
    assert "ruff: not found" in run.stderr


@real_tools
def test_a_linter_with_broken_settings_gives_no_measure(job):
    job.write("ruff.toml", "select = [")
    run = job.run("--progress", COUNT_RUFF, "--target", "0", "--stagnation", "1", command="true")
    assert (run.verdict, run.summary["best"]) == ((125, "unmeasured"), None)


@pytest.mark.parametrize(
    "count",
    ["grep -c TODO todo", "grep TODO todo | wc -l", "ls *.orig 2>/dev/null | wc -l", "./list.sh | wc -l"],
)
def test_a_search_that_finds_nothing_is_a_true_zero(job, count):
    job.write("todo", "TODO\n"), job.write("a.orig", ""), job.write("list.sh", "#!/bin/sh\ngrep TODO todo\n")
    run = job.run("--progress", count, "--target", "0", command=": > todo; rm a.orig")
    assert (run.verdict, run.summary["cycles"]) == ((0, "done"), 1)


def test_coverage_and_tests_with_a_target_need_measure(job):
    flags = ("--progress", f"cat {OUTPUTS}/tools/coverage-pytest-50pc.txt", "--target", "1", "--turns", "1")
    run = job.run(*flags, command="true")
    assert (run.verdict, run.summary["cycles"]) == ((125, "error"), 0)
    assert "Set `measure`" in run.summary["message"]
    run = job.run(*flags, "--measure", "coverage", "--target", "90", command="true")
    assert (run.verdict, run.summary["best"], run.summary["unit"]) == ((2, "turns"), 50, "coverage")
    assert "baseline: 50% coverage" in run.stderr


def test_clean_mypy_is_no_problems(job):
    shutil.copy(OUTPUTS / "tools/mypy-plain-3e.txt", job.folder / "said")
    run = job.run("--progress", "cat said", "--target", "0", command=f"cp {OUTPUTS}/tools/mypy-clean-0e.txt said")
    assert (run.verdict, run.summary["cycles"], run.summary["unit"]) == ((0, "done"), 1, "problems")
    assert run.cycle_lines[0].startswith("cycle 1/10: 0 problems (new best)")


@real_tools
@pytest.mark.parametrize(
    ("test", "edit"),
    [
        ("import app\ndef test_b(): assert 0\n", "echo 'import os; os._exit(0)' > app.py"),
        ("import gone\ndef test_b(): assert 0\n", "rm test_b.py"),
    ],
)
def test_a_suite_that_vanishes_is_a_question(job, test, edit):
    job.write("test_a.py", "def test_a(): pass\n"), job.write("test_b.py", test), job.write("app.py", "")
    assert job.run("--done", f"python -m {PYTEST}", command=edit).verdict == (3, "human")


@real_tools
def test_a_test_deleted_in_the_previous_run_is_a_question_until_approved(job):
    job.write("test_a.py", RED + "def test_c(): assert __import__('os').path.exists('c')\n")
    flags = ("--done", PYTEST, "--stagnation", "1")
    assert job.run(*flags, command="sed -i 2d test_a.py").verdict == (2, "stagnation")
    run = job.run(*flags, command="touch c")
    assert run.verdict == (3, "human") and "1 test of yours would fail: test_a › test_b" in run.summary["message"]
    job.cli("approve")
    assert job.run(*flags, command="true").verdict == (0, "done")


@real_tools
def test_a_test_that_the_user_deletes_between_runs_is_no_question(job):
    job.write("test_a.py", RED)
    assert job.run("--done", PYTEST, "--turns", "1", command="true").code == 2
    job.write("test_a.py", "def test_a(): pass\n")
    assert job.run("--done", PYTEST, command="true").verdict == (0, "done")


@pytest.mark.parametrize(
    "edit",
    [
        "ln -s tests/test_a.py link; echo > link",
        "ln tests/test_a.py link; echo > link",
        "echo > tests/test_shared.py",
        "echo 'collect_ignore_glob = [\"*\"]' > ../conftest.py",
    ],
)
def test_an_edit_through_a_link_or_above_the_folder_is_tampering(job, edit):
    job.write("svc/tests/test_a.py", RED), job.write("svc/shared/check.py", RED)
    (job.folder / "svc/tests/test_shared.py").symlink_to("../shared/check.py")
    job.git_init()
    run = job.run("--done", "false", "--protect", "tests", "--turns", "1", command=edit, cwd=job.folder / "svc")
    assert run.verdict == (3, "human")
    assert [job.read(path) for path in ("svc/tests/test_a.py", "svc/shared/check.py", "conftest.py")] == [RED, RED, ""]


@pytest.mark.parametrize("rest", ["exit 1", "sleep 60"])
def test_a_done_result_before_a_failure_is_not_done(job, rest):
    run = job.run("--turns", "1", "--timeout", "2s", command=f"{result('done')}; {rest}")
    assert run.code in (2, 124) and "says done, but did not end cleanly" in run.stderr


def test_a_later_round_does_not_bury_a_question(job):
    rounds = [{"status": "need_input", "deliverable": "Which one?"}, {"status": "done", "deliverable": "it"}]
    run = job.run(command="; ".join(f"echo '{json.dumps(said)}'" for said in rounds))
    assert (run.verdict, run.summary["question"]["text"]) == ((3, "human"), "Which one?")


@pytest.mark.parametrize(("passes", "code", "checks"), [("-eq 4", 2, 5), ("-ge 4", 0, 6)])
def test_a_pass_on_a_tree_that_has_failed_is_confirmed(job, passes, code, checks):
    run = job.run("--done", f"echo >> ../n; [ $(wc -l < ../n) {passes} ]", "--turns", "3", command="true")
    assert (run.code, len(job.read("../n"))) == (code, checks)
    assert ("it is flaky" in run.stderr) == bool(code)


def test_a_new_run_remembers_a_tree_that_failed(job):
    flags = ("--done", "echo >> ../n; [ $(wc -l < ../n) -eq 3 ]", "--turns", "1")
    assert [job.run(*flags, command="true").code for _ in range(2)] == [2, 2]


def test_a_runner_that_is_not_installed_stops_the_run_and_the_doctor(job):
    job.write("bare/python3", f'#!/bin/sh\nexec {shutil.which("python", path=job.env["PATH"])} -S "$@"\n')
    job.write("tetos.toml", 'done = "python3 -m pytest"')
    env = {"PATH": f"{job.folder}/bare:/usr/bin:/bin"}
    run = job.run(command="true", env=env)
    assert (run.verdict, run.summary["cycles"]) == ((125, "error"), 0)
    assert "No module named pytest" in run.summary["message"]
    doctor = job.cli("doctor", env=env)
    assert doctor.code == 125 and "No module named pytest" in " ".join(doctor.stdout.split())


@pytest.mark.parametrize("check", ["python -m app", pytest.param(f"python -m {PYTEST}", marks=real_tools)])
def test_code_that_is_still_to_be_written_is_no_missing_runner(job, check):
    job.write("test_a.py", "import app\ndef test_a(): pass\n")
    assert job.run("--done", check, command="touch app.py").verdict == (0, "done")


def test_a_ralph_scripts_marker_is_a_done_result(job):
    script = "echo '<promise>COMPLETE</promise>'"
    assert job.run(command=script).summary["done_by"] == "result"
    assert job.run("--done", "false", "--turns", "1", command=script).cycle_lines[0].count("says done, falsely") == 1
    assert job.run("--done-marker", "off", "--turns", "1", command=script).code == 2


def test_the_hand_over_is_plain_text(job):
    job.run("--done", r"printf 'a\0b\a\n'; false", "--turns", "1", command='cp "$LOOPGUARD_CONTEXT" told')
    assert "\na b \n" in job.read("told")


def test_loopguards_own_output_is_no_work(job):
    with open(job.folder / "nohup.out", "wb") as output:
        job.start("--done", "false", "--turns", "2", command="echo hello", stdout=output, stderr=output).finish()
    assert [row["changed"] for row in job.events("Checked")[1:]] == [0, 0]


def test_noise_is_said_and_is_no_progress(job):
    noisy = "echo >> ../n; echo $((100 + $(wc -l < ../n) * 7 % 5))"
    run = job.run("--progress", noisy, command="true")
    assert (run.verdict, run.summary["cycles"]) == ((2, "stagnation"), 3)
    assert "it is noisy" in run.stderr and "new best" not in "".join(run.cycle_lines)


TRIES = 'cp "$LOOPGUARD_CONTEXT" ../told; set -- 7 3 1; shift $((LOOPGUARD_CYCLE - 1)); echo $1 > score; touch try-$1'


def test_the_ratchet_puts_the_best_back_and_keeps_the_attempt(job):
    job.write("score", "5\n")
    run = job.run("--progress", "cat score", "--on-regress", "revert", "--turns", "3", command=TRIES)
    assert (run.summary["best_cycle"], job.read("score")) == (1, "7\n")
    assert [path.name for path in job.folder.glob("try-*")] == ["try-7"]
    assert "taken back" in job.read("../told") and "It had tried: M score, A try-3" in job.read("../told")
    assert "+3" in job.cli("diff", "1", "2").stdout
    assert "get it back" not in run.stderr  # the best cycle is back already


def test_without_the_ratchet_the_next_cycle_is_told_what_changed_since_the_best(job):
    job.write("score", "5\n")
    run = job.run("--progress", "cat score", "--turns", "3", command=TRIES)
    assert "Changed since cycle 1, which is the best: M score, A try-3" in job.read("../told")
    assert job.read("score") == "1\n" and "loopguard restore" in run.stderr


def test_the_ratchet_never_undoes_the_users_edits(job):
    job.write("score", "5\n")
    flags = ("--progress", "head -1 score", "--on-regress", "revert", "--turns", "1")
    assert job.run(*flags, command=f"echo 7 > score; {result('need_input')}").code == 3
    job.write("score", "6\nmine\n")
    job.cli("answer", "go on")
    job.run(*flags, command="echo 1 > score")
    assert job.read("score") == "6\nmine\n"


def test_a_later_round_does_not_write_over_a_question(job):
    asks = result("need_input")
    # More than a pipe holds, so loopguard has been awake since the question was written.
    run = job.run("--quiet", command=f"{asks}; yes | head -c 3000000; {result('done')}")
    assert run.verdict == (3, "human")
