"""The rules: tables of command lines, and a module for each family whose arguments need real reading."""

import re

from loopguard.gate.calls import Held
from loopguard.gate.output import FINDERS
from loopguard.gate.places import Disk, is_loopback
from loopguard.gate.rules import clients, databases, discards, files, http, listed, machines, secrets, supervisor
from loopguard.gate.rules.table import Arguments, Table, by_program
from loopguard.gate.rules.vocabulary import CLIENTS, LOCAL, MANAGERS
from loopguard.shell.model import Command

_ENDPOINT = re.compile(
    r"--?(?:registry|endpoints?|(?:endpoint|repository|publish|rpc|db)-url|server|host|source|address)=(.*\w:.+)"
)
_ENDPOINT_VARIABLES = {
    "aws": "AWS_ENDPOINT_URL",
    "vault": "VAULT_ADDR",
    "twine": "TWINE_REPOSITORY_URL",
    "npm": "npm_config_registry",
}

_TABLE = Table(listed.RULES)
_FAMILIES = (files, discards, http, databases, machines, supervisor)
_CHECKS = by_program(*(family.CHECKS for family in _FAMILIES), http.CLIENT_CHECKS, machines.CLIENT_CHECKS)
_DELETING = by_program(files.CHECKS, discards.CHECKS, machines.CHECKS)
_LISTED = CLIENTS.union(MANAGERS, _TABLE.lines)
# The rule for unlisted clients leaves these alone too, since other rules read their arguments more closely.
_READ_CLOSELY = [*by_program(files.CHECKS, http.CHECKS, machines.CHECKS, databases.CHECKS), *supervisor.KILLERS]
# Their words are files, patterns and the like, and so neither verbs nor another command.
LOCAL_PROGRAMS = LOCAL.union(_READ_CLOSELY, FINDERS) - CLIENTS
KNOWN_PROGRAMS = LOCAL_PROGRAMS.union(_LISTED, _CHECKS)


def check(command: Command, disk: Disk) -> bool:
    """Raise `Held` if a rule that names the program holds the command. Returns whether it is known to be harmless."""
    program = command.program
    if command.asks_for_help() or command.is_dry_run():
        return True
    if program not in _CHECKS and program not in _LISTED:
        return False
    arguments = Arguments(command.args)
    if program in _LISTED and _aims_at_loopback(command, arguments):
        return True
    for family_check in _CHECKS.get(program, ()):
        family_check(command, disk)
    if not (found := _TABLE.find(program, arguments)):
        return False
    line, words = found
    if line.kind != "pass":
        raise Held(f"{words} {line.why}", line.kind)
    return True


def check_deletes(command: Command, disk: Disk) -> None:
    """Apply only the rules on what a command destroys."""
    if not command.asks_for_help() and not command.is_dry_run():
        for family_check in _DELETING.get(command.program, ()):
            family_check(command, disk)


def check_innermost(command: Command, disk: Disk, is_harmless: bool) -> None:
    """The rules for any program, which must not see a wrapper: its arguments are another command's."""
    secrets.check(command, disk)
    machines.check_remote(command)
    if not is_harmless and command.program not in LOCAL_PROGRAMS:
        machines.check_disks(command)
        clients.check(command, Arguments(command.args), disk)


def _aims_at_loopback(command: Command, arguments: Arguments) -> bool:
    endpoints = [found[1] for option in arguments.options if (found := _ENDPOINT.fullmatch(option))]
    if value := command.scope.variables.get(_ENDPOINT_VARIABLES.get(command.program, "")):
        endpoints.append(value)
    return bool(endpoints) and all(map(is_loopback, endpoints))
