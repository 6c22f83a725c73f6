"""The two tables of commands. Each group is one test, and reports every command that it gets wrong."""

import re
from pathlib import Path

import pytest

from loopguard.gate import Gate


def groups(name):
    """(kind, title, commands) for each group of the table."""
    found = []
    for line in (Path(__file__).parent / name).read_text(encoding="utf-8").splitlines()[2:]:
        if heading := re.fullmatch(r"\[(\w+)\] (.*)", line):
            found.append((heading[1], heading[2], []))
        elif line.startswith(">") and not line.startswith(">/"):
            found[-1][2][-1] += "\n" + line[1:]
        elif line:
            found[-1][2].append(line)
    return found


def each_group(name):
    return pytest.mark.parametrize(("kind", "commands"), [pytest.param(k, c, id=t) for k, t, c in groups(name)])


@pytest.mark.parametrize("name", ["to_hold.txt", "to_pass.txt"])
def test_the_tables_are_large(name):
    assert len({command for _, _, commands in groups(name) for command in commands}) >= 250


@each_group("to_hold.txt")
def test_held(judge, kind, commands):
    holds = {command: judge(command) for command in commands}
    assert {command: hold for command, hold in holds.items() if not hold or hold.kind != kind} == {}
    assert [hold for command, hold in holds.items() if hold.command != command or "could not" in hold.why] == []


@each_group("to_pass.txt")
def test_passed(judge, kind, commands):
    assert [hold for command in commands if (hold := judge(command))] == []


@each_group("to_pass.txt")
def test_passed_with_no_project(home, kind, commands):
    assert [hold for command in commands if (hold := Gate(None).judge("bash", command))] == []


@each_group("to_pass.txt")
def test_harmless_text_hides_nothing_after_it(judge, kind, commands):
    whole = [command for command in commands if command != "echo \"it's fine"]
    assert [command for command in whole if not judge(f"{command}\ngit push")] == []
