"""The rule for a program, or a verb of one, that no table knows: it is taken at its word."""

import os
import re

from loopguard.gate.disk import Disk
from loopguard.gate.hosts import is_loopback
from loopguard.gate.own_programs import is_own
from loopguard.gate.rules import verbs
from loopguard.gate.rules import vocabulary as words
from loopguard.gate.rules.table import Arguments, Operand
from loopguard.gate.rules.verbs import Phrase, Reach, names_any, pieces
from loopguard.gate.verdict import Held
from loopguard.shell.model import Command, is_known
from loopguard.shell.options import Options

_MAX_SUBCOMMANDS = 6
_MAX_COMPOUND_AT = 3  # later on, `delete-me` is a name
_WORD = re.compile(r"[A-Za-z][A-Za-z\d]*(?:[-_:.]{1,2}[A-Za-z\d]+)*")
_FILE = re.compile(
    r"\.{1,2}(?:/.*)?|[^:@]*\.(?:py|[cm]?[jt]sx?|rb|rs|go|c|h|java|sh|json|toml|xml|html|md|txt|csv|pdf|png|jpg|zip|db)"
)
_PUBLISHES = ("publish", "unpublish", "upload", "push", "yank", "deprecate")
_IN_A_NAME = ("publish", "deploy", "upload", "uploader", "send", "nuke", "destroy", "delete")
_PREFIXES = ("batch", "bulk", "force", "admin", "mass", "hard")
_AWS_READS = ("head", "scan", "query", "select", "lookup", "filter", "presign", "check", "test", "simulate", "estimate")
_INPUT = "-f -i --file --input"
_AS_AN_OPTION = ("--delete", "--destroy", "--purge", "--publish", "--deploy", "--upload", "--push", "--send")
_ACCOUNT = re.compile(
    r"--(?:region|zone(?:-id)?|org(?:anization)?|account(?:-id)?|tenant|subscription|team|api-?key|remote|prod"
    r"|cluster(?:-name|-id)?|(?:[\w-]+-)?token)|--(?:to|email)=.+@.+"
    r"|--?(?:e|env|environment|stage|profile|context|target|network)=(?:prod|staging|live|mainnet).*"
)
_ADDRESS = re.compile(
    r"(?:--?(?:[\w.-]*(?:host|server|url|uri|endpoint|addr|address|broker|node)s?|[hHs])=|(?:-[\w-]+=)?(?=\w+://))"
    r"(.*(?:[.:]|localhost).*)"
)
_PRODUCTION = re.compile(r"(?:.*/|@)prod(?:uction)?")
_CHECKER = re.compile(r".*(?:lint|linter|fmt|format|check|test|scan|sec|doc|grep)")
_LOCAL_CLUSTER = re.compile(r"(?:--[\w-]+=)?(?:kind-.+|k3d-.+|minikube|docker-desktop)")
_STAYS_HERE = re.compile(
    r"--(?:local(?:-only)?|offline|check|plan|preview(?:-only)?|simulate|validate-only|list|no-(?:push|publish|upload))"
    r"|--?(?:e|env|environment|stage|profile|context|target|network)=(?:local\w*|test|development|hardhat|anvil)"
)


def check(command: Command, arguments: Arguments, disk: Disk) -> None:
    """Hold a command whose words say that it destroys or sends, unless something shows that it stays here."""
    program = command.program
    if program in words.MANAGERS:
        verb = next(filter(None, (arguments.fit([verb]) for verb in _PUBLISHES)), None)
        if verb and not _stays_here(command, arguments):
            raise Held(f"{program} {verb[0]} publishes to a registry, or changes what is published there")
        return
    if (
        not is_known(program) or _CHECKER.fullmatch(program) or (program == "submit" and not command.args)
    ):  # how some harnesses end a task
        return
    if program == "aws":
        _judge_aws(_subcommands(arguments.operands))
        return
    try:
        _judge(command, arguments)
    except Held:
        if not _stays_here(command, arguments) and (program in words.CLIENTS or not is_own(command, disk)):
            raise


def _judge_aws(subcommands: list[str]) -> None:
    """Every operation of this client starts with its verb, so whatever is no read is a change."""
    operation = [piece for piece in pieces("".join(subcommands[1:2])) if piece not in _PREFIXES]
    if operation and operation[0] not in words.READS and operation[0] not in _AWS_READS:
        raise Held(f"aws {subcommands[0]} {subcommands[1]} changes live infrastructure")


def _judge(command: Command, arguments: Arguments) -> None:
    program = command.program
    subcommands = _subcommands(arguments.operands)
    reach = _reach(program, subcommands, arguments)
    sequence = [(place, piece) for place, word in enumerate(subcommands) for piece in _pieces_at(place, word)]
    index = verbs.verb_index([piece for _, piece in sequence])
    if index is None or sequence[index][1] in words.RUNS:
        _judge_without_verb(program, arguments, reach)
    if index is None:
        return
    place, verb = sequence[index]
    before = [piece for _, piece in sequence[:index]]
    after = [piece for at, piece in sequence[index + 1 :] if at == place]
    if program in words.CLIENTS:
        is_grave = verb in words.DESTROYS or verb in words.SENDS
        is_local = not is_grave and names_any([*before[:1], *after], words.CLIENT_SETTINGS)
    else:
        if not before and not after:  # the object follows, as in `delete cluster`
            after = pieces("".join(subcommands[place + 1 : place + 2]))[:1]
        is_service = reach or names_any([*before, *after], words.ON_A_SERVICE)
        is_local = not is_service and _acts_here(Phrase(verb, before, after), subcommands[place], command, arguments)
    if verb in words.REMOVES and not before and len(pieces(subcommands[place])) > 1:  # `remove-user` is `user remove`
        before = after
    if not is_local:
        verbs.judge(" ".join([program, *subcommands[: place + 1]]), Phrase(verb, before, after), reach)


def _subcommands(operands: list[Operand]) -> list[str]:
    """The operands that may be subcommands. The words after a file are that file's arguments."""
    found: list[str] = []
    for index, operand in enumerate(operands[: 2 * _MAX_SUBCOMMANDS]):
        if operand.certain and _FILE.fullmatch(operand.text):
            break
        following = [later.text for later in operands[index + 1 : index + 2] if later.certain]
        # After an option, a word may be its value. It is a subcommand if an object follows it, and no other verb.
        is_subcommand = operand.certain or (following and (operand.text in verbs.ACTING or not found))
        if not operand.certain and operand.text in verbs.VERBS and verbs.VERBS.intersection(following):
            is_subcommand = False
        if is_subcommand and _WORD.fullmatch(operand.text[:200]):
            found.append(operand.text)
    return found[:_MAX_SUBCOMMANDS]


def _pieces_at(place: int, word: str) -> list[str]:
    """The words of a subcommand. A compound has its verb at one end, and `pre-push` and `post-build` name hooks."""
    found = []
    for part in word.split(":"):
        own = [piece for piece in pieces(part) if piece not in _PREFIXES]
        if len(own) > 1:
            is_hook = own[0] == "pre" or (own[0] == "post" and not names_any(own, words.ON_A_SERVICE))
            if is_hook or place >= _MAX_COMPOUND_AT:
                continue
            own = [piece for at, piece in enumerate(own) if at in (0, len(own) - 1) or piece not in verbs.ACTING]
        found += own
    return found


def _judge_without_verb(program: str, arguments: Arguments, reach: Reach) -> None:
    """The verb may be in the program's name, as in `cpan-upload`, or be an option, as in `kafka-topics --delete`."""
    name = pieces(program)
    if (
        words.READS.intersection(name)
        or words.WORKS_HERE.intersection(name)
        or names_any(name, words.SENT_HERE | {"cache"})
    ):
        return
    for verb in name:
        if verb in _IN_A_NAME and (len(name) > 1 or verb in ("publish", "deploy")):
            verbs.judge(program, Phrase(verb.removesuffix("er"), [], []), reach)
    nouns = [*name, *(option[2:] for option in arguments.options)]
    for option in _AS_AN_OPTION:
        if option in arguments.options and (reach or names_any(nouns, words.ON_A_SERVICE)):
            verbs.judge(f"{program} {option}", Phrase(option[2:], [], []), reach)


def _reach(program: str, subcommands: list[str], arguments: Arguments) -> Reach:
    if program in words.CLIENTS or subcommands[:1] == ["cloud"]:
        return Reach.CERTAIN
    texts = {operand.text for operand in arguments.operands}
    # A web address among the operands is mostly something to fetch; any other scheme names a bucket or a server.
    addresses = _addresses(arguments.options | {text for text in texts if not text.startswith(("http", "git", "file"))})
    is_likely = (
        not all(map(is_loopback, addresses))
        or any(map(_ACCOUNT.fullmatch, arguments.options))
        or any(map(_PRODUCTION.fullmatch, texts))
        or (program not in words.SERVICES and not words.SERVICES.isdisjoint(pieces(program)))  # as in `aws-nuke`
    )
    return Reach.LIKELY if is_likely else Reach.UNKNOWN


def _addresses(given: set[str]) -> list[str]:
    return [found[1] for word in given if (found := _ADDRESS.fullmatch(word[:500]))]


def _acts_here(phrase: Phrase, subcommand: str, command: Command, arguments: Arguments) -> bool:
    """Whether the verb's object is a thing of this machine, or a file that is not sent anywhere."""
    nouns = [*phrase.before, *phrase.after]
    if phrase.verb in words.SENDS or phrase.verb in words.PAYS:
        return names_any(nouns, words.SENT_HERE)
    if names_any(nouns, words.ON_THIS_MACHINE):
        return True
    texts = [operand.text for operand in arguments.operands if operand.certain]
    objects = texts[texts.index(subcommand) + 1 :] if subcommand in texts else []
    if phrase.before[-1:] == ["run"] and not objects:  # a task or a filter of that name
        return True
    objects += Options(command.args, _INPUT).values(_INPUT)
    return any(_FILE.fullmatch(word) or ("/" in word and os.path.exists(command.scope.path(word))) for word in objects)


def _stays_here(command: Command, arguments: Arguments) -> bool:
    """Whether an option, or every address that the command is given, keeps it on this machine."""
    if any(map(_STAYS_HERE.fullmatch, arguments.options)) or any(map(_LOCAL_CLUSTER.fullmatch, command.args)):
        return True
    prefix = "".join(pieces(command.program)[:1]).upper()[:4]
    settings = {value for name, value in command.scope.variables.items() if prefix and name.startswith(prefix)}
    addresses = _addresses(arguments.options | settings | {operand.text for operand in arguments.operands})
    if command.program in words.CLIENTS:  # a bare `--host` may be a setting of the thing that is made
        addresses = [address for address in addresses if ":" in address]
    return bool(addresses) and all(map(is_loopback, addresses))
