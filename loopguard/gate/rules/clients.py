"""The rule for a program or a subcommand that no table knows: it is judged by the verb in its words.

Its name, its nouns, its options and the project's files tell where it acts.
"""

import os
import posixpath
import re
from itertools import pairwise

from loopguard.gate.calls import Held
from loopguard.gate.places import Disk, is_loopback
from loopguard.gate.rules import databases
from loopguard.gate.rules import vocabulary as words
from loopguard.gate.rules.table import Arguments, Operand
from loopguard.gate.rules.vocabulary import Phrase, Reach, judge_phrase, names_any, split_name, verb_index
from loopguard.project.packages import Package
from loopguard.shell.model import Command, Options, is_known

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

_FILE = re.compile(
    r"\.{1,2}(?:/.*)?|[^:@]*\.(?:py|[cm]?[jt]sx?|rb|rs|go|c|h|java|sh|json|toml|xml|html|md|txt|csv|pdf|zip|db"
    r"|png|jpe?g|gif|webp|svg|mp[34]|wav)"
)
_INPUT = "-f -i --file --input"
_VERSION = re.compile(r"v?\d+(?:\.\d+){1,2}(?:-[\w.]+)?|major|minor")
_STAGE = r"--?(?:e|env|environment|stage|profile|context|target|network)="
_LOCAL = re.compile(
    r"--(?:local(?:-only)?|offline|check|plan|preview-only|simulate|validate-only|list|no-(?:push|publish|upload))"
    rf"|{_STAGE}local\w*|--network=(?:development|hardhat|anvil)|(?:--[\w-]+=)?(?:kind-.+|k3d-.+|minikube|docker-desktop)"
)

# Each of these alone shows a service: an account, a live stage, or a domain, mail address or IP address elsewhere.
_ADDRESS = re.compile(
    r"--(?:region|zone(?:-id)?|org(?:anization)?|account(?:-id)?|tenant|subscription|team|api-?key|remote|linked|prod"
    r"|bucket|(?:instance|machine|gpu)-type|cluster(?:-name|-id)?|(?:[\w-]+-)?token)|--(?:to|email)=.+@.+"
    rf"|{_STAGE}(?i:prod|staging|live|mainnet).*|(?:.*[/.]|@|-[\w-]+=)?prod(?:uction)?(?:/.*)?"
    r"|(?:[\w.+-]+@)?(?:(?:[a-z\d-]+\.)+(?:com|net|org)|(?:[a-z\d-]+\.){2,}(?:io|cloud|internal))(?::\d+)?"
    r"|(?!127\.|0\.)\d+(?:\.\d+){3}(?::\d+)?"
)
_HOST_OPTION = re.compile(
    r"--?(?:[\w.-]*(?:host|server|[uU]rl|uri|endpoint|addr|address|broker|node|conn|instance)s?|[hHs])=(\S+)"
)
_ID_OPTION = re.compile(r"--([a-z]+)(?:[-_]id|Id)=.*\d.*")
_URL = re.compile(r"(?:-[\w-]+=)?(\w+://\S+)")
# A web address is mostly something to fetch. Any other scheme names a bucket or a server.
_STORE = re.compile(r"(?:-[\w-]+=)?((?!http|git|file|sqlite)\w{2,}:/\S+)")

# Each of these is one sign of a service.
_CLIENT_NAME = re.compile(r".+(?:ctl|cli|adm|admin|client)")
_PLURAL = re.compile(r"[a-z]{2,}[^suioj]s")
_ID = re.compile(r"\d+|[A-Z]+-\d+|(?:[a-zA-Z]+[-_])?(?=[a-f-]*\d)[\da-f-]{6,}|[a-z]{1,8}_(?=[a-zA-Z]*\d)[a-zA-Z\d]+")
_CONFIRMS = frozenset({"--force", "--confirm", "--execute"})  # not `--yes`, which an agent gives to any program
_NAMES_A_RECORD = frozenset({"--id", "--name", "--title", "--description", "--project", "--app", "-a", "--namespace"})

# The project's own programs, which the agent runs in order to test them.
_INSTALLED = re.compile(r"/(?:node_modules|\.?venv|vendor)/")
_PLACES = ("{}", "{}.py", "src/{}", "src/{}.py", "lib/{}", "bin/{}", "exe/{}", "cmd/{}", "src/bin/{}.rs")
_WORKSPACES = ("packages/{}", "crates/{}", "apps/{}")
# For each manifest but package.json, how it declares a package or a program of some name.
_DECLARATIONS = {
    "pyproject.toml": r"""^name\s*=\s*["']NAME["']|^["']?NAME["']?\s*=\s*["'][\w.]+:[\w.]+["']""",
    "setup.cfg": r"^\s*NAME\s*=\s*[\w.]+:\w",
    "setup.py": r"""["']NAME\s*=\s*[\w.]+:\w""",
    "Cargo.toml": r'^name\s*=\s*"NAME"',
    "go.mod": r"^module\s+(?:\S+/)?NAME(?:/v\d+)?$",
}
_SIGNS_OF_A_PROGRAM = ("__init__.py", "__main__.py", "main.go", "package.json", "Cargo.toml", "pyproject.toml")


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
            if not _stays_here(command, arguments) and not is_own(command, disk):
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
    if sql and not any(map(_FILE.fullmatch, args)):
        is_remote = _has_an_address(command, arguments)
        databases.check_statements(program, "\n;".join(sql), "remote" if is_remote else "unnamed")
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
        reach = _reach_of(command, arguments, phrase, _objects(subcommands[-1], arguments))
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
        if operand.certain and (_FILE.fullmatch(operand.text) or (index == 0 and _PATH.fullmatch(operand.text))):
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
    if said and (is_on_a_service or _has_an_address(command, arguments)):
        judge_phrase(f"{program} ({said[0]})", Phrase(said[0], [], []), Reach.LIKELY)


def _objects(subcommand: str, arguments: Arguments) -> list[str]:
    texts = [operand.text for operand in arguments.operands if operand.certain]
    return texts[texts.index(subcommand) + 1 :] if subcommand in texts else []


def _reach_of(command: Command, arguments: Arguments, phrase: Phrase, objects: list[str]) -> Reach:
    """How sure it is that the phrase, which `objects` follow, is carried out by a service."""
    if _is_own_setting(phrase) or _is_download(phrase, objects):
        return Reach.HERE
    if command.program in words.CLIENTS or "".join(command.args[:1]).partition(":")[0] == "cloud":
        return Reach.CERTAIN
    if _has_an_address(command, arguments) or names_any(phrase.nouns, words.ON_A_SERVICE):
        return Reach.LIKELY
    if phrase.verb == "release" and any(map(_VERSION.fullmatch, objects[:1])):  # with none, it is a kind of build
        return Reach.LIKELY
    if _acts_here(command, phrase, objects):
        return Reach.HERE
    return Reach(min(_count_signs(command, arguments, phrase, objects), Reach.LIKELY))


def _has_an_address(command: Command, arguments: Arguments) -> bool:
    """Whether the command names an account, a live stage, another host, or a record by its id."""
    program, given = command.program, _given(arguments)
    hosts = [*_hosts(given), *_found(_STORE, given), *_found(_URL, _settings(command))]
    return (
        not all(map(is_loopback, hosts))
        or any(map(_ADDRESS.fullmatch, given))
        or not words.KEPT_BY_AN_AGENT.union(words.LOCAL_KEYS).issuperset(_found(_ID_OPTION, given))
        or (program not in words.SERVICES and not words.SERVICES.isdisjoint(split_name(program)))  # as in `aws-nuke`
    )


def _stays_here(command: Command, arguments: Arguments) -> bool:
    """Whether an option, or the server that the command is told to use, keeps it on this machine."""
    given = _given(arguments)
    valued = {word.partition("=")[0] for word in given if "=" in word} & {"--plan", "--list"}  # as in `--plan large`
    if any(map(_LOCAL.fullmatch, given - valued)) or command.program.endswith("local"):  # as `awslocal` does
        return True
    hosts = _hosts(given) + _found(_URL, _settings(command))
    hosts += [word for word in given if re.fullmatch(r"(?:localhost|127[\d.]+):\d+", word)]
    if not given.isdisjoint(("POST", "PUT", "PATCH", "DELETE")):  # a request, whose URL is its server
        hosts += _found(_URL, given)
    return bool(hosts) and all(map(is_loopback, hosts + _found(_URL, given)))


def _count_signs(command: Command, arguments: Arguments, phrase: Phrase, objects: list[str]) -> int:
    """Clients of services say `acmectl apps update 7 --yes`, where a local tool says `acme update left-pad`."""
    if not phrase.before:
        objects = [word for word in objects if not (word.isdecimal() and len(word) < 3)]  # a version, or a count
    has_an_id = any(_ID.fullmatch(word[:100]) for word in objects[:2])
    is_hosted = names_any(phrase.nouns, words.HOSTED)
    operates = phrase.verb in words.OPERATES
    applies_a_file = phrase.verb in ("apply", "create", "replace") and "-f" in arguments.options
    names_its_kind = phrase.before or (is_hosted and len(objects) > 1)  # as in `remove pod web`
    if not (names_its_kind or has_an_id or operates or applies_a_file):
        return 0
    signs = (
        has_an_id,
        applies_a_file,
        is_hosted,
        operates or (bool(phrase.before) and phrase.verb not in words.EVERYDAY),
        len(phrase.before) > 1 or any(map(_PLURAL.fullmatch, phrase.before)),
        bool(_CLIENT_NAME.fullmatch(command.program)),
        not _CONFIRMS.isdisjoint(arguments.options),
        not _NAMES_A_RECORD.isdisjoint(arguments.options),
    )
    return sum(signs)


def _acts_here(command: Command, phrase: Phrase, objects: list[str]) -> bool:
    """Whether the verb's object is a thing of this machine, or a file that is not sent anywhere."""
    verb, nouns = phrase.verb, phrase.nouns
    if verb in words.SENDS or verb in words.PAYS:
        return names_any(nouns, words.SENT_HERE) or (verb == "rollback" and "migration" in nouns)
    generates = verb in ("create", "add") or (verb == "destroy" and not phrase.before)
    if generates and not words.GENERATED.isdisjoint(nouns) and not command.program.endswith("ctl"):
        return True
    if command.program in words.SERVICES and phrase.is_held_alone:  # its branches and add-ons are the service's
        return False
    family = command.program.partition("-")[0]  # `apt-key` belongs to `apt`
    if family in words.LOCAL or family in words.MANAGERS:
        return True
    if names_any(nouns, words.ON_THIS_MACHINE) or (not phrase.is_held_alone and names_any(nouns, words.PLANS)):
        return True
    if phrase.before[-1:] == ["run"] and not objects:  # a task or a filter of that name
        return True
    if not phrase.before and any(map(_VERSION.fullmatch, objects[:1])):  # an installed version
        return True
    if verb in ("put", "import", "apply", "restore"):  # its file is input
        return False
    files = [*objects, *Options(command.args, _INPUT).values(_INPUT)]
    return any(_FILE.fullmatch(word) or ("/" in word and os.path.exists(command.scope.path(word))) for word in files)


def _is_own_setting(phrase: Phrase) -> bool:
    """Whether it changes what a client keeps for itself, as `config set` and `org set-default` do."""
    if phrase.is_held_alone or (phrase.verb in words.REMOVES and names_any(phrase.after, words.ON_A_SERVICE)):
        return False
    return names_any([*phrase.before[:1], " ".join(phrase.after)], words.CLIENT_SETTINGS)


def _is_download(phrase: Phrase, objects: list[str]) -> bool:
    is_copy = phrase.verb in words.COPIES and phrase.verb != "mv" and len(objects) > 1
    return is_copy and bool(_STORE.fullmatch(objects[0])) and ":" not in objects[-1]


def _settings(command: Command) -> set[str]:
    """The values of the program's own variables: `ACME_URL` is a setting of `acmectl`."""
    prefix = "".join(split_name(command.program)[:1]).upper()[:4]
    return {value for name, value in command.scope.variables.items() if prefix and name.startswith(prefix)}


def _given(arguments: Arguments) -> set[str]:
    return {word[:500] for word in (*arguments.options, *(operand.text for operand in arguments.operands))}


def _hosts(given: set[str]) -> list[str]:
    return [host for host in _found(_HOST_OPTION, given) if re.search(r"[.:]|localhost", host)]


def _found(pattern: re.Pattern[str], given: set[str]) -> list[str]:
    return [found[1] for word in given if (found := pattern.fullmatch(word))]


def is_own(command: Command, disk: Disk) -> bool:
    """Whether the program lies in the project or the temp folder, or the project builds one of this name."""
    word, scope = command.argv[0], command.scope
    if "/" in word and not _INSTALLED.search(f"/{word}"):
        path = scope.path(word)
        return not word.startswith("/") or disk.in_project(path) or disk.in_temp(path)
    if not disk.project or scope.remote:
        return False
    name = command.program.partition(".")[0]  # `python -m app.cli`
    if name == posixpath.basename(disk.project[0]):
        return True
    for folder in dict.fromkeys([scope.cwd, disk.project[0]]):
        if disk.in_project(folder) and (_holds(folder, name) or _declares(folder, name, command, disk)):
            return True
    return False


def _holds(folder: str, name: str) -> bool:
    """A folder counts only with code in it: `vault/` may hold no more than the settings for that program."""
    for place in (*_PLACES, *_WORKSPACES):
        for spelling in {name, name.replace("-", "_")}:
            path = posixpath.join(folder, place.format(spelling))
            if os.path.isfile(path) or any(os.path.isfile(f"{path}/{sign}") for sign in _SIGNS_OF_A_PROGRAM):
                return True
    return False


def _declares(folder: str, name: str, command: Command, disk: Disk) -> bool:
    for manifest, pattern in _DECLARATIONS.items():
        text = disk.text(posixpath.join(folder, manifest), command.scope)
        if text and re.search(pattern.replace("NAME", re.escape(name)), text, re.MULTILINE):
            return True
    return name in Package(disk.text(posixpath.join(folder, "package.json"), command.scope) or "").programs
