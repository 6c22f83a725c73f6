"""Git, as loopguard runs it, starts nothing that the repository names."""

import os
import subprocess
from pathlib import Path

import pytest

IDENTITY = ("-c", "user.name=test", "-c", "user.email=test@localhost")


def plain_git(folder, *words):
    subprocess.run(["git", *IDENTITY, *words], cwd=folder, check=True, capture_output=True)


def assert_runs_only_under_plain_git(git, folder, marks):
    (folder / "file").write_text("one")
    git.text("add", "file")
    git.text("status")
    git.text(*IDENTITY, "commit", "-m", "one")
    assert list(folder.glob("ran-*")) == []
    (folder / "file").write_text("two")
    plain_git(folder, "commit", "-am", "two")
    assert {path.name for path in folder.glob("ran-*")} == marks


def test_no_hook_file_or_fsmonitor_runs(git, tmp_path):
    plain_git(tmp_path, "init")
    hook = tmp_path / ".git/hooks/post-commit"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\ntouch ran-hook\n")
    hook.chmod(0o755)
    plain_git(tmp_path, "config", "core.fsmonitor", "touch ran-fsmonitor; false")
    assert_runs_only_under_plain_git(git.at(tmp_path), tmp_path, {"ran-hook", "ran-fsmonitor"})


@pytest.mark.tools
def test_no_hook_in_the_configuration_runs(git, tmp_path, monkeypatch):
    newer = os.environ.get("NEWER_GIT") or pytest.skip("set NEWER_GIT to the path of git 2.54 or later")
    monkeypatch.setenv("PATH", f"{Path(newer).parent}{os.pathsep}{os.environ['PATH']}")
    in_use = git.at(tmp_path)
    in_use.text("init")
    hooks = {"lint": "pre-commit", "A=b.c d": "post-commit", "refs": "reference-transaction", "i": "post-index-change"}
    for name, event in hooks.items():
        plain_git(tmp_path, "config", f"hook.{name}.event", event)
        plain_git(tmp_path, "config", f"hook.{name}.command", f"touch ran-{event} #")
        plain_git(tmp_path, "config", f"hook.{name}.enabled", "true")
    assert_runs_only_under_plain_git(in_use, tmp_path, {f"ran-{event}" for event in hooks.values()})
