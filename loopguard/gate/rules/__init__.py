"""The rules, a module for each family: a table of command lines, and code where arguments need real reading."""

import re
from collections.abc import Callable
from functools import cache

from loopguard.gate.disk import Disk
from loopguard.gate.hosts import is_loopback
from loopguard.gate.rules import (
    cloud,
    containers,
    databases,
    files,
    http,
    machine,
    messages,
    paid,
    registries,
    remote,
    secrets,
    supervisor,
    vcs,
)
from loopguard.gate.rules.table import Arguments, Table
from loopguard.gate.verdict import Held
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


RULES = [
    rule
    for family in (supervisor, secrets, vcs, registries, messages, paid, containers, cloud, remote, machine)
    for rule in family.RULES
]


@cache
def _table() -> Table:
    return Table(RULES)


@cache
def _checks() -> dict[str, list[Check]]:
    checks: dict[str, list[Check]] = {}
    for family in (files, vcs, http, cloud, databases, remote, supervisor):
        for programs, family_check in family.CHECKS.items():
            for program in programs.split():
                checks.setdefault(program, []).append(family_check)
    return checks


def check(command: Command, disk: Disk) -> None:
    """Raise `Held` if the command itself needs a person."""
    program = command.program
    if command.asks_for_help():
        return
    checks = _checks().get(program, [])
    if (not checks and program not in _table().lines) or command.is_dry_run():
        return
    arguments = Arguments(command.args)
    if program in _table().lines and _aims_at_loopback(command, arguments):
        return
    for family_check in checks:
        family_check(command, disk)
    found = _table().find(program, arguments)
    if found and found[0].why:
        raise Held(f"{found[1]} {found[0].why}", found[0].kind)


def check_innermost(command: Command, disk: Disk) -> None:
    """The rules for any program, which must not see a wrapper: its arguments are another command's."""
    secrets.check(command, disk.places)
    remote.check(command)


def _aims_at_loopback(command: Command, arguments: Arguments) -> bool:
    endpoints = [found[1] for option in arguments.options if (found := _ENDPOINT.fullmatch(option))]
    if value := command.scope.variables.get(_ENDPOINT_VARIABLES.get(command.program, "")):
        endpoints.append(value)
    return bool(endpoints) and all(map(is_loopback, endpoints))
