"""Where an unlisted program acts, as far as its name, its nouns, its options and the project's files tell."""

import os
import posixpath
import re

from loopguard.gate.places import Disk, is_loopback
from loopguard.gate.rules import vocabulary as words
from loopguard.gate.rules.table import Arguments
from loopguard.gate.rules.vocabulary import Phrase, Reach, names_any, split_name
from loopguard.project.package import Package
from loopguard.shell.model import Command, Options

FILE = re.compile(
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


def reach_of(command: Command, arguments: Arguments, phrase: Phrase, objects: list[str]) -> Reach:
    """How sure it is that the phrase, which `objects` follow, is carried out by a service."""
    if _is_own_setting(phrase) or _is_download(phrase, objects):
        return Reach.HERE
    if command.program in words.CLIENTS or "".join(command.args[:1]).partition(":")[0] == "cloud":
        return Reach.CERTAIN
    if has_an_address(command, arguments) or names_any(phrase.nouns, words.ON_A_SERVICE):
        return Reach.LIKELY
    if phrase.verb == "release" and any(map(_VERSION.fullmatch, objects[:1])):  # with none, it is a kind of build
        return Reach.LIKELY
    if _acts_here(command, phrase, objects):
        return Reach.HERE
    return Reach(min(_count_signs(command, arguments, phrase, objects), Reach.LIKELY))


def has_an_address(command: Command, arguments: Arguments) -> bool:
    """Whether the command names an account, a live stage, another host, or a record by its id."""
    program, given = command.program, _given(arguments)
    hosts = [*_hosts(given), *_found(_STORE, given), *_found(_URL, _settings(command))]
    return (
        not all(map(is_loopback, hosts))
        or any(map(_ADDRESS.fullmatch, given))
        or not words.KEPT_BY_AN_AGENT.union(words.LOCAL_KEYS).issuperset(_found(_ID_OPTION, given))
        or (program not in words.SERVICES and not words.SERVICES.isdisjoint(split_name(program)))  # as in `aws-nuke`
    )


def stays_here(command: Command, arguments: Arguments) -> bool:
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
    return any(FILE.fullmatch(word) or ("/" in word and os.path.exists(command.scope.path(word))) for word in files)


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
    word, scope, places = command.argv[0], command.scope, disk.places
    if "/" in word and not _INSTALLED.search(f"/{word}"):
        path = scope.path(word)
        return not word.startswith("/") or places.in_project(path) or places.in_temp(path)
    if not places.project or scope.remote:
        return False
    name = command.program.partition(".")[0]  # `python -m app.cli`
    if name == posixpath.basename(places.project[0]):
        return True
    for folder in dict.fromkeys([scope.cwd, places.project[0]]):
        if places.in_project(folder) and (_holds(folder, name) or _declares(folder, name, command, disk)):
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
