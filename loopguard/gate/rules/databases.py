"""Databases. On another host any write is held; with no host named, only the loss of data; on loopback, nothing."""

import os
import re
from io import StringIO
from typing import Literal, NamedTuple

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from loopguard.gate.calls import Held
from loopguard.gate.places import Disk, host_of, is_loopback
from loopguard.gate.rules.table import Arguments, Table
from loopguard.shell.model import UNKNOWN, Command, Options, is_known

_STAGES = ("RAILS_ENV", "MIX_ENV", "NODE_ENV", "APP_ENV")


class Language(NamedTuple):
    """How to tell the statements that lose data, and those that write at all."""

    loses: str
    writes: str


_SQL = Language(
    r"(?:^|;|\()\s*(drop\s+(?!index|view|function|trigger|temp)\w+|truncate\b(?!\s*\()|delete\s+from"
    r"|update\s+\S+\s+set\b(?![^;]{0,2000}\bwhere\b)|alter\s+table\s+\S+\s+drop|match\b[^;]{0,500}\bdelete)",
    r"(?:^|;|\()\s*(insert\s+into|update|alter|create(?!\s+temp)|drop|grant|revoke|merge|call|replace\s+into"
    r"|\\?copy\s+\S+\s+from|load\s+data)\b",
)
_MONGO = Language(
    r"\.(drop(?!Index)\w*|delete(?:One|Many)|remove|findOneAndDelete)\s*\(",
    r"\.((?:insert|update|replace|bulkWrite|create|drop|rename|findOneAnd|findAndModify|save)\w*)\s*\(",
)
_REDIS = Language(
    r"^(flushall|flushdb)\b",
    r"^(del|unlink|[hm]?set\w*|[lr]push|[lr]pop|[szx]add|[szl]rem\w*|[hx]del|h?incr\w*|decr\w*|expire|rename|publish"
    r"|shutdown|ltrim|append|eval|config set)\b",
)


class Client(NamedTuple):
    language: Language
    statements: str  # options that carry statements
    files: str = "-f --file"
    valued: str = "-p -U -d -u -P -n -a -D -o -v --port --username --user --dbname"
    hosted: bool = False  # always talks to a service
    host_variable: str = ""  # names its host where the command does not


CLIENTS = {
    "psql|pgcli|cockroach|usql": Client(_SQL, "-c --command -e --execute", host_variable="PGHOST"),
    "mysql|mariadb|mycli": Client(_SQL, "-e --execute", "", "-u -P -D", host_variable="MYSQL_HOST"),
    "sqlcmd|clickhouse|clickhouse-client|cqlsh|cypher-shell": Client(_SQL, "-Q -q -e --query --execute", "-i -f"),
    "snowsql|snow|bq|turso|trino": Client(_SQL, "-q --query --execute", hosted=True),
    "sqlite3|sqlite|duckdb": Client(_SQL, "-c -cmd", "-init", "-separator"),
    "mongo|mongosh": Client(_MONGO, "--eval"),
    "redis-cli|valkey-cli|keydb-cli": Client(_REDIS, "", ""),
}
_CLIENTS = {program: client for programs, client in CLIENTS.items() for program in programs.split("|")}

_LOSES, _WRITES = "deletes a database's data", "changes a database on another host"
RULES = f"""
[irreversible] {_LOSES}
dropdb|dropuser|pg_dropcluster|pg_resetwal *
mysqladmin|mariadb-admin drop
pg_restore --clean|-c -d|--dbname
mongorestore|mongoimport --drop
manage.py|django-admin|django flush|reset_db|reset_schema
rails|rake ... db:drop*|db:reset|db:purge*|db:truncate_all|db:migrate:reset|db:seed:replant
artisan migrate:fresh|migrate:reset|migrate:refresh|db:wipe
console doctrine:database:drop|doctrine:schema:drop
prisma migrate reset
prisma db push --force-reset|--accept-data-loss
sequelize|sequelize-cli db:drop|db:migrate:undo:all
typeorm schema:drop
alembic downgrade base !--sql
flyway ... clean
liquibase dropAll|drop-all
mix ecto.drop|ecto.reset
dotnet ef database drop
diesel|sqlx database reset|drop
dbmate|migrate drop
rabbitmqctl reset|force_reset

[irreversible] applies migrations to a deployed database
prisma migrate deploy

[irreversible] rewrites tables in production
dbt run|build|seed|snapshot|run-operation --target=prod*|-t=prod*

[irreversible] {_WRITES}
createdb|createuser|mongorestore|mongoimport|pgloader
pg_restore -d|--dbname
manage.py|django-admin|django migrate|loaddata !--plan|--check
rails|rake ... db:migrate|db:migrate:up|db:migrate:down|db:migrate:redo|db:rollback
rails|rake ... db:seed|db:schema:load|db:setup|db:prepare
artisan migrate|migrate:rollback|db:seed !--pretend
console doctrine:migrations:migrate|doctrine:fixtures:load
console doctrine:schema:update --force
prisma db push|seed|execute
prisma migrate dev
drizzle-kit push|migrate
sequelize|sequelize-cli db:migrate|db:migrate:undo|db:seed*
knex migrate:latest|migrate:rollback|migrate:up|migrate:down|seed:run
typeorm migration:run|migration:revert|schema:sync
alembic upgrade|downgrade !--sql
flask db upgrade|downgrade
flyway|liquibase|goose|dbmate|migrate ... migrate|update|rollback|up|down
mix ecto.migrate|ecto.rollback
diesel|sqlx migration|migrate run|revert
dotnet ef database update
"""
_TABLE = Table(RULES)

_SCHEMES = "postgres|mysql|mariadb|mongodb|sqlserver|mssql|cockroach|libsql|prisma"  # those that schema tools use
_URL = rf"(?:jdbc:)?(?:{_SCHEMES})[\w+]*://[^\s\"'`;]+"
_ANY_URL = re.compile(rf"(?:jdbc:)?(?:{_SCHEMES}|redis|clickhouse|sqlite)[\w+]*://.*")
_FILE = re.compile(r"(?:jdbc:)?(?:sqlite[\w+]*|file):.*|[^:@]*\.(?:db|sqlite3?)")
_SETTINGS = ("PGHOST", "MYSQL_HOST", "DB_HOST", "DATABASE_URL")
_SERVICE_NAMES = ("db", "database", "postgres", "mysql", "mariadb", "mongo", "mongodb", "redis")  # as in a compose file
_SCRATCH = re.compile(r"(?:^|[\W_])(?:tests?|testing|testdb|tmp|temp|scratch)(?:$|[\W_\d])", re.IGNORECASE)
_PRODUCTION = re.compile(r"(?:^|[\W_])(?:prod|production|staging)(?:$|[\W_])")
_NOT_CODE = re.compile(r"'[^']*+'|--[^\n]*+|/\*[^*]*+\*/")
_DROPPED = re.compile(r"\b(?:drop\s+\w+|truncate(?:\s+table)?|delete\s+from)\s+(?:if\s+exists\s+)?([^;]+)", re.I)
_STARTS_AS_SQL = re.compile(
    r"[\s;(]*(?:select|with|explain|show|describe|begin|insert|update|delete|drop|truncate|alter|create|grant|revoke"
    r"|merge|set)\b",
    re.IGNORECASE,
)

Where = Literal["loopback", "unnamed", "remote"]


def _where(command: Command, options: Options, inherited_host: str = "") -> Where:
    variables = command.scope.variables
    hosts = options.values("-h --host --hostname -S") + [variables[name] for name in _SETTINGS if name in variables]
    for word in command.args:
        word = word.partition("=")[2] if word.startswith("-") else word
        if _ANY_URL.fullmatch(word):
            hosts.append(word)
        hosts += re.findall(r"(?:^|\s)host=(\S+)", word[:500])
    if command.program in ("mongo", "mongosh"):  # HOST/DATABASE
        hosts += [word for word in options.operands[:1] if "/" in word and not word.endswith(".js")]
    if not hosts and _is_remote(inherited_host) and not command.scope.in_container:
        return "remote"
    hosts = [host for host in hosts if host_of(host) not in _SERVICE_NAMES]
    hosts = ["localhost" if _FILE.fullmatch(host) else host for host in hosts]
    if command.scope.remote or not all(map(is_loopback, hosts)):
        return "remote"
    stages = [variables.get(name, "") for name in (*_STAGES, "DJANGO_SETTINGS_MODULE")]
    stages += options.values("--env --settings")
    if UNKNOWN in options.operands[:1] + options.values("-d --dbname -u --uri") or any(map(_PRODUCTION.search, stages)):
        return "remote"  # as in `psql "$DATABASE_URL"`
    names = stages + options.values("-d -D --dbname --database")
    names += (word for word in options.operands if " " not in word)
    is_scratch = any(_SCRATCH.search(name) for name in names if len(name) < 100)
    return "loopback" if is_scratch or hosts else "unnamed"


def _tool(command: Command, disk: Disk) -> None:
    if found := _TABLE.find(command.program, Arguments(command.args)):
        line, words = found
        where = _where(command, Options(command.args, "-h --host -U -p -d --dbname --env --settings"))
        if where == "remote" or (where == "unnamed" and line.why != _WRITES):
            raise Held(f"{words} {line.why}")
        if not any("://" in word for word in command.args) and (host := _remote_database(command, disk)):
            raise Held(f"{words} {line.why} ({host})")


def _client(command: Command, disk: Disk) -> None:
    client = _CLIENTS[command.program]
    options = Options(command.args, f"-h --host --hostname -S {client.statements} {client.files} {client.valued}")
    where = "remote" if client.hosted else _where(command, options, os.environ.get(client.host_variable, ""))
    if command.program in ("sqlite3", "sqlite", "duckdb") and not command.scope.remote:
        path = command.scope.path("".join(options.operands[:1]))
        where = "remote" if disk.is_foreign(path) and not command.scope.in_container else "loopback"
    if where == "loopback":
        return
    texts = [*options.values(client.statements), command.stdin or ""]
    texts += [disk.input(word, command) or UNKNOWN for word in options.values(client.files)]
    language = client.language
    if language is _REDIS:
        texts = [" ".join(options.operands), *texts[0].splitlines()]
    elif where == "remote" and not all(is_known(text.strip()[:1]) for text in texts):
        raise Held(f"{command.program} runs statements that the gate cannot read, on another host")
    else:
        texts += [word for word in options.operands if " " in word]
    for text in texts:
        check_statements(command.program, text, where, language)


def is_sql(text: str) -> bool:
    return bool(_STARTS_AS_SQL.match(_NOT_CODE.sub(" ", text)))


def check_statements(program: str, text: str, where: Where, language: Language = _SQL) -> None:
    code = " ".join(_NOT_CODE.sub("''", text).replace("''", " ").split()) if language is _SQL else text.strip()
    targets = [name.strip().partition(" ")[0] for names in _DROPPED.findall(code) for name in names.split(",")]
    is_scratch = where == "unnamed" and targets and all(map(_SCRATCH.search, targets))
    if not is_scratch and (statement := re.search(language.loses, code, re.IGNORECASE)):
        raise Held(f"{program} {statement[1]} {_LOSES}")
    if where == "remote" and (statement := re.search(language.writes, code, re.IGNORECASE)):
        raise Held(f"{program} {statement[1]} changes a database outside the project")


# Which database a schema tool will reach when its command line names none: its settings and the environment say.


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

_LITERAL = re.compile(rf"{_URL}|\b(?:host(?:name)?|HOST)[\"']?[ ]*[:=][ ]*[\"']([\w.-]+)[\"']|sqlite")
_HOST_VARIABLE = re.compile(r"(?:\w+_)?(?:DB|DATABASE|PG|POSTGRES|MYSQL|SQL)_?HOST(?:NAME)?")
_READS_THE_USUAL = re.compile(r"dj_database_url|env\.db(?:_url)?(?=\((?![\"']))")  # two libraries for Django
_COMMENT = re.compile(r"(?m)(?:^|[ \t])(?:#|//).*")
_SECTION = re.compile(r"(?m)^[ \t\"']*(development|test|staging|production)[\"']?[ ]*:")


class Address(NamedTuple):
    text: str  # a URL or a host; empty for a file
    source: str


def _remote_database(command: Command, disk: Disk) -> str | None:
    """The other host that the tool is set up to use, and what says so. None if it is this one, or is not known."""
    tool, scope = _BY_PROGRAM.get(command.program), command.scope
    if tool is None or scope.in_container or not disk.project:
        return None
    options = Options(command.args, f"{_NAMES_SETTINGS} --env -e --settings")
    stages = [*options.values("--env -e"), *map(scope.variables.get, _STAGES), *map(os.environ.get, _STAGES)]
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
        _, text = disk.nearest(file, command.scope) or ("", "")
        written = {each.key: each.value for each in parse_stream(StringIO(text)) if each.key and each.value is not None}
        for name, value in written.items():
            if name not in values:
                values[name] = "".join(atom.resolve(values) for atom in parse_variables(value))
                found[name] = Address(values[name], f"{name} in {os.path.basename(file)}")
    return {name: address for name, address in found.items() if address.text}


def _is_address(name: str, value: str) -> bool:
    return bool(re.match(rf"{_URL}|sqlite|file:", value) or _HOST_VARIABLE.fullmatch(name))


def _is_remote(address: str) -> bool:
    """A name with no dot is a service of a compose file, and one with a placeholder is not known."""
    host = host_of(address)
    is_server = re.match(_URL, address) or ("/" not in address and not _FILE.fullmatch(address))
    return bool(is_server and is_known(host) and re.fullmatch(r"[\w-]+(?:\.[\w-]+)+", host)) and not is_loopback(host)


CHECKS = {" ".join(_TABLE.lines): _tool, " ".join(_CLIENTS): _client}
