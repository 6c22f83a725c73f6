import re
import tomllib
from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

from loopguard.cli.app import application
from loopguard.cli.flags import for_typer
from loopguard.errors import UsageError
from loopguard.settings import flag_names
from loopguard.settings.model import TOP_LEVEL
from loopguard.settings.names import flag_of


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(
        application(["config"]), ["config", *arguments], catch_exceptions=False
    )


def test_flags_reach_the_settings(invoke):
    result = invoke(
        *("--turnos", "3", "--memória=2g", "--read-only", "--no-checkpoint", "--protect", "a", "--protect", "b c"),
        *("--humano", "ask", "--set", "gate.wait=1m", "--target", "-2", "--progress", "1", "--idle=1", "--idle=2"),
    )
    found = tomllib.loads(result.stdout)
    expected = {"turns": 3, "memory": "2G", "read_only": True, "checkpoint": False, "protect": ["a", "b c"]}
    expected |= {"human": ["ask"], "target": -2, "progress": "1", "idle": "2s"}
    assert {key: found[key] for key in expected} == expected
    assert found["gate"]["wait"] == "1m"


def test_a_switch_left_out_keeps_the_files_value(invoke, tmp_path):
    (tmp_path / "x.toml").write_text('stay_stopped = true\nprotect = "a"\nwritable = "b"')
    result = invoke("--config", "x.toml")
    found = tomllib.loads(result.stdout)
    assert (found["stay_stopped"], found["protect"]) == (True, ["a"])
    assert "writable has no effect" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--turns", "many"], '--turns "many"'), (["--done", "\udcff"], "not UTF-8"), (["--config", ""], "is empty")],
)
def test_a_bad_value_gets_our_message(invoke, arguments, message):
    with pytest.raises(UsageError, match=message):
        invoke(*arguments)


def test_the_command_keeps_its_own_parameters(tmp_path):
    seen = []

    program = typer.Typer()

    @program.command()
    @for_typer
    def run(context: typer.Context, words: list[str], name: Annotated[str, typer.Option()], request):
        seen.append((context.info_name, list(words), name, request.load(tmp_path, "").settings.turns))

    CliRunner().invoke(program, ["--name=n", "--turns=2", "--", "x", "--turns", "9"], catch_exceptions=False)
    assert seen == [("run", ["x", "--turns", "9"], "n", 2)]


def test_help_and_flag_names_cover_every_key(invoke):
    text = invoke("--help").stdout
    assert [key.name for key in TOP_LEVEL if flag_of(key.name) not in text or key.group not in text] == []
    options = typer.main.get_command(application(["config"])).commands["config"].params
    declared = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    assert flag_names() - declared == {"--name", "--json", "--quiet", "--fresh", "--once", "--detach", "--task"}
    assert declared <= flag_names()


def test_once_names_each_flag_that_it_overrules(job):
    run = job.run("--once", "--turns", "1", "--done", "false", "--review", "false", "--pause", "1h", command=["true"])
    assert (run.code, re.findall(r"so (\w+) has no effect", run.stderr)) == (0, ["done", "review", "pause"])
