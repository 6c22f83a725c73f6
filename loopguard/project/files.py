"""Lists and reads the files that people wrote in a project."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from loopguard.project.generated import GENERATED_FOLDERS, is_beside_a_manifest, is_build_folder, is_marked
from loopguard.project.git import Git, under_dot_git
from loopguard.project.tests import folder_of_tests

LARGEST_READ = 1024 * 1024


def read_start(path: Path) -> str:
    """The first megabyte of a file as text; nothing where there is no such file."""
    try:
        if not path.is_file():
            return ""
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(LARGEST_READ)
    except OSError:
        return ""


def own_files(top: Path, git: Git) -> Iterator[str]:
    """The relative paths of the files outside generated and hidden folders, those nearest the top first.

    Among the tests, a folder is left out only if it is certainly generated. `tests/build` tests the build, and is
    listed even if a `build/` in `.gitignore` happens to match it.
    """
    level = [""]
    while level:
        below: list[str] = []
        for prefix in level:
            _, folders, files = next(os.walk(top / prefix), ("", [], []))
            if prefix and is_marked({*folders, *files}.__contains__):
                continue
            yield from (prefix + name for name in files)
            below += (prefix + name for name in folders if name != ".git" and name not in GENERATED_FOLDERS)
        outside_tests = [path for path in below if not folder_of_tests(PurePosixPath(path))]
        hidden = {path for path in outside_tests if os.path.basename(path).startswith(".")}
        built = _built(top, [path for path in outside_tests if is_build_folder(f"{top}/{path}")], git)
        left_out = hidden | built
        level = [f"{path}/" for path in below if path not in left_out and not os.path.islink(top / path)]


def _built(top: Path, folders: list[str], git: Git) -> set[str]:
    """Which of these folders, all named like build output, hold that. Where git cannot say, their place does."""
    if folders and under_dot_git(top):
        asked = os.fsencode("".join(f"./{folder}\0" for folder in folders))
        answer = git.at(top).run("check-ignore", "-z", "--stdin", stdin=asked)
        if answer.code in (0, 1) and not answer.fault:
            return {path.removeprefix("./") for path in os.fsdecode(answer.stdout).split("\0")[:-1]}
    return {folder for folder in folders if is_beside_a_manifest(f"{top}/{folder}")}
