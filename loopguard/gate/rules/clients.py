"""The rule for a program or a subcommand that no table knows: it is judged by the verb in its words."""

import re
from itertools import pairwise

from loopguard.gate.calls import Held
from loopguard.gate.places import Disk
from loopguard.gate.rules import databases
from loopguard.gate.rules import vocabulary as words
from loopguard.gate.rules.destinations import FILE, has_an_address, is_own, reach_of, stays_here
from loopguard.gate.rules.table import Arguments, Operand
from loopguard.gate.rules.vocabulary import Phrase, Reach, judge_phrase, names_any, split_name, verb_index
from loopguard.shell.model import Command, is_known

_MAX_SUBCOMMANDS = 8
_MAX_COMPOUND_AT = 3  # later on, `delete-me` is a name, except among a known client's many subcommands
_WORD = re.compile(r"[A-Za-z][A-Za-z\d]*(?:[-_:.]{1,2}[A-Za-z\d]+)*")
_PATH = re.compile(r"[\w-]+/[\w-]+")
_PUBLISHES = ("publish", "unpublish", "upload", "push", "yank", "deprecate", "undeprecate")
_IN_A_NAME = ("publish", "deploy", "upload", "uploader", "send", "nuke", "destroy", "delete")
_PREFIXES = ("batch", "bulk", "force", "admin", "mass", "hard")
_AWS_READS = ("head", "scan", "query", "select", "filter", "presign", "check", "test", "simulate", "estimate")
_BEFORE_SQL = frozenset({"-e", "-c", "-q", "--execute", "--command", "--query", "--sql", "query", "sql", "execute"})
_AS_AN_OPTION = words.DESTROYS - {"rm"} | frozenset(
    {"remove", "publish", "deploy", "upload", "push", "send", "broadcast", "create", "alter"}
)
_ENDS_A_NAME = re.compile(r"[\w-]+?(modify|update|set|add|put|cancel|del|produce)r?(?:\.sh)?")
_NAMES_LOCAL_WORK = words.READS | words.WORKS_HERE | words.SENT_HERE | {"cache", "virtualenv"}
_METHOD = re.compile(r"(?:-X|--(?:http-)?method|--request)=(GET|POST|PUT|PATCH|DELETE)")
_PROCEDURE = re.compile(r"\w+(?:\.\w+)+[./]([A-Z]\w+)")  # as in `shop.v1.Orders/DeleteOrder`
_RECIPIENT = re.compile(r"--(?:to|recipient|channel)=(?:.+@.+\..+|\+\d{7,}|#\w.*)")
_SIGNS_IN = re.compile(r"(?:(?:auth|account|user)[ :])?(?:login|signin)(?! status| list)(?: .*)?")
_SHOWS_A_SECRET = re.compile(r"(?:\S+ ){0,2}secrets?[ :](?:get|show|read|reveal|download|export)(?: .*)?|auth[ :]token")
_ONLY_VERBS = words.DESTROYS | words.REMOVES | {"list", "show", "describe", "create", "update", "deploy"}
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
    operation = [piece for piece in split_name("".join(subcommands[1:2])) if piece not in _PREFIXES]
    if operation and operation[0] not in words.READS and operation[0] not in _AWS_READS:
        raise Held(f"aws {subcommands[0]} {subcommands[1]} changes live infrastructure")


def _judge(command: Command, arguments: Arguments) -> None:
    program = command.program
    args = [part for word in command.args for part in (word.split("=", 1) if word.startswith("--") else [word])]
    sql = [text for before, text in pairwise(args) if before in _BEFORE_SQL and " " in text and databases.is_sql(text)]
    if sql and not any(map(FILE.fullmatch, args)):
        databases.check_sql(program, "\n;".join(sql), has_an_address(command, arguments))
    if method := next(filter(None, map(_METHOD.fullmatch, sorted(arguments.options))), None):
        if method[1] != "GET":
            judge_phrase(f"{program} {method[0]}", Phrase("send", [], []), Reach.UNKNOWN)
        return
    subcommands = _subcommands(arguments.operands)
    _judge_credentials(program, " ".join(subcommands))
    phrase, subcommands = _phrase(subcommands, program)
    if phrase is None or phrase.verb in words.RUNS:
        _judge_without_verb(command, arguments)
    if phrase and phrase.verb in words.ACTING:
        reach = reach_of(command, arguments, phrase, _objects(subcommands[-1], arguments))
        judge_phrase(" ".join([program, *subcommands]), phrase, reach)


def _judge_credentials(program: str, subcommands: str) -> None:
    if _SIGNS_IN.fullmatch(subcommands):
        raise Held(f"{program} signs in to an account", "missing")
    if _SHOWS_A_SECRET.fullmatch(subcommands):
        raise Held(f"{program} reads a stored credential", "missing")


def _phrase(subcommands: list[str], program: str) -> tuple[Phrase | None, list[str]]:
    """The verb with its nouns, and the subcommands up to the one that holds it."""
    places: list[int] = []
    sequence: list[str] = []
    for place, word in enumerate(subcommands):
        own = _words_of(word, may_be_compound=program in words.CLIENTS or place < _MAX_COMPOUND_AT)
        if _is_a_noun(own, subcommands[place + 1 :], program):
            own = [piece for piece in own if piece not in words.VERBS]
        is_a_name = len(own) > 1 and own[0] not in words.PLAIN_READS and not words.VERBS.isdisjoint(sequence)
        if not is_a_name:  # as the branch is in `pr merge find-bug`
            places += [place] * len(own)
            sequence += own
    index = verb_index(sequence)
    if index is None:
        return None, []
    place, before = places[index], sequence[:index]
    after = sequence[index + 1 : index + places[index:].count(place)]
    verb = "create" if sequence[index] == "new" and before else sequence[index]
    if after and not before:  # `remove-user` is `user remove`
        before = after
    elif not before and verb != "add":  # the kind of thing follows, as in `delete cluster`
        after = split_name("".join(subcommands[place + 1 : place + 2]))[:1]
    return Phrase(verb, before, after), subcommands[: place + 1]


def _is_a_noun(own: list[str], later: list[str], program: str) -> bool:
    """Whether a subcommand only looks like a verb, as in `record-set list` and a client's `bundle destroy`."""
    if program == "az":  # it takes no operands, so its verb comes last
        return bool(later)
    if program == "gcloud" and words.VERBS.isdisjoint(own[:1]):  # its verbs start a word, unlike in `project-info`
        return True
    if _ONLY_VERBS.isdisjoint(later[:2]):
        return False
    if len(own) > 1:
        return own[0] not in (*words.PLAIN_READS, "can")
    return program in words.CLIENTS and words.WORKS_HERE.issuperset(own)


def _subcommands(operands: list[Operand]) -> list[str]:
    """The operands that may be subcommands. The words after a file are that file's arguments."""
    found: list[str] = []
    for index, operand in enumerate(operands[: 2 * _MAX_SUBCOMMANDS]):
        if operand.certain and (FILE.fullmatch(operand.text) or (index == 0 and _PATH.fullmatch(operand.text))):
            break
        following = [later.text for later in operands[index + 1 : index + 2] if later.certain]
        # After an option, a word may be its value. It is a subcommand if an object follows it, and no other verb.
        is_subcommand = operand.certain or (following and (operand.text in words.ACTING or not found))
        if not operand.certain and operand.text in words.VERBS and words.VERBS.intersection(following):
            is_subcommand = False
        if is_subcommand and _WORD.fullmatch(operand.text[:200]):
            found.append(operand.text)
    return found[:_MAX_SUBCOMMANDS]


def _words_of(word: str, may_be_compound: bool) -> list[str]:
    """The words of a subcommand. A compound has its verb at one end, and `pre-push` and `post-build` name hooks."""
    if "." in word and word.rpartition(".")[2] not in words.VERBS:  # `deploy.yaml` is a file, unlike `vm.destroy`
        return ["gen"] if "gen" in word.split(".") else []  # what follows `gen.model` is a name
    if word.isalpha() and word.istitle():  # the name of a class or a test
        return []
    found = []
    for part in word.split(":"):
        own = [piece for piece in split_name(part) if piece not in _PREFIXES]
        if len(own) > 1:
            is_hook = own[0] == "pre" or (own[0] == "post" and not names_any(own, words.ON_A_SERVICE))
            if is_hook or not may_be_compound:
                continue
            own = [piece for at, piece in enumerate(own) if at in (0, len(own) - 1) or piece not in words.ACTING]
        found += own
    return found


def _judge_without_verb(command: Command, arguments: Arguments) -> None:
    """The verb may be in the program's name, as in `cpan-upload`, or be an option, as in `kafka-topics --delete`."""
    program, name = command.program, split_name(command.program)
    if names_any(name, _NAMES_LOCAL_WORK):
        return
    for verb in name:
        if verb in _IN_A_NAME and (len(name) > 1 or verb in ("publish", "deploy")):
            judge_phrase(program, Phrase(verb.removesuffix("er"), [], []), Reach.UNKNOWN)
    if any(_RECIPIENT.fullmatch(option[:200]) for option in arguments.options):
        judge_phrase(program, Phrase("send", [], []), Reach.UNKNOWN)
    # The rest is said by local tools too, so it needs an address.
    options = {option[2:] for option in arguments.options}
    said = sorted(_AS_AN_OPTION.intersection(options))
    is_on_a_service = names_any([*name, *options], words.ON_A_SERVICE) if said else False
    if ending := _ENDS_A_NAME.fullmatch(program[:100]):
        said.append(ending[1])
    procedures = (_PROCEDURE.fullmatch(operand.text[:200]) for operand in arguments.operands)
    said += [split_name(procedure[1])[0] for procedure in procedures if procedure]
    if said and (is_on_a_service or has_an_address(command, arguments)):
        judge_phrase(f"{program} ({said[0]})", Phrase(said[0], [], []), Reach.LIKELY)


def _objects(subcommand: str, arguments: Arguments) -> list[str]:
    texts = [operand.text for operand in arguments.operands if operand.certain]
    return texts[texts.index(subcommand) + 1 :] if subcommand in texts else []
