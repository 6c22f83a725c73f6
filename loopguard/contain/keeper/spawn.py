"""Start a program as `execvp` would, and say why when it cannot be."""

from __future__ import annotations

import errno
import os

from .system import TYPE_CHECKING, signal

if TYPE_CHECKING:
    from collections.abc import Callable

    Steps = list[Callable[[], object]]

IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
NOT_EXECUTABLE = 126
NOT_FOUND = 127


class CannotRun(Exception):
    """The command did not start. The arguments are its exit code, and why in words."""


def enter(folder: str) -> None:
    """Change to the command's working folder, by name: it may have been made anew."""
    try:
        os.chdir(folder)
    except OSError as error:
        detail = f"cannot enter the working folder {folder}: {error.strerror}. Restore it, then run again"
        raise CannotRun(NOT_EXECUTABLE, detail) from error


def find_program(name: str, env: dict[str, str]) -> str:
    """Return the file that a command's first word names, on the command's own PATH."""
    folders = env.get("PATH", os.defpath).split(os.pathsep) if name else []
    refused = None
    for path in [name] if "/" in name else (os.path.join(folder or ".", name) for folder in folders):
        if os.access(path, os.F_OK):
            if os.access(path, os.X_OK) and not os.path.isdir(path):
                return path
            refused = refused or path
    if refused and os.path.isdir(refused):
        raise CannotRun(NOT_EXECUTABLE, f"{refused} is a folder. Name a program")
    if refused:
        raise CannotRun(NOT_EXECUTABLE, f"{refused} is not executable. Run chmod +x on it, or name its interpreter")
    if " " in name.strip() and not os.path.dirname(name.split()[0]):
        cure = "The command runs through no shell: drop the quotes around it, or use sh -c"
    elif "/" in name:
        cure = "Check the path"
    elif os.path.isfile(name):
        cure = f"For the file in this folder, write ./{name}"
    else:
        cure = "Install it, or give its full path (cron's PATH is short)"
    raise CannotRun(NOT_FOUND, f"{name}: command not found. {cure}")


def spawn(program: str, argv: list[str], env: dict[str, str], streams: list[int], steps: Steps) -> int:
    """Start a program in a new process group, with `streams` as its descriptors from 0, after `steps` in the child."""
    try:
        try:
            return _start(program, argv, env, streams, steps)
        except OSError as error:
            if error.errno != errno.ENOEXEC or b"\0" in first_line(program):
                raise
            return _start("/bin/sh", ["/bin/sh", program, *argv[1:]], env, streams, steps)
    except OSError as error:
        raise explain(program, error.errno or errno.EINVAL) from error
    except ValueError as error:
        raise CannotRun(NOT_EXECUTABLE, f"cannot run {program}: {error}. Correct the command") from error


def explain(program: str, number: int) -> CannotRun:
    """Put into words why a program that exists did not start."""
    if number == errno.ENOENT:
        if first_line(program).endswith(b"\r\n"):
            return CannotRun(NOT_FOUND, f"{program} has Windows line endings. Save it with LF endings")
        return CannotRun(NOT_FOUND, f"the interpreter that {program} needs is missing. Check its first line")
    cure = {
        errno.E2BIG: "Pass long text in a file or on stdin",
        errno.ENOEXEC: "Use a build for this machine",
    }.get(number, "Check that it runs from a shell")
    return CannotRun(NOT_EXECUTABLE, f"cannot run {program}: {os.strerror(number)}. {cure}")


def first_line(path: str) -> bytes:
    """Return the start of a program's file, or nothing if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.readline(256)
    except OSError:
        return b""


def _start(program: str, argv: list[str], env: dict[str, str], streams: list[int], steps: Steps) -> int:
    if not steps:  # nothing to do in the child, so no page table need be copied
        moves = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
        return os.posix_spawn(program, argv, env, file_actions=moves, setpgroup=0, setsigdef=IGNORED_BY_PYTHON)

    failure, report = os.pipe()
    try:
        if (pid := os.fork()) == 0:
            _become(program, argv, env, streams, steps, report)
    except OSError:
        os.close(failure)
        raise
    finally:
        os.close(report)
    number = os.read(failure, 1)  # a successful exec closes the pipe
    os.close(failure)
    if number:
        os.waitpid(pid, 0)
        raise OSError(number[0], os.strerror(number[0]))
    return pid


def _become(program: str, argv: list[str], env: dict[str, str], streams: list[int], steps: Steps, report: int) -> None:
    try:
        os.setpgid(0, 0)
        for step in steps:
            step()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for number in IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
        os.execve(program, argv, env)
    except (OSError, ValueError) as error:
        os.write(report, bytes([getattr(error, "errno", errno.EINVAL)]))
    finally:
        os._exit(NOT_EXECUTABLE)
