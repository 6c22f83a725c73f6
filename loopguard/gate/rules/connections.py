"""Which database a schema tool will reach when its command line names none: its settings and the environment say."""

import os
import re
from collections.abc import Iterator
from io import StringIO
from typing import NamedTuple

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from loopguard.gate.places import Disk, host_of, is_loopback
from loopguard.shell.model import Command, Options, is_known

STAGES = ("RAILS_ENV", "MIX_ENV", "NODE_ENV", "APP_ENV")


class SchemaTool(NamedTuple):
    settings: str = ""  # the files that say which database it uses
    variables: str = "DATABASE_URL DB_URL DB_HOST"  # the first that is set counts, if those files name no database
    is_layered: bool = False  # `.env.local` and `.env.STAGE` go before `.env`
    loads_first: bool = False  # it has loaded `.env` before its settings can load another file


_TOOLS = {
    "prisma": SchemaTool("prisma.config.ts prisma/schema.prisma schema.prisma"),
    "drizzle-kit": SchemaTool("drizzle.config.ts drizzle.config.js drizzle.config.json", loads_first=True),
    "knex": SchemaTool("knexfile.js knexfile.ts knexfile.cjs knexfile.mjs"),
    "sequelize|sequelize-cli": SchemaTool("config/config.json config/config.js"),
    "alembic": SchemaTool("alembic.ini alembic/env.py migrations/env.py"),
    "flask": SchemaTool("config.py"),
    "rails|rake": SchemaTool("config/database.yml", is_layered=True),
    "artisan|console": SchemaTool(is_layered=True),
    "mix": SchemaTool("config/{stage}.exs"),
    "flyway": SchemaTool("flyway.conf flyway.toml conf/flyway.conf", "FLYWAY_URL"),
    "liquibase": SchemaTool("liquibase.properties", "LIQUIBASE_COMMAND_URL"),
    "goose": SchemaTool(variables="GOOSE_DBSTRING"),
    "typeorm|dbmate|diesel|sqlx|manage.py|django-admin|django": SchemaTool(),
}
_BY_PROGRAM = {program: tool for programs, tool in _TOOLS.items() for program in programs.split("|")}
_NAMES_SETTINGS = "-c --config --schema --knexfile -d --dataSource --defaults-file"

_URL = r"(?:jdbc:)?(?:postgres|mysql|mariadb|mongodb|sqlserver|mssql|cockroach|libsql|prisma)[\w+]*://[^\s\"'`;]+"
_LITERAL = re.compile(rf"{_URL}|\b(?:host(?:name)?|HOST)[\"']?[ ]*[:=][ ]*[\"']([\w.-]+)[\"']|sqlite")
_HOST_VARIABLE = re.compile(r"(?:\w+_)?(?:DB|DATABASE|PG|POSTGRES|MYSQL|SQL)_?HOST(?:NAME)?")
_READS_THE_USUAL = re.compile(r"dj_database_url|env\.db(?:_url)?(?=\((?![\"']))")  # two libraries for Django
_COMMENT = re.compile(r"(?m)(?:^|[ \t])(?:#|//).*")
_SECTION = re.compile(r"(?m)^[ \t\"']*(development|test|staging|production)[\"']?[ ]*:")


class Address(NamedTuple):
    text: str  # a URL or a host; empty for a file
    source: str


def remote_database(command: Command, disk: Disk) -> str | None:
    """The other host that the tool is set up to use, and what says so. None if it is this one, or is not known."""
    tool, scope = _BY_PROGRAM.get(command.program), command.scope
    if tool is None or scope.in_container or not disk.places.project:
        return None
    options = Options(command.args, f"{_NAMES_SETTINGS} --env -e --settings")
    stages = [*options.values("--env -e"), *map(scope.variables.get, STAGES), *map(os.environ.get, STAGES)]
    stage = next(filter(None, stages), "dev" if command.program in ("mix", "console") else "development")
    files = options.values(_NAMES_SETTINGS) or [
        *tool.settings.format(stage=stage).split(),
        *_django(command, options, disk),
    ]
    settings = {name: _for_stage(text, stage) for name in files if (text := disk.text(name, scope))}
    words = "\n".join(settings.values())
    variables = _variables(command, _env_files(command, tool, words, stage), disk)

    # A variable goes before the literal beside it, which is its default. Rails needs no mention of its own.
    mentioned = set(re.findall(r"\w+", _READS_THE_USUAL.sub("DATABASE_URL", words).upper()))
    named = [name for name in variables if name in mentioned and _is_address(name, variables[name].text)]
    named = [name for name in named if name in scope.variables] or named
    usual = [variables[name] for name in tool.variables.split() if name in variables][:1]
    literals = [
        Address(found[1] or found[0].removeprefix("sqlite"), name)
        for name, text in settings.items()
        for found in _LITERAL.finditer(text)
    ]
    if not all(_is_remote(literal.text) for literal in literals):  # one of several is chosen, by code that is not read
        literals = [Address("", "")]
    addresses = [variables[name] for name in named] or (usual if tool.is_layered else []) or literals or usual
    return next((f"{host_of(each.text)}, by {each.source}" for each in addresses if _is_remote(each.text)), None)


def _django(command: Command, options: Options, disk: Disk) -> list[str]:
    """The settings module that the command or its manage.py names."""
    if command.program not in ("manage.py", "django-admin", "django"):
        return []
    default = re.search(r"DJANGO_SETTINGS_MODULE\W+([\w.]+)", disk.text("manage.py", command.scope) or "")
    module = options.value("--settings") or command.scope.variables.get("DJANGO_SETTINGS_MODULE")
    path = (module or (default[1] if default else "settings")).replace(".", "/")
    return [f"{path}.py", f"{path}/__init__.py"]


def _for_stage(text: str, stage: str) -> str:
    """The settings without comments, and without the sections for other stages."""
    common, *sections = _SECTION.split(_COMMENT.sub("", text))
    return common + "".join(body for name, body in zip(sections[::2], sections[1::2], strict=True) if name == stage)


def _env_files(command: Command, tool: SchemaTool, settings: str, stage: str) -> list[str]:
    """Those that may be loaded. The first that sets a variable wins."""
    layers = [f".env.{stage}.local", *([] if stage == "test" else [".env.local"]), f".env.{stage}"]
    is_layered = tool.is_layered or re.search(r"\.env\.[${]|loadEnv|dotenv-flow", settings)
    own = [*re.findall(r"[\"']((?:[\w.-]*/)*\.env[\w.-]*)[\"']", settings), *(layers if is_layered else [])]
    first = [".env"] if tool.loads_first and "override" not in settings else []
    return list(dict.fromkeys([*command.scope.env_files, *first, *own, ".env", *layers]))


def _variables(command: Command, files: list[str], disk: Disk) -> dict[str, Address]:
    """The call's own variables go before those that the agent inherits, and both before those of any file."""
    values = {**os.environ, **command.scope.variables}
    found = {name: Address(value, name) for name, value in values.items()}
    for file in files:
        for name, value in dict(_assignments(file, command, disk)).items():
            if name not in values:
                values[name] = "".join(atom.resolve(values) for atom in parse_variables(value))
                found[name] = Address(values[name], f"{name} in {os.path.basename(file)}")
    return {name: address for name, address in found.items() if address.text}


def _assignments(file: str, command: Command, disk: Disk) -> Iterator[tuple[str, str]]:
    _, text = disk.nearest(file, command.scope) or ("", "")
    return ((each.key, each.value) for each in parse_stream(StringIO(text)) if each.key and each.value is not None)


def _is_address(name: str, value: str) -> bool:
    return bool(re.match(rf"{_URL}|sqlite|file:", value) or _HOST_VARIABLE.fullmatch(name))


def _is_remote(address: str) -> bool:
    """A name with no dot is a service of a compose file, and one with a placeholder is not known."""
    host = host_of(address)
    is_server = re.match(_URL, address) or ("/" not in address and not re.search(r"^file:|\.(?:db|sqlite3?)$", address))
    return bool(is_server and is_known(host) and re.fullmatch(r"[\w-]+(?:\.[\w-]+)+", host)) and not is_loopback(host)
