"""Finds what a command starts in turn.

This file follows wrappers, and programs such as `xargs` that build a command for each item. The other files here follow
scripts, tasks, code in other languages, and commands that run elsewhere.
"""

import re
import shlex
from dataclasses import replace
from itertools import takewhile

from loopguard.gate.launch import interpreters, powershell, remote, scripts
from loopguard.gate.launch.scripts import Inspector, Launcher
from loopguard.gate.output import FINDERS, search_of
from loopguard.gate.rules import KNOWN_PROGRAMS, LOCAL_PROGRAMS
from loopguard.gate.rules import vocabulary as words
from loopguard.gate.rules.clients import is_own
from loopguard.gate.rules.table import by_program
from loopguard.shell.model import SHELLS, UNKNOWN, Command, GitCall, Options, is_known, program_of
from loopguard.shell.wrappers import PACKAGE_RUNNERS, PLAIN_WRAPPERS, WRAPPING, unwrap

_MAX_ITEMS = 200
_MAX_OWN_WORDS = 16
_MAX_OWN_OPERANDS = 3
_STARTS = ("run", "exec", "x", "shell", "develop", "watch", "with", "wrap", "record", "proxy", "--")
_TAKES_TEXT = ("run", "exec", "--", "-c", "-x", "--exec", "--run", "--command", "--cmd")
_SETS_NO_VARIABLE = (*SHELLS, *PLAIN_WRAPPERS, "source", ".", "eval")  # unlike `npm run`, `make` or `direnv exec`
_RUNS_ITS_OWN = ("cargo", "go", "swift", "dart", "flutter", "npm", "pnpm", "yarn", "bun", "deno")  # `cargo run ARGS`
_GIT_HOOKS = {  # as githooks(5) gives them
    "commit": "pre-commit prepare-commit-msg commit-msg post-commit",
    "merge": "pre-merge-commit prepare-commit-msg commit-msg post-merge",
    "pull": "pre-merge-commit post-merge",
    "rebase": "pre-rebase post-checkout post-commit post-rewrite",
    "cherry-pick": "prepare-commit-msg post-commit",
    "revert": "prepare-commit-msg post-commit",
    "am": "applypatch-msg pre-applypatch post-applypatch",
    "checkout": "post-checkout",
    "switch": "post-checkout",
    "restore": "post-checkout",
    "worktree": "post-checkout",
}


def follow(command: Command, inspector: Inspector) -> str | None:
    """Judge what the command starts. Gives what that would print, or None if the command does work of its own."""
    launchers = _LAUNCHERS.get(command.program, [])
    if "/" in command.argv[0] and not launchers:
        launchers = [scripts.by_path]
    elif command.scope.unset is not None and command.program not in _SETS_NO_VARIABLE:
        command = Command(command.argv, replace(command.scope, unset=None), command.stdin)
    for launcher in launchers:
        if (printed := launcher(command, inspector)) is not None:
            return printed
    return _unlisted_wrapper(command, inspector)


def _unwrap(command: Command, inspector: Inspector) -> str | None:
    wrapped = unwrap(command.argv)
    if wrapped is None:
        return None
    argv, scope = wrapped.argv, command.scope.child(wrapped.variables, wrapped.folder)
    scope.env_files += tuple(map(scope.path, wrapped.env_files))
    if wrapped.texts:
        return "".join(inspector.script(text, scope, command.stdin) for text in wrapped.texts)
    if command.stdin and (command.program == "su" or (command.program == "sudo" and not argv)):
        return inspector.script(command.stdin, scope)
    if not argv:
        return None
    if argv[0].endswith(".py"):  # `uv run tool.py`
        argv = ["python", *argv]
    if command.program in PACKAGE_RUNNERS:
        argv = [_program_in(argv[0]), *(word for word in argv[1:] if word != "--")]
    return inspector.execute(Command(argv, scope, command.stdin))


def _program_in(package: str) -> str:
    """`vercel@latest`, `twine==5`, `@vscode/vsce` and `@acme/cli` run `vercel`, `twine`, `vsce` and `acme`."""
    name = package[:1] + package[1:].partition("@")[0].partition("==")[0]
    aliases = {"firebase-tools": "firebase", "aws-cdk": "cdk", "@changesets/cli": "changeset", "awscli": "aws"}
    if name in aliases:
        return aliases[name]
    if name.startswith("@"):  # its slash is no path, which would make it a program of the project's
        name = name[1:].removesuffix("/cli").rpartition("/")[2]
    return name.removesuffix("-cli")


def _for_each(template: list[str], mark: str, items: list[str], command: Command, inspector: Inspector) -> str:
    runs = ([word.replace(mark, item) for word in template] for item in list(dict.fromkeys(items))[:_MAX_ITEMS])
    return "".join(inspector.execute(Command(argv, command.scope.child())) for argv in runs if argv)


def _xargs(command: Command, inspector: Inspector) -> str:
    valued = "-I -J -n -P -L -s -d -E -a --max-args --max-procs --delimiter --arg-file"
    options = Options(command.args, valued, stop=True)
    template, given = options.operands or ["echo"], (command.stdin or UNKNOWN).replace("\0", "\n")
    if options.has("-I -J -i --replace"):
        return _for_each(template, options.value("-I -J --replace") or "{}", given.splitlines(), command, inspector)
    return inspector.execute(Command([*template, *given.split()], command.scope.child()))


def _parallel(command: Command, inspector: Inspector) -> str:
    words = Options(command.args, "-j -n -N -P --jobs --halt", stop=True).operands
    template = " ".join(own := list(takewhile(lambda word: word != ":::", words)))
    items = words[len(own) + 1 :] or (command.stdin or UNKNOWN).splitlines()
    return _for_each(
        ["sh", "-c", template if "{}" in template else f"{template} {{}}"], "{}", items, command, inspector
    )


def _find(command: Command, inspector: Inspector) -> None:
    search = search_of(command)
    for template in search.commands:
        _for_each(template, "{}", search.found, command, inspector)


def _git_alias(command: Command, inspector: Inspector) -> str | None:
    """An alias given with `-c`, defined earlier in the same call, or in git's settings."""
    git, scope, losses = GitCall(command), command.scope, inspector.disk.losses
    name, args = git.subcommand, git.args
    if name == "config" and len(setting := Options(args).operands) == 2:
        scope.aliases[f"git {setting[0]}"] = setting[1]
    alias = scope.aliases.get(key := f"git alias.{name}")
    alias = git.settings.get(f"alias.{name}", alias)
    if alias is None and losses and not scope.in_container and re.fullmatch(r"[\w-]+", name):
        alias = losses.copies.alias(git.folder, name)
    if not alias:
        return None
    scope = scope.child()
    scope.aliases[key] = ""  # which ends a circle
    return inspector.script(f"{alias[1:] if alias[0] == '!' else f'git {alias}'} {shlex.join(args)}", scope)


def _git_hooks(command: Command, inspector: Inspector) -> None:
    """The repository's hooks that the command runs. git itself is judged besides."""
    git, scope, losses = GitCall(command), command.scope, inspector.disk.losses
    if git.subcommand not in _GIT_HOOKS or losses is None or scope.in_container or not is_known(git.folder):
        return
    options, names = Options(git.args, "-m -F --message --file"), _GIT_HOOKS[git.subcommand].split()
    if options.has("--abort --quit --dry-run") or (git.subcommand == "worktree" and git.args[:1] != ["add"]):
        return
    if options.has("--amend"):
        names.append("post-rewrite")
    if options.has("--no-verify") or (git.subcommand == "commit" and options.has("-n")):
        names = [hook for hook in names if hook.startswith(("post-", "prepare-"))]
    for path, top in losses.copies.hooks(git.folder, names, git.settings.get("core.hooksPath")):
        inspector.execute(Command([path, UNKNOWN, UNKNOWN, UNKNOWN], replace(scope.child(cwd=top), unset=None)))


def _unlisted_wrapper(command: Command, inspector: Inspector) -> str | None:
    """For a wrapper that no table knows: judge the known command that stands in its arguments, if one does."""
    program, args = command.program, command.args
    if program in LOCAL_PROGRAMS or program in words.CLIENTS or program in _RUNS_ITS_OWN or command.asks_for_help():
        return None
    # A listed program has subcommands of its own, so a command can only come first, or after a word that starts one.
    may_come_later = program not in KNOWN_PROGRAMS or "--" in args or not set(args[:2]).isdisjoint(_STARTS)
    operands = 0
    for index, word in enumerate(args[: _MAX_OWN_WORDS if may_come_later else 1]):
        before, rest = args[index - 1] if index else "", args[index + 1 :]
        is_text = " " in word.strip() and before in _TAKES_TEXT
        name = program_of(word.split()[0] if is_text else word)
        is_program = name in KNOWN_PROGRAMS or name in _LAUNCHERS
        if is_program and (is_text or (rest and _starts_a_command(name, before, rest))):
            if is_own(command, inspector.disk):
                return None
            if is_text:
                return inspector.script(word, command.scope.child(), command.stdin)
            printed = inspector.execute(command.running([word, *rest]))
            is_also_a_word = name in words.ALSO_WORDS or name in words.ACTING
            return None if is_also_a_word and before != "--" and not _means_the_program(name, rest) else printed
        if word in words.VERBS and word not in _STARTS and "--" not in rest:
            return None  # the rest is this verb's object, as in `install git`
        if not word.startswith("-") and not before.startswith("-"):
            operands += 1
        if operands > _MAX_OWN_OPERANDS and "--" not in args[index:]:
            return None
    return None


def _starts_a_command(name: str, before: str, rest: list[str]) -> bool:
    """A program's name that is also a verb, such as `rm` or `reboot`, needs an option or a path after it."""
    is_a_verb = name in words.VERBS or name in ("halt", "pass", "mail", "passwd", "unlink", "migrate", "http", "https")
    if is_a_verb and name in words.ALSO_WORDS and before not in _STARTS:
        return rest[0].startswith(("/", ".")) or (rest[0].startswith("-") and not rest[0].startswith("--"))
    return not before.startswith("--") or before == "--" or not rest[0].startswith("-")


def _means_the_program(name: str, rest: list[str]) -> bool:
    """Whether a name that is also a noun stands for the program here: no verb of the outer one follows it."""
    return rest[0] not in words.ACTING and name not in words.ACTING


_WRAPPERS: dict[str, Launcher] = {
    " ".join(WRAPPING): _unwrap,
    "xargs gxargs": _xargs,
    "parallel": _parallel,
    " ".join(FINDERS): _find,
    "git": _git_alias,
}
_FAMILIES = (interpreters, scripts, powershell, remote)
_LAUNCHERS = by_program(_WRAPPERS, {"git": _git_hooks}, *(family.LAUNCHERS for family in _FAMILIES))
