"""Start an agent with loopguard's additions: `python -I -S launcher.py EXCHANGE AGENT WORDS COMMAND...`.

The first WORDS words of COMMAND name the program; the supervisor rewrites the rest and the environment. This process
then becomes the agent, so its id, streams and signals are the agent's own, unless its session names a wrapper.
"""

import _signal  # type: ignore[import-not-found]
import fcntl
import os
import select
import stat
import sys
import termios

SHIMS = "agent-shims"
_WAIT_FOR_STDIN = 0.1  # seconds; the program before it in a pipeline may not have written yet


def _find(program: str) -> str:
    if os.sep in program:
        return program
    for folder in os.get_exec_path():
        path = os.path.join(folder, program)
        if os.path.basename(folder) != SHIMS and os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    print(f"{program}: command not found", file=sys.stderr)
    sys.exit(127)


def _stdin_size() -> int | None:
    """The size of a prompt on stdin, which tells two prompts apart without taking a byte from the agent."""
    try:
        status = os.fstat(0)
        if not stat.S_ISFIFO(status.st_mode):
            return status.st_size
        select.select([0], [], [], _WAIT_FOR_STDIN)
        return int.from_bytes(fcntl.ioctl(0, termios.FIONREAD, bytes(4)), sys.byteorder)
    except OSError:
        return None


def _main(exchange: str, agent: str, words: str, *command: str) -> None:
    sys.path.append(os.path.dirname(__file__))
    client = __import__("hook_client")  # by itself: the package is not on an isolated interpreter's path
    program, args = command[: int(words)], command[int(words) :]
    path = _find(program[0])
    variables = [f"{name}={value}" for name, value in os.environ.items()]
    asked = client.as_lines(args=args, env=variables, cwd=[os.getcwd()], pid=[os.getpid()], stdin_size=[_stdin_size()])
    try:
        passed, text = client.request(exchange, f"launch {agent} -", asked.encode())
    except OSError as error:
        passed, text = False, str(error).encode()
    if not passed:
        print(f"loopguard: {agent} was not started, as it would run unwatched: {text.decode()}", file=sys.stderr)
        sys.exit(125)
    launch = client.from_lines(text)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores them, and the agent would inherit that
        _signal.signal(number, _signal.SIG_DFL)
    argv = [*program, *launch.get("args", [])]
    env = dict(variable.split("=", 1) for variable in launch.get("env", []))
    if wrapper := launch.get("wrapper"):
        path, argv = wrapper[0], [*wrapper, path, *argv]
    try:
        os.execve(path, argv, env)
    except OSError as error:
        print(f"{path}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


if __name__ == "__main__":
    _main(*sys.argv[1:])
