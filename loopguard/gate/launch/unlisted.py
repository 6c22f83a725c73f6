"""A wrapper that no table knows: any program whose arguments go on as a command that the gate does know."""

from collections.abc import Callable

from loopguard.gate import rules
from loopguard.gate.launch.inspector import Inspector
from loopguard.gate.own_programs import is_own
from loopguard.gate.rules import verbs
from loopguard.gate.rules import vocabulary as words
from loopguard.shell.model import Command, program_of

_MAX_OWN_WORDS = 16
_MAX_OWN_OPERANDS = 3
_STARTS = ("run", "exec", "x", "shell", "develop", "watch", "with", "wrap", "record", "proxy", "--")
_TAKES_TEXT = ("run", "exec", "--", "-c", "-x", "--exec", "--run", "--command", "--cmd")
_RUNS_ITS_OWN = ("cargo", "go", "swift", "dart", "flutter", "npm", "pnpm", "yarn", "bun", "deno")  # `cargo run ARGS`


def follow(command: Command, inspector: Inspector, has_launcher: Callable[[str], bool]) -> str | None:
    """Judge the command that stands in the arguments, if one does, and give what it would print."""
    program, args = command.program, command.args
    if rules.is_local(program) or program in words.CLIENTS or program in _RUNS_ITS_OWN or command.asks_for_help():
        return None
    # A listed program has subcommands of its own, so a command can only come first, or after a word that starts one.
    is_open = not rules.is_known(program) or "--" in args or not set(args[:2]).isdisjoint(_STARTS)
    operands = 0
    for index, word in enumerate(args[: _MAX_OWN_WORDS if is_open else 1]):
        before, rest = args[index - 1] if index else "", args[index + 1 :]
        is_text = " " in word.strip() and before in _TAKES_TEXT
        name = program_of(word.split()[0] if is_text else word)
        is_program = rules.is_known(name) or has_launcher(name)
        if is_program and (is_text or (rest and _starts_a_command(name, before, rest))):
            if is_own(command, inspector.disk):
                return None
            if is_text:
                return inspector.script(word, command.scope.child(), command.stdin)
            printed = inspector.execute(command.running([word, *rest]))
            is_also_a_word = name in words.ALSO_WORDS or name in verbs.ACTING
            return None if is_also_a_word and before != "--" and not _is_sure(name, rest) else printed
        if word in verbs.VERBS and word not in _STARTS and "--" not in rest:
            return None  # the rest is this verb's object, as in `install git`
        if not word.startswith("-") and not before.startswith("-"):
            operands += 1
        if operands > _MAX_OWN_OPERANDS and "--" not in args[index:]:
            return None
    return None


def _starts_a_command(name: str, before: str, rest: list[str]) -> bool:
    """A program's name that is also a verb, such as `rm` or `reboot`, needs an option or a path after it."""
    is_a_verb = name in verbs.VERBS or name in ("halt", "pass", "mail", "passwd", "unlink", "migrate", "http", "https")
    if is_a_verb and name in words.ALSO_WORDS and before not in _STARTS:
        return rest[0].startswith(("/", ".")) or (rest[0].startswith("-") and not rest[0].startswith("--"))
    return not before.startswith("--") or before == "--" or not rest[0].startswith("-")


def _is_sure(name: str, rest: list[str]) -> bool:
    """Whether a name that is also a noun stands for the program here: no verb of the outer one follows it."""
    return rest[0] not in verbs.ACTING and name not in verbs.ACTING
