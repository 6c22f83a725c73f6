"""Keeps files out of the agent's `git add -A`, without writing to the user's repository or `.gitignore`."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from loopguard.core.programs import RunProgram
from loopguard.workspace.git import Git, GitError, under_dot_git

# `git -c` hands its settings down in this. GIT_CONFIG_KEY_0 would not do: Codex can drop names that hold KEY.
_SETTINGS = "GIT_CONFIG_PARAMETERS"


def ignoring(paths: Sequence[Path], folder: Path, list_file: Path, run_program: RunProgram) -> dict[str, str]:
    """The variables with which git in `folder` ignores the paths, unless they are tracked.

    git reads one `core.excludesFile`, so `list_file` is written with the user's own patterns too.
    """
    if not paths or not under_dot_git(folder):
        return {}
    try:
        git = Git(run_program, folder)
        top = Path(git.text("rev-parse", "--show-toplevel"))
        real = (Path(os.path.realpath(path.parent), path.name) for path in paths)
        patterns = [_pattern(path.relative_to(top)) for path in real if path.is_relative_to(top)]
        if not patterns:
            return {}
        content = b"\n".join([_users_patterns(git, top), *patterns, b""])
        list_file.unlink(missing_ok=True)  # the agent could have put a link there
        with list_file.open("xb") as file:
            file.write(content)
    except (GitError, OSError):  # where git does not work, it adds nothing either
        return {}
    setting = f"core.excludesFile={list_file}".replace("'", "'\\''")
    return {_SETTINGS: f"{os.environ.get(_SETTINGS, '')} '{setting}'".lstrip()}


def _users_patterns(git: Git, top: Path) -> bytes:
    default = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", "ignore")
    name = git.text("config", "--path", "--default", default, "core.excludesFile")
    with suppress(OSError):
        return (top / name).read_bytes()
    return b""


def _pattern(path: Path) -> bytes:
    return b"/" + re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", os.fsencode(path)).replace(b"\n", b"?")
