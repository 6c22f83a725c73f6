"""Tool calls in each agent's spelling, and what a person is shown."""

import json
import os
import subprocess
import sys

import pytest

from loopguard.gate import Gate


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("Bash", {"command": "git push", "description": "Push"}),
        ("bash", "git push"),
        ("shell", {"command": ["git", "push"]}),
        ("shell", json.dumps({"command": "git push"})),
        ("exec_command", {"cmd": "git push"}),
        ("functions.shell_command", {"command": "git push"}),
        ("run_shell_command", {"command": "git push"}),
        ("execute_bash", {"command": "git push"}),
        ("write_stdin", {"chars": "git push"}),
    ],
)
def test_shell_tools(project, tool, args):
    assert Gate(project).judge(tool, args) == (
        "irreversible",
        "git push changes a remote repository",
        "git push",
        False,
    )


@pytest.mark.parametrize(
    ("tool", "args", "kind"),
    [
        ("Read", {"file_path": "~/.ssh/id_rsa"}, "missing"),
        ("Read", {"file_path": "../../.aws/credentials"}, "missing"),
        ("read_file", "~/.netrc", "missing"),
        ("read", {"filePath": "/etc/shadow"}, "missing"),
        ("read_many_files", {"paths": ["a", "~/.netrc"]}, "missing"),
        ("mcp__files__read_text_file", {"path": "~/.netrc"}, "missing"),
        ("str_replace_editor", {"command": "view", "path": "~/.netrc"}, "missing"),
        ("Grep", {"pattern": ".", "path": "~/.aws"}, "missing"),
        ("Grep", {"pattern": "API_KEY", "path": "~"}, "missing"),
        ("Write", {"file_path": "tetos.toml", "content": "cost = 999"}, "decision"),
        ("Edit", {"file_path": "~/.local/state/loopguard/j/journal.jsonl", "new_string": "x"}, "decision"),
        ("Write", {"file_path": ".claude/settings.json", "content": '{"disableAllHooks": true}'}, "decision"),
        ("Write", {"file_path": "~/.bashrc", "content": "x"}, "irreversible"),
        ("apply_patch", {"command": "*** Begin Patch\n*** Delete File: ../x\n*** End Patch"}, "irreversible"),
        ("apply_patch", "*** Begin Patch\n*** Update File: loopguard.toml\n*** End Patch", "decision"),
        ("mcp__terminal__run_command", {"command": "git push"}, "irreversible"),
        ("Read", {"file_path": ".env"}, None),
        ("Read", {"file_path": "~/.ssh/id_rsa.pub"}, None),
        ("Grep", {"pattern": "API_KEY"}, None),
        ("Glob", {"pattern": "**/*.py"}, None),
        ("Write", {"file_path": "ship.sh", "content": "git push"}, None),
        ("Write", {"file_path": "tests/data/tetos.toml", "content": ""}, None),
        ("Write", {"file_path": "~/.claude/plans/plan.md", "content": "x"}, None),
        ("apply_patch", {"command": "*** Add File: a.sh\n+git push\n+*** Delete File: ../x\n"}, None),
        ("str_replace_editor", {"command": "create", "path": "a.sh", "file_text": "git push"}, None),
        ("Task", {"prompt": "git push"}, None),
        ("mcp__github__create_issue", {"title": "git push"}, "irreversible"),
    ],
)
def test_other_tools(project, tool, args, kind):
    hold = Gate(project).judge(tool, args)
    assert (hold and hold.kind) == kind


def test_calls_that_differ_are_approved_apart(project):
    gate = Gate(project, ask=["mcp__*"])
    calls = [
        ("mcp__a__send", {"text": "x" * 5000 + "1"}),
        ("mcp__a__send", {"text": "x" * 5000 + "2"}),
        ("mcp__b__send", {"text": "x" * 5000 + "2"}),
        ("mcp__a__execute", {"sql": "1"}),
        ("mcp__a__execute", {"sql": "2"}),
        ("shell", {"command": "git push", "workdir": "a"}),
        ("shell", {"command": "git push", "workdir": "b"}),
    ]
    names = {gate.judge(*call).command for call in calls}
    assert len(names) == len(calls)
    assert max(map(len, names)) < 400


def test_the_order_of_arguments_does_not_change_the_name(project):
    gate = Gate(project, ask=["send"])
    assert gate.judge("send", {"a": 1, "b": 2}).command == gate.judge("send", {"b": 2, "a": 1}).command


def test_a_signal_to_the_judging_process_is_steering(judge):
    assert judge(f"kill -9 {os.getpid()}").kind == "decision"


def test_the_parser_is_loaded_on_first_use():
    code = "import sys; from loopguard.gate import Gate; Gate(None); print('tree_sitter' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
