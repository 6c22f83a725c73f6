"""Keeps files out of the agent's `git add -A`, without writing to the user's repository or `.gitignore`."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from loopguard.core.secrets import secret_file_patterns
from loopguard.project.files import GENERATED_FOLDERS
from loopguard.project.git import Git, GitError, under_dot_git
from loopguard.workspace.files import replacing

# `git -c` hands its settings down in this. GIT_CONFIG_KEY_0 would not do: Codex can drop names that hold KEY.
_SETTINGS = "GIT_CONFIG_PARAMETERS"


def ignoring(
    paths: Sequence[Path], folder: Path, list_file: Path, git: Git, *, and_unfit_files: bool = False
) -> dict[str, str]:
    """The variables with which git in `folder` ignores the paths, and perhaps secret files and caches, unless tracked.

    git reads one `core.excludesFile`, so `list_file` is written with the user's own patterns too. Other repositories,
    such as those that the project's tests make, are not affected.
    """
    by_name = [*secret_file_patterns(), *(f"{name}/" for name in sorted(GENERATED_FOLDERS))] if and_unfit_files else []
    if not (paths or by_name) or not under_dot_git(folder):
        return {}
    try:
        git = git.at(folder)
        top, git_folder = map(Path, git.text("rev-parse", "--show-toplevel", "--absolute-git-dir").split("\n", 1))
        real = (Path(os.path.realpath(path.parent), path.name) for path in paths)
        patterns = [_pattern(path.relative_to(top)) for path in real if path.is_relative_to(top)]
        if not (patterns or by_name):
            return {}
        _write(list_file, b"\n".join([*map(os.fsencode, by_name), _users_patterns(git, top), *patterns, b""]))
        config_file = list_file.with_suffix(".config")
        quoted = re.sub(rb'[\\"]', rb"\\\g<0>", os.fsencode(list_file)).replace(b"\n", b"\\n")
        _write(config_file, b'[core]\nexcludesFile = "' + quoted + b'"\n')
    except (GitError, OSError):  # where git does not work, it adds nothing either
        return {}
    place = re.sub(rb"[^\w/.-]", b"?", os.fsencode(git_folder)).decode()  # a glob, in the name of a setting
    setting = f"includeIf.gitdir:{place}.path={config_file}".replace("'", "'\\''")
    return {_SETTINGS: f"{os.environ.get(_SETTINGS, '')} '{setting}'".lstrip()}


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as draft:  # the agent could have put a link there
        Path(draft).write_bytes(content)


def _users_patterns(git: Git, top: Path) -> bytes:
    default = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", "ignore")
    name = git.text("config", "--path", "--default", default, "core.excludesFile")
    with suppress(OSError):
        return (top / name).read_bytes()
    return b""


def _pattern(path: Path) -> bytes:
    return b"/" + re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", os.fsencode(path)).replace(b"\n", b"?")
