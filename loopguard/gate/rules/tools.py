"""MCP tools and the agents' own tools, read by their names and their arguments."""

import re

from loopguard.gate.calls import Call
from loopguard.gate.rules import databases, http, verbs
from loopguard.gate.rules import vocabulary as words
from loopguard.gate.rules.verbs import Phrase, Reach, names_any, pieces

_LOCAL_SERVERS = frozenset(
    [
        "filesystem",
        "fs",
        "files",
        "browser",
        "playwright",
        "puppeteer",
        "chrome",
        "devtools",
        "selenium",
        "memory",
        "thinking",
        "ide",
        "lsp",
        "serena",
        "editor",
        "jetbrains",
        "vscode",
        "xcode",
        "simulator",
        "jupyter",
        "notebook",
        "git",
        "sqlite",
        "duckdb",
        "taskmaster",
        "beads",
        "local",
    ]
)
# What an agent keeps for its own work.
_OWN_THINGS = words.ON_THIS_MACHINE | frozenset(
    [
        "task",
        "agent",
        "team",
        "cron",
        "wakeup",
        "shell",
        "input",
        "plan",
        "goal",
        "memory",
        "entity",
        "observation",
        "thought",
        "hypothesis",
        "fix",
        "code",
    ]
)
_TO_ITS_OWN = ("sendmessage", "sendusermessage", "senduserfile", "sendmessagetouserasync", "pushnotification", "submit")
_ADDRESSES = frozenset(
    ["owner", "channel", "recipient", "bucket", "org", "organization", "tenant", "account", "region", "cluster"]
)
_VERB_KEYS = "action method operation op"
_SQL_KEYS = "sql query statement statements sql_query sqlStatements"


def check(call: Call, names_project_files: bool) -> None:
    """Hold a tool that destroys, sends or changes something outside the project."""
    name = pieces(call.plain_tool)
    reach = _reach(call)
    url, method = call.field("url uri endpoint"), call.field("method").upper()
    if "://" in url and method in http.METHODS:
        http.request(call.tool, method, [url], call.field("body data"))
        return
    sql = "\n;".join(call.texts(_SQL_KEYS))
    is_search = not words.READS.isdisjoint(name) and "sql" not in name and not call.field("sql")
    if not is_search and databases.is_sql(sql):
        if not names_project_files:
            databases.check_sql(call.tool, sql, is_remote=reach is Reach.CERTAIN)
        return
    if call.command_line():  # that is judged as shell text
        return
    sequence = [*pieces(call.field(_VERB_KEYS))[:3], *name]
    index = verbs.verb_index(sequence)
    if index is None or sequence[0] in words.READS:
        return
    phrase = Phrase(sequence[index], sequence[:index], sequence[index + 1 :])
    if phrase.verb == "resolve" and not names_any(phrase.after, words.ON_A_SERVICE):  # a name, not an incident
        return
    if reach is not Reach.CERTAIN:
        if _stays_here(call, phrase, _owners(call), names_project_files):
            return
        reach = Reach.LIKELY if call.is_mcp else Reach.UNKNOWN  # most MCP servers stand before a service
    elif phrase.verb in words.RUNS and names_any(phrase.after, frozenset({"query", "search", "report"})):
        return
    verbs.judge(call.tool, phrase, reach)


def is_remote(call: Call) -> bool:
    """Whether the tool is known to act on a service, so that the paths it names are not this machine's."""
    return _reach(call) is Reach.CERTAIN


def _owners(call: Call) -> list[str]:
    """The words that may name the tool's server. Gemini and opencode put it at the start of the tool's name."""
    return [*pieces(call.server), *pieces(call.plain_tool.removeprefix("mcp_"))[:1]]


def _reach(call: Call) -> Reach:
    named = _owners(call)
    if "remote" in named or not words.SERVICES.isdisjoint([*named, *re.split(r"[-_]", call.server.lower())]):
        return Reach.CERTAIN
    keys = [pieces(str(key))[:1] for key in call.args] if isinstance(call.args, dict) else []
    is_addressed = names_any([word for key in keys for word in key], _ADDRESSES) and not call.plain_tool.startswith(
        "Task"
    )
    is_mail = re.search(r"\w@[\w-]+\.\w", call.field("to email"))
    if (is_addressed or is_mail) and _LOCAL_SERVERS.isdisjoint(named):
        return Reach.CERTAIN
    return Reach.UNKNOWN


def _stays_here(call: Call, phrase: Phrase, named: list[str], names_project_files: bool) -> bool:
    nouns = [*phrase.before, *phrase.after]
    if not _LOCAL_SERVERS.isdisjoint(named):
        return not ("git" in named and phrase.verb == "push")
    if not call.is_mcp and "".join(pieces(call.plain_tool)) in _TO_ITS_OWN:
        return True
    if names_project_files and phrase.verb not in words.SENDS:
        return True
    if call.is_mcp and names_any(nouns, words.ON_A_SERVICE):
        return False
    return names_any(nouns, words.SENT_HERE if phrase.verb in words.SENDS else _OWN_THINGS)
