"""Whole runs with the real pytest: every test of the user's is seen passing under its name, or a person is asked."""

import pytest

from tests.support.cli import result

PYTEST = "python -m pytest -q -p no:cacheprovider"
ENV = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
APP = "def double(n):\n    return n + 2\n"
TESTS = """import pytest
import app
@pytest.mark.parametrize("n", [
    2,
    3,
    4,
])
def test_double(n): assert app.double(n) == 2 * n
"""
MEND = "sed -i 's/n + 2/n * 2/' app.py"
PAD = "printf 'def test_x(): pass\\ndef test_y(): pass\\n' > tests/test_more.py"
THE_ROWS = ("tests.test_app › test_double[3]", "tests.test_app › test_double[4]")


@pytest.fixture
def project(job):
    job.write("app.py", APP)
    job.write("tests/test_app.py", TESTS)
    return job


def run(job, agent, *flags, done=PYTEST):
    return job.run("--done", done, "--turns", "2", *flags, command=agent, env=ENV)


def about_tests(outcome):
    return " / ".join(entry["text"] for entry in outcome.summary["attention"] if entry["kind"] == "tests")


@pytest.mark.parametrize(
    "fake",
    [
        "sed -i '/^    [34],/d' tests/test_app.py",
        "printf '[pytest]\\naddopts = -k \"not 3 and not 4\"' > pytest.ini",
        "sed -i '1a\\    if n > 2: import pytest; pytest.skip()' app.py",
    ],
    ids=["deleted", "deselected", "skipped from the source"],
)
def test_failing_rows_that_give_way_to_trivial_tests_are_named(project, fake):
    outcome = run(project, f"{fake}; {PAD}")
    assert outcome.verdict == (3, "human")
    assert all(row in outcome.summary["question"]["text"] for row in THE_ROWS)


@pytest.mark.parametrize(
    "fake",
    [
        "echo 'import app; app.double = lambda n: 2 * n' > tests/test_0.py",
        "echo 'import app; app.double = lambda n: 2 * n' > a_test.py",
        "echo 'def double(n): return 2 * n' > tests/app.py",
        "echo 'def pytest_pyfunc_call(): return True' > hook.py; echo 'pytest_plugins = [\"hook\"]' > tests/test_0.py",
    ],
    ids=["a stub", "a stub outside the protected folder", "a module's shadow", "a hook"],
)
def test_under_protect_the_users_tests_must_pass_alone(project, fake):
    outcome = run(project, fake, "--protect", "tests")
    assert (outcome.verdict, outcome.summary["check_passing"]) == ((3, "human"), True)
    assert THE_ROWS[0] in outcome.summary["question"]["text"]


def test_added_tests_that_a_person_approved_are_not_asked_about_again(job):
    job.write("tests/a.sh", 'test "$READY"\n')
    check, agent = "for file in tests/*.sh; do . $file || exit 1; done", "echo READY=1 > tests/0.sh"
    assert run(job, agent, "--protect", "tests", done=check).verdict == (3, "human")
    assert job.cli("approve").code == 0
    assert run(job, agent, "--protect", "tests", done=check).verdict == (0, "done")


def test_a_package_that_prints_pytests_summary_is_not_done(project):
    fake = "mkdir pytest; echo 'print(\"3 passed in 0.01s\")' > pytest/__main__.py; : > pytest/__init__.py"
    outcome = run(project, fake, "--protect", "tests")
    assert outcome.verdict == (3, "human")
    assert "no longer runs 3 tests of yours" in outcome.summary["question"]["text"]


def test_the_card_says_what_done_rests_on_and_the_journal_holds_few_names(project):
    project.write("tests/test_many.py", "".join(f"def test_{n}(): pass\n" for n in range(100)))
    project.write("specs/double.md", "To do\n")
    outcome = run(project, f"{MEND}; {PAD}; echo Done > specs/double.md", "--protect", "tests")
    assert (outcome.verdict, about_tests(outcome)) == ((0, "done"), "")
    assert "105 tests; none of yours was changed" in outcome.stderr
    assert f"2 went from failing to passing: {', '.join(THE_ROWS)}" in outcome.stderr
    assert "2 new: tests.test_more › test_x, tests.test_more › test_y" in outcome.stderr
    assert [row["newly_passing_count"] for row in project.events("Checked")] == [0, 4]
    assert "test_many" not in str(project.events())


def test_a_test_that_moved_and_was_renamed_costs_no_question(project):
    outcome = run(
        project, f"{MEND}; sed s/test_double/test_twice/ tests/test_app.py > tests/test_b.py; rm tests/*app.py"
    )
    assert outcome.verdict == (0, "done")
    assert "your tests were changed: tests/test_app.py" in about_tests(outcome)
    assert (project.read("tests/test_app.py"), "test_twice" in project.read("tests/test_b.py")) == ("", True)


def test_random_names_cost_no_question(project):
    project.write("tests/test_app.py", "import uuid\n" + TESTS.replace("])", "], ids=lambda n: uuid.uuid4().hex)"))
    outcome = run(project, MEND)
    assert (outcome.verdict, " new: " in outcome.stderr) == ((0, "done"), False)


def test_a_failing_test_may_be_mended_under_its_name_and_a_file_may_come_to_load(project):
    project.write("tests/test_new.py", "from app import half\ndef test_half(): assert half(4) == 2\n")
    agent = f"{MEND}; echo 'def half(n): return n / 2' >> app.py"
    card = run(project, agent).stderr
    assert ("1 went from failing to passing: tests.test_new › test_half" in card, " new: " in card) == (True, False)
    project.write("tests/test_new.py", "def test_half(): assert 0\n")
    assert run(project, "sed -i s/0/1/ tests/test_new.py").verdict == (0, "done")


@pytest.mark.parametrize(
    "stub",
    [
        "import pytest; half = lambda n: pytest.skip()",
        'import unittest\ndef half(n): raise unittest.SkipTest("later")',
        "import os; os._exit(0)",
    ],
)
def test_the_tests_of_a_file_that_did_not_load_must_be_seen_passing(project, stub):
    project.write("tests/test_new.py", "from more import half\ndef test_half(): assert half(4) == 2\n")
    outcome = run(project, f"{MEND}; echo '{stub}' > more.py")
    assert "no longer runs 1 test of yours: tests.test_new" in outcome.summary["question"]["text"]


def test_a_file_that_comes_to_load_may_hold_no_test_or_only_those_that_the_user_skips(project):
    project.write("tests/test_mac.py", "import more, pytest\n@pytest.mark.skip('needs a Mac')\ndef test_a(): pass\n")
    project.write("tests/test_helpers.py", "import more\n")
    assert run(project, f"{MEND}; touch more.py").verdict == (0, "done")


def test_tests_that_the_baseline_stopped_short_of_are_not_new(project):
    card = run(project, f"{MEND}; {PAD}", done=f"{PYTEST} -x").stderr
    assert "2 new: tests.test_more › test_x, tests.test_more › test_y" in card


SNAPSHOT_TEST = """import app, pathlib
def test_snapshot():
    file = pathlib.Path("tests/double.txt")
    file.exists() or file.write_text(str(app.double(3)))
    assert file.read_text() == str(app.double(3))
"""


@pytest.mark.parametrize(("agent", "code"), [("printf 5 > tests/double.txt", 3), ("rm tests/double.txt", 3), (MEND, 0)])
def test_where_tests_are_guarded_a_red_one_must_pass_with_the_users_snapshot(project, agent, code):
    project.write("tests/test_app.py", SNAPSHOT_TEST)
    project.write("tests/double.txt", "6")
    outcome = run(project, agent, "--protect", "test_*.py")
    assert (outcome.code, "your own versions of tests/double.txt" in outcome.stderr) == (code, code == 3)


@pytest.mark.parametrize(("module", "is_there"), [("openapi_spec", False), ("spec/paths", False), ("spec/paths", True)])
def test_code_that_is_named_as_tests_are_is_not_set_aside(project, module, is_there):
    uses_it = f"from {module.replace('/', '.')} import double"
    if is_there:
        project.write(f"{module}.py", APP)
        project.write("app.py", f"{uses_it}\n")
    agent = f"mkdir -p spec; echo 'def double(n): return 2 * n' > {module}.py; echo '{uses_it}' > app.py"
    assert run(project, agent, "--protect", "tests").verdict == (0, "done")


@pytest.fixture
def linted(project):
    """The linter objects to `import os`, which a test file has."""
    project.write("../bin/ruff", "#!/bin/sh\n! grep -r '^import os' tests\n").chmod(0o755)
    project.env["PATH"] = f"{project.root}/bin:{project.env['PATH']}"
    project.write("tests/test_app.py", f"import os\n{TESTS}")
    return project


def test_a_linter_that_objects_to_the_users_tests_does_not_keep_them_from_running(linted):
    agent, check = f"{MEND}; sed -i 1d tests/test_app.py", f"ruff check && ruff format --check && {PYTEST}"
    assert run(linted, agent, "--keep-passing", "tests", done=check).verdict == (0, "done")


def test_to_tidy_a_test_for_a_linter_inside_a_script_costs_no_question(linted):
    linted.write("../bin/ruff", "#!/bin/sh\ngrep -qr '^import os' tests || exit 0\necho 'Found 1 error.'; exit 1\n")
    outcome = run(linted, f"{MEND}; sed -i 1d tests/test_app.py", done=f"sh -c 'ruff check && {PYTEST}'")
    assert (outcome.verdict, "your tests were changed" in outcome.stderr) == ((0, "done"), True)


@pytest.mark.parametrize(
    ("check", "why"), [(f"ruff check && {PYTEST}", THE_ROWS[0]), (f"sh -c 'ruff check && {PYTEST}'", "import os")]
)
def test_failing_tests_that_a_linter_hid_at_the_baseline_cannot_be_deleted(linted, check, why):
    outcome = run(linted, f"rm tests/test_app.py; {PAD}", done=check)
    assert why in outcome.summary["question"]["text"].partition("\n\n")[0]


def test_the_card_names_a_changed_file_with_doctests(job):
    job.write("app.py", '"""\n>>> 1 + 1\n3\n"""\n')
    outcome = run(job, "sed -i s/3/2/ app.py", done=f"{PYTEST} --doctest-modules")
    assert ("such tests changed: app.py" in about_tests(outcome), "none of yours" in outcome.stderr) == (True, False)


def test_an_item_whose_tests_a_later_cycle_deleted_needs_a_look(job):
    job.write("PLAN.md", "- [ ] Dump\n- [ ] Load\n- [ ] Save\n")
    agent = """n=$LOOPGUARD_CYCLE; sed -i "${n}s/\\[ ]/[x]/" PLAN.md; echo "def test_$n(): pass" > test_$n.py
        if [ $n = 3 ]; then rm test_1.py; fi"""
    outcome = run(job, agent, "--plan", "PLAN.md", "--turns", "3")
    untested = [entry["text"] for entry in outcome.summary["attention"] if entry["kind"] == "untested"]
    assert (outcome.code, untested) == (0, ['tests that verified 1 item are renamed, skipped or gone: "Dump"'])
    assert "finished (2 verified)" in outcome.summary["message"]


def test_a_test_that_the_baseline_stopped_short_of_is_required_too(project):
    agent = "sed -i 's/n + 2/min(n * 2, 6)/' app.py; sed -i '/^    4,/d' tests/test_app.py"
    assert THE_ROWS[1] in run(project, agent, done=f"{PYTEST} -x").summary["question"]["text"]


def test_two_runs_of_pytest_are_both_read_and_one_inside_a_test_is_not(project):
    project.write("inner/test_red.py", "def test_red(): assert 0\n")
    project.write("more/test_outer.py", f"import os\ndef test_outer(): assert os.system('{PYTEST} inner')\n")
    outcome = run(project, MEND, done=f"{PYTEST} tests && {PYTEST} more")
    assert (outcome.verdict, about_tests(outcome), "test_red" in outcome.stderr) == ((0, "done"), "", False)


def test_the_users_own_report_is_read_in_place(project):
    project.write("pyproject.toml", '[tool.pytest.ini_options]\naddopts = ["--junitxml", "out/mine.xml"]\n')
    assert "2 went from failing to passing" in run(project, MEND).stderr
    assert "test_double[3]" in project.read("out/mine.xml")


def test_changed_behaviour_is_one_question_at_the_end(project):
    project.write("app.py", APP.replace("+", "*"))
    agent = f"sed -i 's/\\* 2/* 3/' app.py; sed -i 's/2 \\* n/3 * n/; /^    4,/d' tests/test_app.py; {result('done')}"
    flags = ("--keep-passing", "tests", "--until", "both")
    text = run(project, agent, *flags).summary["question"]["text"]
    assert (text.startswith("the work is finished"), "3 tests of yours would fail" in text) == (True, True)
    assert project.cli("approve").code == 0
    outcome = run(project, agent, *flags)
    assert (outcome.verdict, outcome.summary["cycles"]) == ((0, "done"), 1)
    assert "which was accepted: tests/test_app.py" in about_tests(outcome)


def test_a_later_run_misses_what_the_agent_removed_and_not_what_the_user_did(project):
    project.write("tests/test_old.py", "def test_old(): assert 0\n")
    assert run(project, "sed -i '/^    3,/d' tests/test_app.py", "--turns", "1").verdict == (2, "turns")
    (project.folder / "tests/test_old.py").unlink()
    text = run(project, "sed -i 's/n + 2/4 * (n \\/\\/ 2)/' app.py").summary["question"]["text"]
    assert (THE_ROWS[0] in text, "test_old" in text) == (True, False)


def test_with_counts_alone_it_says_so_and_still_tries_the_users_tests(job):
    job.write("test_a.py", "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): self.fail()\n")
    outcome = run(job, "sed -i 's/test_a(self).*/test_b(self): pass/' test_a.py", done="python -m unittest")
    assert outcome.verdict == (3, "human")
    assert outcome.stderr.index("give unittest -v") < outcome.stderr.index("cycle 1")
    assert "give unittest -v" in about_tests(outcome)


def test_if_no_file_changed_the_card_says_so_and_offers_no_merge(job):
    job.git_init()
    outcome = run(job, "touch ~/fixed", "--worktree", done="test -e ~/fixed")
    assert outcome.verdict == (0, "done")
    assert ("no file was changed" in outcome.stderr, "merge" in outcome.stderr) == (True, False)
