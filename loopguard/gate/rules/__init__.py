"""The rules, a module for each family: a table of command lines, and code where arguments need real reading."""

import re
from collections.abc import Callable
from functools import cache

from loopguard.gate.disk import Disk
from loopguard.gate.hosts import is_loopback
from loopguard.gate.rules import files, secrets, vcs
from loopguard.gate.rules.table import Arguments, Table
from loopguard.gate.shell.model import Command
from loopguard.gate.verdict import Held

Check = Callable[[Command, Disk], None]

_DRY_RUN = re.compile(r"--?(?:dry-?run|dryRun)(?:=(?:true|client|server|1))?|-DdryRun(?:=true)?|--what-?if|--noop")
_ENDPOINT = re.compile(
    r"(?:--(?:registry|endpoint(?:-url)?|repository-url|publish-url|server|host|source|address|url|rpc-url|broker-list"
    r"|bootstrap-server)|-address|AWS_ENDPOINT_URL|VAULT_ADDR|TWINE_REPOSITORY_URL|(?i:npm_config_registry))=(.+)"
)


@cache
def _table() -> Table:
    return Table([*secrets.RULES, *vcs.RULES])


@cache
def _checks() -> dict[str, list[Check]]:
    checks: dict[str, list[Check]] = {}
    for family in (files, vcs):
        for programs, family_check in family.CHECKS.items():
            for program in programs.split():
                checks.setdefault(program, []).append(family_check)
    return checks


def check(command: Command, disk: Disk) -> None:
    """Raise `Held` if the command itself needs a person."""
    program = command.program
    if command.asks_for_help():
        return
    for family_check in _checks().get(program, ()):
        family_check(command, disk)
    if program in _table().lines and not any(map(_DRY_RUN.fullmatch, command.args)):
        arguments = Arguments(command.args)
        found = _table().find(program, arguments)
        if found and found[0].why and not _aims_at_loopback(command, arguments):
            raise Held(f"{found[1]} {found[0].why}", found[0].kind)


def check_innermost(command: Command, disk: Disk) -> None:
    """The rules for any program, which must not see a wrapper: its arguments are another command's."""
    secrets.check(command, disk.places)


def _aims_at_loopback(command: Command, arguments: Arguments) -> bool:
    settings = [*arguments.options, *(f"{name}={value}" for name, value in command.scope.variables.items())]
    endpoints = [found[1] for setting in settings if (found := _ENDPOINT.fullmatch(setting))]
    return bool(endpoints) and all(is_loopback(endpoint) and endpoint[0] not in "/." for endpoint in endpoints)
