"""The rules, a module for each family: a table of command lines, and code where arguments need real reading."""

import re
from collections.abc import Callable
from functools import cache

from loopguard.gate.calls import Held
from loopguard.gate.places import Disk, is_loopback
from loopguard.gate.rules import (
    clients,
    cloud,
    databases,
    discards,
    files,
    http,
    machines,
    publishing,
    secrets,
    supervisor,
    vocabulary,
)
from loopguard.gate.rules.table import Arguments, Table
from loopguard.shell.model import Command

Check = Callable[[Command, Disk], None]

_ENDPOINT = re.compile(
    r"--?(?:registry|endpoints?|(?:endpoint|repository|publish|rpc|db)-url|server|host|source|address)=(.*\w:.+)"
)
_ENDPOINT_VARIABLES = {
    "aws": "AWS_ENDPOINT_URL",
    "vault": "VAULT_ADDR",
    "twine": "TWINE_REPOSITORY_URL",
    "npm": "npm_config_registry",
}


RULES = [rule for family in (supervisor, secrets, publishing, http, cloud, machines) for rule in family.RULES]


@cache
def _table() -> Table:
    return Table(RULES)


@cache
def _checks() -> dict[str, list[Check]]:
    checks: dict[str, list[Check]] = {}
    for family in (files, discards, publishing, http, cloud, databases, machines, supervisor):
        for programs, family_check in family.CHECKS.items():
            for program in programs.split():
                checks.setdefault(program, []).append(family_check)
    return checks


@cache
def _local() -> frozenset[str]:
    """Programs that the rule for unlisted clients leaves alone, as their arguments are read more closely elsewhere."""
    checked = [programs.split() for family in (files, http, machines, databases) for programs in family.CHECKS]
    return vocabulary.LOCAL.union(*checked, ["kill", "pkill", "killall"]) - vocabulary.CLIENTS


def is_local(program: str) -> bool:
    """Whether the program's words are files, patterns and the like, and so neither verbs nor another command."""
    return program in _local()


def is_known(program: str) -> bool:
    """Whether some rule names the program."""
    return is_local(program) or any(
        program in names for names in (_table().lines, _checks(), vocabulary.CLIENTS, vocabulary.MANAGERS)
    )


def check(command: Command, disk: Disk) -> bool:
    """Raise `Held` if a rule that names the program holds the command. Returns whether it is known to be harmless."""
    program = command.program
    if command.asks_for_help() or command.is_dry_run():
        return True
    checks = _checks().get(program, [])
    is_listed = program in _table().lines or program in vocabulary.CLIENTS or program in vocabulary.MANAGERS
    if not checks and not is_listed:
        return False
    arguments = Arguments(command.args)
    if is_listed and _aims_at_loopback(command, arguments):
        return True
    for family_check in checks:
        family_check(command, disk)
    found = _table().find(program, arguments)
    if found and found[0].why:
        raise Held(f"{found[1]} {found[0].why}", found[0].kind)
    return found is not None


def check_innermost(command: Command, disk: Disk, is_harmless: bool) -> None:
    """The rules for any program, which must not see a wrapper: its arguments are another command's."""
    secrets.check(command, disk.places)
    machines.check_remote(command)
    if not is_harmless and not is_local(command.program):
        machines.check_disks(command)
        clients.check(command, Arguments(command.args), disk)


def _aims_at_loopback(command: Command, arguments: Arguments) -> bool:
    endpoints = [found[1] for option in arguments.options if (found := _ENDPOINT.fullmatch(option))]
    if value := command.scope.variables.get(_ENDPOINT_VARIABLES.get(command.program, "")):
        endpoints.append(value)
    return bool(endpoints) and all(map(is_loopback, endpoints))
