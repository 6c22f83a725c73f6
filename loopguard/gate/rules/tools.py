"""MCP tools and the agents' own tools, read by their names and their arguments."""

import re

from loopguard.gate.calls import Call
from loopguard.gate.rules import databases, http, verbs
from loopguard.gate.rules import vocabulary as words
from loopguard.gate.rules.verbs import Phrase, Reach, names_any, pieces

_VERB_KEYS = "action method operation op"
_SQL_KEYS = "sql query statement statements sql_query sqlStatements"
_LOOKUPS = frozenset({"query", "search", "report"})


def check(call: Call, names_project_files: bool) -> None:
    """Hold a tool that destroys, sends or changes something outside the project."""
    name = pieces(call.plain_tool)
    url, method = call.field("url uri endpoint"), call.field("method").upper()
    sql = "\n;".join(call.texts(_SQL_KEYS))
    is_search = not words.READS.isdisjoint(name) and "sql" not in name and not call.field("sql")
    if "://" in url and method in http.METHODS:
        http.request(call.tool, method, [url], call.field("body data"))
    elif databases.is_sql(sql) and not is_search:
        if not names_project_files:
            databases.check_sql(call.tool, sql, is_remote(call))
    elif not call.command_line():  # which is judged as shell text
        _judge_name(call, [*pieces(call.field(_VERB_KEYS))[:3], *name], names_project_files)


def is_remote(call: Call) -> bool:
    """Whether the tool is known to act on a service, so that the paths it names are not this machine's."""
    owners = _owners(call)
    if "remote" in owners or not words.SERVICES.isdisjoint([*owners, *re.split(r"[-_]", call.server.lower())]):
        return True
    if not words.LOCAL_SERVERS.isdisjoint(owners):
        return False
    keys = [word for key in call.args for word in pieces(str(key))[:1]] if isinstance(call.args, dict) else []
    is_mail = re.search(r"\w@[\w-]+\.\w", call.field("to email"))
    return bool(is_mail) or names_any(keys, words.ADDRESS_KEYS) or {"owner", "repo"} <= set(keys)


def _judge_name(call: Call, sequence: list[str], names_project_files: bool) -> None:
    on_a_service = is_remote(call)
    if on_a_service:
        sequence = ["change" if word in words.CHANGES_BY_TOOL else word for word in sequence]
    index = verbs.verb_index(sequence)
    if index is None or sequence[0] in words.READS:
        return
    phrase = Phrase(sequence[index], sequence[:index], sequence[index + 1 :])
    if (phrase.verb in words.RUNS or phrase.verb == "post") and names_any(phrase.after, _LOOKUPS):
        return
    if on_a_service:
        verbs.judge(call.tool, phrase, Reach.CERTAIN)
    elif not _stays_here(call, phrase, names_project_files):
        is_likely = call.is_mcp and names_any([*phrase.before, *phrase.after], words.KEPT_BY_A_SERVER)
        verbs.judge(call.tool, phrase, Reach.LIKELY if is_likely else Reach.UNKNOWN)


def _owners(call: Call) -> list[str]:
    """The words that may name the tool's server. Gemini and opencode put it at the start of the tool's name."""
    return [*pieces(call.server), *pieces(call.plain_tool.removeprefix("mcp_"))[:1]]


def _stays_here(call: Call, phrase: Phrase, names_project_files: bool) -> bool:
    nouns, owners = [*phrase.before, *phrase.after], _owners(call)
    if not words.LOCAL_SERVERS.isdisjoint(owners):
        return not ("git" in owners and phrase.verb == "push")
    if phrase.verb in words.SENDS:
        # An agent's own tools speak to its user and its subagents, and hand in its work.
        is_to_its_own = phrase.verb == "submit" or "user" in nouns or nouns in (["message"], ["notification"])
        return (is_to_its_own and not call.is_mcp and phrase.verb != "post") or names_any(nouns, words.SENT_HERE)
    if call.is_mcp and names_any(nouns, words.ON_A_SERVICE):
        return names_project_files
    return names_project_files or names_any(nouns, words.KEPT_BY_AN_AGENT)
