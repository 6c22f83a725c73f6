import os
import pty
import shlex
import subprocess
import sys

import pytest

from loopguard.cli.setup import init
from loopguard.errors import UsageError
from loopguard.settings import load
from tests.support.cli import result

TESTS = {"tests/test_a.py": "def test_a(): pass"}


def loaded(folder):
    return load(folder, None, {}, ())


def commands(output):
    return [line.strip() for line in output.splitlines() if line.startswith("  loopguard run")]


def test_the_starter_works_as_it_stands(make_project, capsys, tmp_path):
    folder = make_project(TESTS, ["python3", "pytest", "claude", "codex"])
    init(None, force=False)
    found = loaded(folder)
    assert (found.settings.done, found.settings.protect, found.warnings) == ("python3 -m pytest", ("tests",), ())
    assert found.settings.prompt is None
    assert not found.is_set("cost")
    assert not found.is_set("memory")
    assert (found.settings.command, found.settings.review) == ("claude -p --allowedTools Bash,Edit,Write", None)
    output = capsys.readouterr().out
    assert commands(output) == ["loopguard run --task 'YOUR TASK' --no-worktree", "loopguard run"]
    assert 'command = "codex exec --sandbox workspace-write --skip-git-repo-check"' in output
    assert not (tmp_path / "ran").exists()


def test_a_prompt_file_and_git_are_used(make_project, capsys):
    folder = make_project(TESTS | {"PROMPT.md": "Build it.", ".git/HEAD": ""}, ["codex"])
    init(None, force=False)
    assert loaded(folder).settings.prompt == "PROMPT.md"
    assert loaded(folder).settings.command == "codex exec --sandbox workspace-write"
    assert commands(capsys.readouterr().out)[:2] == ["loopguard run --until both", "loopguard run --task 'YOUR TASK'"]


def test_an_empty_folder_gets_caps_and_is_told_what_is_missing(make_project, capsys):
    folder = make_project({}, [])
    init(None, force=False)
    assert set(loaded(folder).sources) == {"turns", "timeout", "stagnation"}
    output = capsys.readouterr().out
    assert "no tests found" in output
    assert "Install one of" in output


@pytest.mark.parametrize("name", ["tetos.toml", "loopguard.toml"])
def test_nothing_is_overwritten_or_hidden_unasked(make_project, name):
    folder = make_project({name: "turns = 99"}, [])
    with pytest.raises(UsageError, match="--force"):
        init(None, force=False)
    assert loaded(folder).settings.turns == 99
    init(None, force=True)
    assert (loaded(folder).settings.turns, os.listdir(folder)) == (10, [name])


@pytest.mark.parametrize(("reply", "turns"), [(b"y\n", 10), (b"\n", 99), (b"\x04", 99)])
def test_a_terminal_is_asked(make_project, reply, turns):
    folder = make_project({"tetos.toml": "turns = 99"}, [])
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as terminal, open(theirs, "rb") as child_end:
        terminal.write(reply)
        code = "from loopguard.cli.setup import init; init(None, False)"
        subprocess.run([sys.executable, "-c", code], stdin=child_end, stdout=child_end, stderr=child_end)
        assert b"Replace it?" in terminal.read(4096)
    assert loaded(folder).settings.turns == turns


def test_notes_in_the_folder_are_imported_with_the_tests_found(make_project, capsys):
    text = 'turnos: 4\ntempo: 8h no total\ncusto: R$ 25\nhumano: diga "oi" \\ ok\n\x1b[2Jolá'
    folder = make_project(TESTS | {"tetos.md": text}, ["python3"])
    init(None, force=False)
    result = loaded(folder)
    assert (result.settings.turns, result.settings.total_time, result.settings.protect) == (4, 28800, ("tests",))
    assert result.settings.human == ('diga "oi" \\ ok',)
    assert not result.is_set("cost")
    output = capsys.readouterr().out
    assert "line 3: custo: R$ 25" in output
    assert "cost was NOT imported" in output
    assert "line 5: \\x1b[2Jolá" in output


def test_an_imported_check_is_not_mixed_with_a_guessed_one(make_project):
    folder = make_project(TESTS | {"loop.env": "TESTE_RAPIDO='cat n\ncat m' MEM=1G"}, [])
    init("loop.env", force=False)
    found = loaded(folder).settings
    assert (found.progress, found.done, found.memory) == ("cat n\ncat m", None, 1 << 30)


@pytest.mark.parametrize(
    ("name", "message"), [("a.md", "line 1: tempo: 30"), ("gone.md", "cannot read"), ("a.toml", "--config")]
)
def test_a_failed_import_writes_nothing(make_project, name, message):
    folder = make_project({"a.md": "tempo: 30", "a.toml": ""}, [])
    with pytest.raises(UsageError, match=message):
        init(name, force=False)
    assert not (folder / "tetos.toml").exists()


def test_what_was_understood_is_shown_in_any_locale(job):
    job.write("tetos.md", "tempo: 1 hora e 30 minutos\nmemória: muita")
    ran = job.cli("init", env={"PYTHONIOENCODING": "ascii"})
    assert ran.code == 0
    assert "imported   timeout 1h30m" in ran.stdout
    assert "line 2: mem\\xf3ria: muita" in ran.stdout


def test_a_plan_is_found_and_its_tests_are_kept_passing(make_project, capsys):
    plans = {"TODO.md": "- [ ] Some day", "PLAN.md": "- [x] Old", "specs/001-a/tasks.md": "- [ ] T001 Item\n" * 20}
    folder = make_project(TESTS | plans, ["python3", "pytest", "claude"])
    init(None, force=False)
    settings, output = loaded(folder).settings, capsys.readouterr().out
    assert (settings.plan, settings.turns) == ("specs/001-a/tasks.md", 30)
    assert (settings.keep_passing, settings.protect) == (("tests",), ())
    assert (commands(output)[0], settings.review) == ("loopguard run", "auto")
    assert "TODO.md has open items too" in output


def test_a_suite_whose_tests_cannot_be_found_is_not_left_unprotected_in_silence(make_project, capsys):
    make_project({"package.json": '{"scripts": {"test": "node check.js"}}'}, ["node", "npm"])
    init(None, force=False)
    assert "No test file was found" in capsys.readouterr().out


def test_with_green_tests_and_no_plan_a_printed_command_starts_a_cycle_that_may_add_a_test(job):
    job.write("tests/test_a.py", "def test_a(): pass\n")
    [line] = [line for line in job.cli("init").stdout.splitlines() if "YOUR TASK" in line and " -- " in line]
    agent = f"echo 'def test_b(): pass' >> tests/test_a.py; {result('done')}"
    run = job.run(
        *shlex.split(line.partition(" -- ")[0])[2:], command=agent, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    )
    assert (*run.verdict, run.summary["cycles"]) == (0, "done", 1)
