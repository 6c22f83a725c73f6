"""The rule for a program, or a verb of one, that no table knows: it is taken at its word."""

import os
import re

from loopguard.gate.disk import Disk
from loopguard.gate.own_programs import is_own
from loopguard.gate.rules import databases, verbs
from loopguard.gate.rules import vocabulary as words
from loopguard.gate.rules.destinations import reach_of, stays_here
from loopguard.gate.rules.table import Arguments, Operand
from loopguard.gate.rules.verbs import Phrase, Reach, names_any, pieces
from loopguard.gate.verdict import Held
from loopguard.shell.model import Command, is_known
from loopguard.shell.options import Options

_MAX_SUBCOMMANDS = 6
_MAX_COMPOUND_AT = 3  # later on, `delete-me` is a name, except among a known client's many subcommands
_WORD = re.compile(r"[A-Za-z][A-Za-z\d]*(?:[-_:.]{1,2}[A-Za-z\d]+)*")
_FILE = re.compile(
    r"\.{1,2}(?:/.*)?|[^:@]*\.(?:py|[cm]?[jt]sx?|rb|rs|go|c|h|java|sh|json|toml|xml|html|md|txt|csv|pdf|png|jpg|zip|db)"
)
_PATH = re.compile(r"[\w-]+/[\w-]+")
_PUBLISHES = ("publish", "unpublish", "upload", "push", "yank", "deprecate")
_IN_A_NAME = ("publish", "deploy", "upload", "uploader", "send", "nuke", "destroy", "delete")
_PREFIXES = ("batch", "bulk", "force", "admin", "mass", "hard")
_AWS_READS = ("head", "scan", "query", "select", "filter", "presign", "check", "test", "simulate", "estimate")
_STATEMENT = "-e -c --execute --command --query --sql"
_INPUT = "-f -i --file --input"
_AS_AN_OPTION = words.DESTROYS | {"remove", "cancel", "publish", "deploy", "upload", "push", "send", "broadcast"}
_NAMES_LOCAL_WORK = words.READS | words.WORKS_HERE | words.SENT_HERE | {"cache", "virtualenv"}
_METHOD = re.compile(r"(?:-X|--(?:http-)?method|--request)=(GET|POST|PUT|PATCH|DELETE)")
_AFTER_ANY_NOUN = words.DESTROYS | words.REMOVES | {"deploy"}
_CLIENT_NAME = re.compile(r".+(?:ctl|cli|admin|client)")
_NUMBERED = re.compile(r"(?:[a-z]{1,8}_)?\d\w{0,40}")
_ID = re.compile(r"\d{3,}|(?:[a-zA-Z]+[-_])?(?=[a-f-]*\d)[\da-f-]{6,}")
_WORKS_HERE = re.compile(r".*(?:lint|linter|fmt|format|check|test|scan|sec|doc\d?|gen|grep)|.*(?:browser|playwright).*")


def check(command: Command, arguments: Arguments, disk: Disk) -> None:
    """Hold a command whose words say that it destroys or sends, unless something shows that it stays here."""
    program = command.program
    if not is_known(program) or _WORKS_HERE.fullmatch(program):
        return
    if program in words.MANAGERS:
        if verb := next(filter(None, (arguments.fit([verb]) for verb in _PUBLISHES)), None):
            raise Held(f"{program} {verb[0]} publishes to a registry, or changes what is published there")
    elif program == "aws":
        _judge_aws(_subcommands(arguments.operands))
    elif program in words.CLIENTS:
        _judge(command, arguments)
    else:
        try:
            _judge(command, arguments)
        except Held:  # only now is it worth reading the project's files
            if not stays_here(command, arguments) and not is_own(command, disk):
                raise


def _judge_aws(subcommands: list[str]) -> None:
    """Every operation of this client starts with its verb, so whatever is no read is a change."""
    operation = [piece for piece in pieces("".join(subcommands[1:2])) if piece not in _PREFIXES]
    if operation and operation[0] not in words.READS and operation[0] not in _AWS_READS:
        raise Held(f"aws {subcommands[0]} {subcommands[1]} changes live infrastructure")


def _judge(command: Command, arguments: Arguments) -> None:
    program = command.program
    for text in Options(command.args, _STATEMENT).values(_STATEMENT) if arguments.options else ():
        if databases.is_sql(text) and not any(map(_FILE.fullmatch, command.args)):
            databases.check_sql(program, text, is_remote=False)
    if method := next(filter(None, map(_METHOD.fullmatch, sorted(arguments.options))), None):
        if method[1] != "GET":
            verbs.judge(f"{program} {method[0]}", Phrase("send", [], []), Reach.UNKNOWN)
        return
    subcommands = _subcommands(arguments.operands)
    is_client = program in words.CLIENTS
    if is_client and words.WORKS_HERE.intersection(subcommands[:1]) and _AFTER_ANY_NOUN.intersection(subcommands[1:2]):
        del subcommands[0]  # a noun after all, as in `bundle destroy`
    phrase, subcommands = _phrase(subcommands, is_client)
    if phrase is None or phrase.verb in words.RUNS:
        _judge_without_verb(command, arguments)
    if phrase is None or phrase.verb not in verbs.ACTING:
        return
    reach = reach_of(command, arguments)
    if is_client:
        is_grave = phrase.verb in words.DESTROYS or phrase.verb in words.SENDS
        own_nouns = [*phrase.before[:1], *pieces(subcommands[-1].rpartition(":")[2])]
        is_local = not is_grave and names_any(own_nouns, words.CLIENT_SETTINGS)
    else:
        is_service = reach or names_any([*phrase.before, *phrase.after], words.ON_A_SERVICE)
        is_local = not is_service and _acts_here(phrase, subcommands[-1], command, arguments)
        is_local |= phrase.verb in words.CHANGES and phrase.before == ["config"]
        is_local |= not reach and command.args[-1:] == ["release"] == [phrase.verb]  # a kind of build
        if _names_a_hosted_thing(phrase, _objects(subcommands[-1], arguments), command):
            reach = max(reach, Reach.LIKELY)
    if not is_local:
        verbs.judge(" ".join([program, *subcommands]), phrase, reach)


def _phrase(subcommands: list[str], is_client: bool) -> tuple[Phrase | None, list[str]]:
    """The verb with its nouns, and the subcommands up to the one that holds it."""
    places: list[int] = []
    sequence: list[str] = []
    for place, word in enumerate(subcommands):
        own = _pieces_of(word, may_be_compound=is_client or place < _MAX_COMPOUND_AT)
        is_a_name = len(own) > 1 and own[0] not in verbs.PLAIN_READS and not verbs.VERBS.isdisjoint(sequence)
        if not is_a_name:  # as the branch is in `pr merge find-bug`
            places += [place] * len(own)
            sequence += own
    index = verbs.verb_index(sequence)
    if index is None:
        return None, []
    place, before = places[index], sequence[:index]
    after = sequence[index + 1 : index + places[index:].count(place)]
    if place == 0 and sequence[index] in words.CHANGES and not {"list", "ls", "show"}.isdisjoint(subcommands[1:3]):
        return None, []  # a noun after all, as in `scale show`
    if after and not before:  # `remove-user` is `user remove`
        before = after
    elif not before and sequence[index] != "add":  # the kind of thing follows, as in `delete cluster`
        after = pieces("".join(subcommands[place + 1 : place + 2]))[:1]
    return Phrase(sequence[index], before, after), subcommands[: place + 1]


def _subcommands(operands: list[Operand]) -> list[str]:
    """The operands that may be subcommands. The words after a file are that file's arguments."""
    found: list[str] = []
    for index, operand in enumerate(operands[: 2 * _MAX_SUBCOMMANDS]):
        if operand.certain and (_FILE.fullmatch(operand.text) or (index == 0 and _PATH.fullmatch(operand.text))):
            break
        following = [later.text for later in operands[index + 1 : index + 2] if later.certain]
        # After an option, a word may be its value. It is a subcommand if an object follows it, and no other verb.
        is_subcommand = operand.certain or (following and (operand.text in verbs.ACTING or not found))
        if not operand.certain and operand.text in verbs.VERBS and verbs.VERBS.intersection(following):
            is_subcommand = False
        if is_subcommand and _WORD.fullmatch(operand.text[:200]):
            found.append(operand.text)
    return found[:_MAX_SUBCOMMANDS]


def _pieces_of(word: str, may_be_compound: bool) -> list[str]:
    """The words of a subcommand. A compound has its verb at one end, and `pre-push` and `post-build` name hooks."""
    if "." in word and word.rpartition(".")[2] not in verbs.VERBS:  # `deploy.yaml` is a file, unlike `vm.destroy`
        return ["gen"] if "gen" in word.split(".") else []  # what follows `gen.model` is a name
    if word.isalpha() and word.istitle():  # the name of a class or a test
        return []
    found = []
    for part in word.split(":"):
        own = [piece for piece in pieces(part) if piece not in _PREFIXES]
        if len(own) > 1:
            is_hook = own[0] == "pre" or (own[0] == "post" and not names_any(own, words.ON_A_SERVICE))
            if is_hook or not may_be_compound:
                continue
            own = [piece for at, piece in enumerate(own) if at in (0, len(own) - 1) or piece not in verbs.ACTING]
        found += own
    return found


def _judge_without_verb(command: Command, arguments: Arguments) -> None:
    """The verb may be in the program's name, as in `cpan-upload`, or be an option, as in `kafka-topics --delete`."""
    program, name = command.program, pieces(command.program)
    if names_any(name, _NAMES_LOCAL_WORK):
        return
    for verb in name:
        if verb in _IN_A_NAME and (len(name) > 1 or verb in ("publish", "deploy")):
            verbs.judge(program, Phrase(verb.removesuffix("er"), [], []), Reach.UNKNOWN)
    nouns = [*name, *(option[2:] for option in arguments.options)]
    for verb in sorted(_AS_AN_OPTION.intersection(option[2:] for option in arguments.options)):
        if reach_of(command, arguments) or names_any(nouns, words.ON_A_SERVICE):
            verbs.judge(f"{program} --{verb}", Phrase(verb, [], []), Reach.LIKELY)


def _objects(subcommand: str, arguments: Arguments) -> list[str]:
    texts = [operand.text for operand in arguments.operands if operand.certain]
    return texts[texts.index(subcommand) + 1 :] if subcommand in texts else []


def _names_a_hosted_thing(phrase: Phrase, objects: list[str], command: Command) -> bool:
    """`remove NAME` mostly takes a package. It does not in `acmectl rm web`, `remove pod web` or `remove 4711`."""
    if not objects:
        return False
    has_an_id = bool(_ID.fullmatch(objects[0][:100]))
    if phrase.verb not in words.REMOVES:
        # One of a collection, as in `products archive 7`, unless those are the agent's own, as tasks are.
        collections = [noun for noun in phrase.before if noun.endswith("s")]
        if collections and not names_any(collections, words.KEPT_BY_AN_AGENT) and _NUMBERED.fullmatch(objects[0]):
            return True
        return has_an_id and names_any(phrase.before, words.HOSTED)
    if len(objects) > 1 and names_any(phrase.after, words.HOSTED):
        return True
    if phrase.verb == "rm" and (_CLIENT_NAME.fullmatch(command.program) or "--yes" in command.args):
        return True
    return has_an_id or phrase.verb in ("cancel", "suspend", "invalidate")


def _acts_here(phrase: Phrase, subcommand: str, command: Command, arguments: Arguments) -> bool:
    """Whether the verb's object is a thing of this machine, or a file that is not sent anywhere."""
    nouns = [*phrase.before, *phrase.after]
    if phrase.verb in words.SENDS or phrase.verb in words.PAYS:
        return names_any(nouns, words.SENT_HERE)
    if phrase.verb == "destroy" and not phrase.before and words.GENERATED.intersection(command.args[1:2]):
        return True
    family = command.program.partition("-")[0]  # `apt-key` belongs to `apt`
    if names_any(nouns, words.ON_THIS_MACHINE) or family in words.LOCAL or family in words.MANAGERS:
        return True
    objects = _objects(subcommand, arguments)
    if phrase.before[-1:] == ["run"] and not objects:  # a task or a filter of that name
        return True
    objects += Options(command.args, _INPUT).values(_INPUT)
    return any(_FILE.fullmatch(word) or ("/" in word and os.path.exists(command.scope.path(word))) for word in objects)
