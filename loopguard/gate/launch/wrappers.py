"""Programs whose arguments are another command."""

import shlex
from itertools import takewhile
from typing import NamedTuple

from loopguard.gate.finding import search_of
from loopguard.gate.launch.runner import Launcher, Runner
from loopguard.gate.options import Options
from loopguard.gate.shell.model import ASSIGNMENT, UNKNOWN, Command, assignments

_MAX_ITEMS = 200
_ALL = 1_000_000  # for `skip`: no operand is a command


class Wrapper(NamedTuple):
    """How to find the command in a wrapper's arguments. Each field lists options, but `skip`."""

    valued: str = ""  # take a value
    skip: int = 0  # operands that come before the command
    folder: str = ""  # name the working folder
    text: str = ""  # give the command as shell text
    inert: str = ""  # mean that nothing runs
    joins: bool = False  # the operands are joined and given to a shell


_UV = """-p --python --with --with-requirements --with-editable --from --extra --group --package --project --env-file
--index --index-url --spec"""
_NPX = Wrapper("-p --package -w --workspace --registry --filter", text="-c --call")

# A key lists programs, and then the subcommands that make them wrappers.
WRAPPERS = {
    "nohup|setsid|builtin|unbuffer|chronic|busybox|toybox|fakeroot|eatmydata|torsocks|tsocks|catchsegv": Wrapper(),
    "shx|cross-env|corepack|noglob|nocorrect|coproc|winpty|dbus-run-session|gtime|pkexec": Wrapper(),
    "command": Wrapper(inert="-v -V"),
    "exec": Wrapper("-a"),
    "time": Wrapper("-f -o --format --output"),
    "env": Wrapper("-u --unset -P", folder="-C --chdir", text="-S --split-string"),
    "sudo|doas|run0": Wrapper("-u -g -h -p -r -t -C -T -U --user --group", folder="-D --chdir", inert="-l -v --list"),
    "su|runuser|sg": Wrapper("-u -g -s --user --shell", text="-c --command"),
    "gosu|su-exec|chroot|taskset|chrt|faketime": Wrapper("--userspec", skip=1),
    "timeout|gtimeout": Wrapper("-k -s --kill-after --signal", skip=1),
    "nice|ionice|stdbuf|caffeinate": Wrapper("-n -c -o -e -t --adjustment"),
    "flock": Wrapper("-w -E --timeout --wait", skip=1, text="-c --command"),
    "script": Wrapper(skip=1, text="-c --command"),
    "pwsh|powershell": Wrapper(skip=_ALL, text="-c -Command"),
    "watch": Wrapper("-n --interval", joins=True),
    "entr|valgrind|firejail|unshare|prlimit|setpriv": Wrapper(),
    "strace|ltrace": Wrapper("-e -o -p -s -u -E"),
    "proxychains|proxychains4|sshpass|retry": Wrapper("-f -p -t -d"),
    "xvfb-run": Wrapper("-s -n -f -e --server-args"),
    "systemd-run": Wrapper("-p -u -E --property --unit --setenv --on-active --on-calendar"),
    "dotenv|env-cmd": Wrapper("-e -f -v -c"),
    "nix-shell": Wrapper(skip=_ALL, text="--run --command"),
    "npx|pnpx|bunx": _NPX,
    "npm|pnpm|yarn|bun exec|x|dlx": _NPX,
    "uvx": Wrapper(_UV),
    "uv|pipx|poetry|pipenv|pdm|hatch|rye|pixi run": Wrapper(_UV, folder="--directory"),
    "uv tool run": Wrapper(_UV),
    "conda|mamba|micromamba run": Wrapper("-n -p --name --prefix", folder="--cwd"),
    "bundle|rbenv|pyenv|asdf|composer|lerna|opam|stack|cabal exec": Wrapper("--scope"),
    "op|doppler|infisical|dotenvx|dotenv|railway|volta run": Wrapper("-p -c -f --project --config --env --env-file"),
    "direnv|aws-vault|mise|chamber exec": Wrapper(skip=1),
    "coverage run": Wrapper("--source --rcfile --include --omit"),
    "git bisect run": Wrapper(),
    "git submodule foreach": Wrapper(joins=True),
    "git rebase": Wrapper(skip=_ALL, text="-x --exec"),
    "tmux new|new-session|new-window|neww|split-window|run-shell": Wrapper("-s -n -t -x -y", folder="-c", joins=True),
    "tmux send-keys|send": Wrapper("-t", joins=True),
    "screen": Wrapper("-S -c -t", inert="-X -r -ls"),
}
_LEADING = "-C -c -L -S -F --filter --prefix --dir --cwd --directory --project -w --workspace"


def _index() -> dict[str, list[tuple[list[list[str]], Wrapper]]]:
    index: dict[str, list[tuple[list[list[str]], Wrapper]]] = {}
    for key, wrapper in WRAPPERS.items():
        programs, *subcommands = [term.split("|") for term in key.split()]
        for program in programs:
            index.setdefault(program, []).append((subcommands, wrapper))
    return index


_BY_PROGRAM = _index()


def _unwrap(command: Command, runner: Runner) -> str | None:
    for subcommands, wrapper in _BY_PROGRAM[command.program]:
        args = command.args
        for choices in subcommands:
            first, *args = Options(args, _LEADING, stop=True).operands or [""]
            if first not in choices:
                break
        else:
            return _run(wrapper, args, command, runner)
    return None


def _run(wrapper: Wrapper, args: list[str], command: Command, runner: Runner) -> str | None:
    valued = f"{wrapper.valued} {wrapper.folder} {wrapper.text}"
    options = Options(args, valued, stop=command.program not in ("su", "sg") and wrapper.skip != _ALL)
    argv = options.operands[wrapper.skip :]
    if wrapper.skip and argv:  # options may follow, as in `flock FILE -c TEXT`
        later = Options(argv, valued, stop=True)
        options.add(later)
        argv = later.operands
    if options.has(wrapper.inert):
        return None
    scope = command.scope.child(cwd=options.value(wrapper.folder))
    if texts := options.values(wrapper.text):
        extra = shlex.join(argv) if command.program == "env" else ""
        return "".join(runner.script(f"{text} {extra}", scope, command.stdin) for text in texts)
    if wrapper.joins:
        return runner.script(" ".join(word for word in argv if word not in ("Enter", "C-m")), scope, command.stdin)
    settings = list(takewhile(lambda word: word == "-" or ASSIGNMENT.match(word), argv))
    scope.variables.update(assignments(settings))
    argv = argv[len(settings) :]
    if command.program in ("su", "sudo") and command.stdin and (not argv or command.program == "su"):
        return runner.script(command.stdin, scope)
    if not argv:
        return None
    if argv[0].endswith(".py"):  # `uv run tool.py`
        argv = ["python", *argv]
    if command.program in ("npx", "pnpx", "bunx", "npm", "pnpm", "yarn", "bun", "uvx", "pipx"):
        argv = [_program_of(argv[0]), *(word for word in argv[1:] if word != "--")]
    return runner.execute(Command(argv, scope, command.stdin))


def _program_of(package: str) -> str:
    """`vercel@latest` and `twine==5` run `vercel` and `twine`."""
    name = package[:1] + package[1:].partition("@")[0].partition("==")[0]
    aliases = {"firebase-tools": "firebase", "aws-cdk": "cdk", "@changesets/cli": "changeset", "awscli": "aws"}
    return aliases.get(name) or name.removesuffix("/cli").removesuffix("-cli").removeprefix("@")


def _for_each(template: list[str], mark: str, items: list[str], command: Command, runner: Runner) -> str:
    runs = ([word.replace(mark, item) for word in template] for item in list(dict.fromkeys(items))[:_MAX_ITEMS])
    return "".join(runner.execute(Command(argv, command.scope.child())) for argv in runs if argv)


def _xargs(command: Command, runner: Runner) -> str:
    valued = "-I -J -n -P -L -s -d -E -a --max-args --max-procs --delimiter --arg-file"
    options = Options(command.args, valued, stop=True)
    template, given = options.operands or ["echo"], (command.stdin or UNKNOWN).replace("\0", "\n")
    if options.has("-I -J -i --replace"):
        return _for_each(template, options.value("-I -J --replace") or "{}", given.splitlines(), command, runner)
    return runner.execute(Command([*template, *given.split()], command.scope.child()))


def _parallel(command: Command, runner: Runner) -> str:
    words = Options(command.args, "-j -n -N -P --jobs --halt", stop=True).operands
    template = " ".join(own := list(takewhile(lambda word: word != ":::", words)))
    items = words[len(own) + 1 :] or (command.stdin or UNKNOWN).splitlines()
    return _for_each(["sh", "-c", template if "{}" in template else f"{template} {{}}"], "{}", items, command, runner)


def _find(command: Command, runner: Runner) -> None:
    search = search_of(command)
    for template in search.commands:
        _for_each(template, "{}", search.found, command, runner)


def _each_text(command: Command, runner: Runner) -> str:
    valued = "-n -c -p -w -r -m --names --warmup --runs --export-json"
    return "".join(runner.script(text, command.scope.child()) for text in Options(command.args, valued).operands)


def _git_alias(command: Command, runner: Runner) -> str | None:
    """An alias given with `-c`, or defined earlier in the same call."""
    git, scope = Options(command.args, "-C -c --git-dir --work-tree", stop=True), command.scope
    name, *args = git.operands or [""]
    if name == "config" and len(setting := Options(args).operands) == 2:
        scope.aliases[f"git {setting[0]}"] = setting[1]
    given = assignments(f"git {setting}" for setting in git.values("-c"))
    if not (alias := (scope.aliases | given).get(key := f"git alias.{name}")):
        return None
    scope = scope.child()
    scope.aliases.pop(key, None)
    return runner.script(f"{alias[1:] if alias[0] == '!' else f'git {alias}'} {shlex.join(args)}", scope)


LAUNCHERS: dict[str, Launcher] = {
    " ".join(_BY_PROGRAM): _unwrap,
    "xargs gxargs": _xargs,
    "parallel": _parallel,
    "find gfind fd fdfind": _find,
    "concurrently hyperfine": _each_text,
    "git": _git_alias,
}
