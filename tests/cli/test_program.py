import os
import re
import shlex
import sys

import pytest

from loopguard.cli import run
from loopguard.cli.app import COMMANDS, main
from loopguard.core.events import EXIT_CODES
from tests.support.cli import LOOPGUARD


@pytest.fixture
def help_of(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def help_of(*command):
        assert main([*command, "--help"]) == 0
        return re.sub(r"\x1b\[[0-9;]*m", "", capsys.readouterr().out)

    return help_of


@pytest.mark.parametrize("command", [(), *zip(COMMANDS)], ids=" ".join)
def test_help_fits_80_columns_and_names_no_python_type(help_of, command):
    text = help_of(*command)
    assert max(map(len, text.splitlines())) <= 80
    ours = re.sub(r"(--help( +-h)?|--(install|show)-completion) +<bool>", "", text)  # typer declares these three
    assert not re.search(r"<(bool|str|int|float|list|path)|…", ours, re.IGNORECASE)


def test_run_is_grouped_by_cap_with_its_examples_and_exit_codes_unwrapped(help_of):
    text = help_of("run")
    assert re.findall(r"(?m)^╭─ (Turns|Time|Memory|Stagnation|Cost)", text) == [
        "Turns",
        "Time",
        "Memory",
        "Stagnation",
        "Cost",
    ]
    assert "[OPTIONS] -- [CMD]... " in text
    assert [line for line in run.RUN_EPILOG.splitlines() if line not in text] == []
    assert {*map(int, re.findall(r"\d+", text.partition("Exit codes")[2]))} >= {*EXIT_CODES.values()}


def test_the_examples_flags_are_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"loopguard run (?:--once )?(.*?) -- ", run.RUN_EPILOG.replace("\\\n", ""))
    assert [main(["config", *shlex.split(flags)]) for flags in examples] == [0, 0, 0]


@pytest.mark.parametrize(("typed", "offered"), [("doc", ["doctor"]), ("run --stag", ["--stagnation"])])
def test_completion(job, typed, offered):
    env = {"_LOOPGUARD_COMPLETE": "complete_bash", "COMP_WORDS": f"loopguard {typed}"}
    ran = job.popen([LOOPGUARD], env=env | {"COMP_CWORD": str(len(typed.split()))}).finish()
    assert ran.stdout.split() == offered


def test_installed_completion_works_in_bash_and_is_installed_once(job):
    for _ in range(2):
        assert job.popen(["bash", "-c", "loopguard --install-completion && true"]).finish().code == 0
    assert (job.root / "home/.bashrc").read_text().count("source") == 1
    typing = "COMP_WORDS=(loopguard doc); COMP_CWORD=1; _loopguard_completion loopguard; echo $COMPREPLY"
    assert job.popen(["bash", "-c", f"source ~/.bashrc; {typing}"]).finish().stdout == "doctor\n"
    unsupported = job.popen(["sh", "-c", "loopguard --show-completion && true"]).finish()
    assert unsupported.code == 125 and "bash, zsh or fish" in unsupported.stderr


@pytest.mark.parametrize(
    "args", [["rnu"], ["--nope"], ["run", "--turns"], ["restore"], ["spend", "--days", "0"], ["logs", "--cycle", "x"]]
)
def test_a_wrong_command_line_is_125_and_points_to_the_help(args, capsys):
    assert main(args) == 125
    assert "--help`" in capsys.readouterr().err


@pytest.mark.parametrize("args", [["--help"], ["config"]])
def test_a_reader_that_has_left_is_no_failure(job, args):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        assert job.cli(*args, stdout=pipe, env={"PYTHONUNBUFFERED": "1"}) == (0, "", "")


@pytest.mark.parametrize("args", [["--version"], ["run", "--once", "--", "true"]], ids=" ".join)
def test_a_plain_start_loads_no_heavy_library(job, args):
    heavy = {"aiohttp", "apprise", "genai_prices", "httpx2", "markdown_it", "rich", "ssl", "tree_sitter"}
    ran = job.popen([sys.executable, "-X", "importtime", "-m", "loopguard", *args]).finish()
    loaded = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert (ran.code, "typer" in loaded) == (0, True)
    assert heavy & loaded == set()


@pytest.mark.parametrize("args", [["run", "--json"], ["status"], ["status", "--all"], ["diff", "--stat"]], ids=" ".join)
def test_a_command_with_no_values_spares_typer_its_pydantic(job, args):
    (job.folder / "tetos.toml").write_text('command = "true"\ndone = "true"')
    assert job.cli("run").code == 0
    ran = job.popen([sys.executable, "-X", "importtime", "-m", "loopguard", *args]).finish()
    assert (ran.code, " typer\n" in ran.stderr, " pydantic\n" in ran.stderr) == (0, True, False)
