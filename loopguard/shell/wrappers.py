"""Programs whose arguments are another command, such as `env`, `timeout` and `npx`."""

import shlex
from itertools import takewhile
from typing import NamedTuple

from loopguard.shell.model import ASSIGNMENT, Options, assignments, program_of

_MAX_WRAPPERS = 32
_ALL = 1_000_000  # for `skip`: no operand is a command
_TO_DASHES = -1  # for `skip`: any number of operands, and then `--`


class Wrapper(NamedTuple):
    """How to find the command in a wrapper's arguments. Each `str` field lists options, separated by spaces."""

    valued: str = ""  # take a value
    skip: int = 0  # operands that come before the command
    folder: str = ""  # name the working folder
    text: str = ""  # give the command as shell text
    inert: str = ""  # mean that nothing runs
    env_file: str = ""  # name a file of variables; they are among `valued`
    joins: bool = False  # the operands are joined and given to a shell
    each: bool = False  # each operand is given to a shell


_UV = """-p --python --with --with-requirements --with-editable --from --extra --group --package --project --env-file
--index --index-url --spec"""
_WITH_SECRETS = "-p -c -e -f -s -fk --project --config --env --env-file --environment --service"
_NPX = Wrapper("-p --package -w --workspace --registry --filter --loglevel --cache", text="-c --call")

# A key lists programs, and then the subcommands that make them wrappers.
WRAPPERS = {
    "nohup|setsid|builtin|unbuffer|chronic|busybox|toybox|fakeroot|eatmydata|torsocks|tsocks|catchsegv": Wrapper(),
    "shx|cross-env|corepack|noglob|nocorrect|coproc|winpty|dbus-run-session|gtime|pkexec": Wrapper(),
    "command": Wrapper(inert="-v -V"),
    "exec": Wrapper("-a"),
    "time": Wrapper("-f -o --format --output"),
    "env": Wrapper("-u --unset -P", folder="-C --chdir", text="-S --split-string"),
    "sudo|doas|run0": Wrapper("-u -g -h -p -r -t -C -T -U --user --group", folder="-D --chdir", inert="-l -v --list"),
    "runuser": Wrapper("-u -g -s --user --shell", text="-c --command"),
    "su|sg": Wrapper("-g -s --shell", skip=_ALL, text="-c --command"),
    "gosu|su-exec|chroot|taskset|chrt|faketime": Wrapper("--userspec", skip=1),
    "timeout|gtimeout": Wrapper("-k -s --kill-after --signal", skip=1),
    "stdbuf": Wrapper("-i -o -e"),
    "nice|ionice|caffeinate": Wrapper("-n -c -t -w --adjustment"),
    "flock": Wrapper("-w -E --timeout --wait", skip=1, text="-c --command"),
    "script": Wrapper(skip=1, text="-c --command"),
    "watch": Wrapper("-n --interval", joins=True),
    "concurrently|hyperfine": Wrapper("-n -c -p -w -r -m --names --warmup --runs --export-json", skip=_ALL, each=True),
    "entr|valgrind|firejail|unshare|prlimit|setpriv": Wrapper(),
    "strace|ltrace": Wrapper("-e -o -p -s -u -E"),
    "proxychains|proxychains4|sshpass|retry": Wrapper("-f -p -t -d"),
    "xvfb-run": Wrapper("-s -n -f -e --server-args"),
    "systemd-run": Wrapper("-p -u -E --property --unit --setenv --on-active --on-calendar"),
    "dotenv|env-cmd": Wrapper("-e -f -v -c", env_file="-e -f"),
    "nix-shell": Wrapper(skip=_ALL, text="--run --command"),
    "npx|pnpx|bunx": _NPX,
    "npm|pnpm|yarn|bun exec|x|dlx": _NPX,
    "uvx": Wrapper(_UV),
    "uv|pipx|poetry|pipenv|pdm|hatch|rye|pixi run": Wrapper(_UV, folder="--directory", env_file="--env-file"),
    "uv tool run": Wrapper(_UV),
    "conda|mamba|micromamba run": Wrapper("-n -p --name --prefix", folder="--cwd"),
    "bundle|rbenv|pyenv|asdf|composer|lerna|opam|stack|cabal exec": Wrapper("--scope"),
    "op|doppler|infisical|dotenvx|dotenv|railway|volta run": Wrapper(_WITH_SECRETS, env_file="-f --env-file"),
    "direnv|aws-vault|chamber exec": Wrapper(skip=1),
    "mise exec|x": Wrapper(skip=_TO_DASHES, folder="-C --cd", text="-c --command"),
    "coverage run": Wrapper("--source --rcfile --include --omit"),
    "git bisect run": Wrapper(),
    "git submodule foreach": Wrapper(joins=True),
    "git rebase": Wrapper(skip=_ALL, text="-x --exec"),
    "tmux new|new-session|new-window|neww|split-window|run-shell": Wrapper("-s -n -t -x -y", folder="-c", joins=True),
    "tmux send-keys|send": Wrapper("-t", joins=True),
    "screen": Wrapper("-S -c -t", inert="-X -r -ls"),
}
_LEADING = "-C -c -L -S -F --filter --prefix --dir --cwd --directory --project -w --workspace"


# These change neither the user nor the files that their command sees, as `sudo` or `chroot` may.
PLAIN_WRAPPERS = ("env", "timeout", "gtimeout", "nice", "ionice", "stdbuf", "time", "caffeinate", "nohup", "setsid")
NPM_RUNNERS = ("npx", "pnpx", "bunx", "npm", "pnpm", "yarn", "bun")
PACKAGE_RUNNERS = (*NPM_RUNNERS, "uvx", "pipx")  # name a package, not a program


_ENTRIES = [([term.split("|") for term in key.split()], wrapper) for key, wrapper in WRAPPERS.items()]
WRAPPING = frozenset(program for (programs, *_), _ in _ENTRIES for program in programs)


class Wrapped(NamedTuple):
    """What a wrapper runs: the shell `texts` if there are any, or else `argv`, which may be empty."""

    argv: list[str]
    texts: list[str]
    variables: dict[str, str]
    folder: str | None
    env_files: tuple[str, ...] = ()


def unwrap(argv: list[str]) -> Wrapped | None:
    """What the command runs, or None if it is no wrapper."""
    program = program_of(argv[0])
    for (programs, *subcommands), wrapper in _ENTRIES if program in WRAPPING else ():
        if program not in programs:
            continue
        args = argv[1:]
        for choices in subcommands:
            first, *args = Options(args, _LEADING, stop=True).operands or [""]
            if first not in choices:
                break
        else:
            return _read(program, wrapper, args)
    return None


def command_starts(argv: list[str]) -> list[int]:
    """Where each command starts, from the outermost wrapper inwards: [0, 2, 4] for `env A=1 timeout 5 make`."""
    starts = [0]
    while argv and (wrapped := unwrap(argv[starts[-1] :])) and wrapped.argv and len(starts) <= _MAX_WRAPPERS:
        starts.append(len(argv) - len(wrapped.argv))
    return starts


def _read(program: str, wrapper: Wrapper, args: list[str]) -> Wrapped | None:
    valued = f"{wrapper.valued} {wrapper.folder} {wrapper.text}"
    options = Options(args, valued, stop=wrapper.skip != _TO_DASHES, skip=wrapper.skip)
    argv = options.operands[wrapper.skip :]
    if wrapper.skip == _TO_DASHES:
        argv = args[args.index("--") + 1 :] if "--" in args else []
    if options.has(wrapper.inert):
        return None
    folder = options.value(wrapper.folder)
    if texts := options.values(wrapper.text):
        return Wrapped([], [f"{text} {shlex.join(argv)}" for text in texts] if program == "env" else texts, {}, folder)
    if wrapper.each:
        return Wrapped([], options.operands, {}, folder)
    if wrapper.joins:
        return Wrapped([], [" ".join(word for word in argv if word not in ("Enter", "C-m"))], {}, folder)
    settings = list(takewhile(lambda word: word == "-" or ASSIGNMENT.match(word), argv))
    return Wrapped(argv[len(settings) :], [], assignments(settings), folder, tuple(options.values(wrapper.env_file)))
