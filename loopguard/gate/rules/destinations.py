"""What a command's options say about where it acts: on a service, or on this machine."""

import re

from loopguard.gate.hosts import is_loopback
from loopguard.gate.rules import vocabulary as words
from loopguard.gate.rules.table import Arguments
from loopguard.gate.rules.verbs import Reach, pieces
from loopguard.shell.model import Command

_STAGE = r"--?(?:e|env|environment|stage|profile|context|target|network)="
_ACCOUNT = re.compile(
    r"--(?:region|zone(?:-id)?|org(?:anization)?|account(?:-id)?|tenant|subscription|team|api-?key|remote|prod"
    rf"|cluster(?:-name|-id)?|(?:[\w-]+-)?token)|--(?:to|email)=.+@.+|{_STAGE}(?:prod|staging|live|mainnet).*"
)
# A domain, a mail address, or an IP address that is not this machine's.
_ADDRESS = re.compile(r"(?:[\w.+-]+@)?(?:[a-z\d-]+\.)+(?:com|net|org)|(?!127\.|0\.)\d+(?:\.\d+){3}")
_ID_OPTION = re.compile(r"--([a-z]+)-id")
_PRODUCTION = re.compile(r"(?:.*/|@|-[\w-]+=)?prod(?:uction)?(?:/.*)?")
_HOST_OPTION = re.compile(r"--?(?:[\w.-]*(?:host|server|url|uri|endpoint|addr|address|broker|node)s?|[hHs])=(\S+)")
_URL = re.compile(r"(?:-[\w-]+=)?(\w+://\S+)")
_LOCAL = re.compile(
    r"--(?:local(?:-only)?|offline|check|plan|preview-only|simulate|validate-only|list|no-(?:push|publish|upload))"
    rf"|{_STAGE}local\w*|--network=(?:development|hardhat|anvil)|(?:--[\w-]+=)?(?:kind-.+|k3d-.+|minikube|docker-desktop)"
)


def reach_of(command: Command, arguments: Arguments) -> Reach:
    """How sure it is that the command goes to a service."""
    program, given = command.program, _given(arguments)
    if program in words.CLIENTS or command.args[:1] == ["cloud"]:
        return Reach.CERTAIN
    # A web address with no such option is mostly something to fetch. Any other scheme names a bucket or a server.
    stores = [url for url in _found(_URL, given) if not url.startswith(("http", "git", "file"))]
    is_likely = (
        not all(map(is_loopback, _hosts(given) + stores))
        or any(_ACCOUNT.fullmatch(word) or _PRODUCTION.fullmatch(word) for word in given)
        or not words.KEPT_BY_AN_AGENT.union(words.LOCAL_KEYS).issuperset(_found(_ID_OPTION, given))
        or any(map(_ADDRESS.fullmatch, given))
        or (program not in words.SERVICES and not words.SERVICES.isdisjoint(pieces(program)))  # as in `aws-nuke`
    )
    return Reach.LIKELY if is_likely else Reach.UNKNOWN


def stays_here(command: Command, arguments: Arguments) -> bool:
    """Whether an option, or the server that the command is told to use, keeps it on this machine."""
    given = _given(arguments)
    if any(map(_LOCAL.fullmatch, given)) or command.program.endswith("local"):  # as `awslocal` does
        return True
    prefix = "".join(pieces(command.program)[:1]).upper()[:4]  # `ACME_URL` is a setting of `acmectl`
    settings = {value for name, value in command.scope.variables.items() if prefix and name.startswith(prefix)}
    hosts = _hosts(given) + _found(_URL, settings)
    if not given.isdisjoint(("POST", "PUT", "PATCH", "DELETE")):  # a request, whose URL is its server
        hosts += _found(_URL, given)
    return bool(hosts) and all(map(is_loopback, hosts + _found(_URL, given)))


def _given(arguments: Arguments) -> set[str]:
    return {word[:500] for word in (*arguments.options, *(operand.text for operand in arguments.operands))}


def _hosts(given: set[str]) -> list[str]:
    return [host for host in _found(_HOST_OPTION, given) if re.search(r"[.:]|localhost", host)]


def _found(pattern: re.Pattern[str], given: set[str]) -> list[str]:
    return [found[1] for word in given if (found := pattern.fullmatch(word))]
