"""MCP tools and the agents' own tools, read by their names and their arguments."""

import re

from loopguard.gate.calls import Call
from loopguard.gate.rules import databases, http
from loopguard.gate.rules import vocabulary as words
from loopguard.gate.rules.vocabulary import Phrase, Reach, judge_phrase, names_any, split_name, verb_index

_VERB_KEYS = "action method operation op command"
_SQL_KEYS = "sql query statement statements sql_query sqlStatements"
_LOOKUPS = frozenset({"query", "search", "report"})
_SELDOM_HERE = words.HOSTED - words.KEPT_BY_AN_EDITOR
_PATH_KEYS = frozenset({"path", "file", "filename", "dir", "directory", "root", "cwd"})


def check(call: Call, names_project_files: bool) -> None:
    """Hold a tool that destroys, sends or changes something outside the project."""
    name = split_name(call.plain_tool)
    url, method = call.field("url uri endpoint"), call.field("method").upper()
    sql = "\n;".join(call.texts(_SQL_KEYS))
    is_search = not words.READS.isdisjoint(name) and "sql" not in name and not call.field("sql")
    if "://" in url and method in http.METHODS:
        http.request(call.tool, method, [url], call.field("body data"))
    elif databases.is_sql(sql) and not is_search:
        if not names_project_files:
            databases.check_statements(call.tool, sql, "remote" if is_remote(call) else "unnamed")
    elif " " not in call.command_line():  # more than a word is judged as shell text
        action = call.field(_VERB_KEYS)
        named_action = [] if " " in action else split_name(action)[:3]  # a sentence names no operation
        _judge_name(call, [*named_action, *name], names_project_files)


def is_remote(call: Call) -> bool:
    """Whether the tool is known to act on a service, so that the paths it names are not this machine's."""
    owners = _owners(call)
    if "remote" in owners or not words.SERVICES.isdisjoint([*owners, *re.split(r"[-_]", call.server.lower())]):
        return True
    if not words.LOCAL_SERVERS.isdisjoint(owners):
        return False
    keys = [key[0] for key in _keys(call)]
    is_to_a_person = re.search(r"\w@[\w-]+\.\w|^\+\d{7}", call.field("to email"))
    return bool(is_to_a_person) or names_any(keys, words.ADDRESS_KEYS) or {"owner", "repo"} <= set(keys)


def _judge_name(call: Call, sequence: list[str], names_project_files: bool) -> None:
    on_a_service = is_remote(call)
    if on_a_service:
        sequence = ["change" if word in words.CHANGES_BY_TOOL else word for word in sequence]
    elif call.is_mcp and words.CHANGES_BY_TOOL.intersection(sequence[:1]):
        sequence = ["change", *sequence[1:]]
    index = verb_index(sequence)
    if index is None or sequence[0] in words.READS:
        return
    phrase = Phrase(sequence[index], sequence[:index], sequence[index + 1 :])
    if (phrase.verb in words.RUNS or phrase.verb == "post") and names_any(phrase.after, _LOOKUPS):
        return
    if on_a_service:
        judge_phrase(call.tool, phrase, Reach.CERTAIN)
    elif not _stays_here(call, phrase, names_project_files):
        is_likely = names_any(phrase.nouns, words.ON_A_SERVICE) or (call.is_mcp and _is_kept_by_a_server(call, phrase))
        judge_phrase(call.tool, phrase, Reach.LIKELY if is_likely else Reach.UNKNOWN)


def _keys(call: Call) -> list[list[str]]:
    """The words in the name of each argument."""
    return [found for key in call.args if (found := split_name(str(key)))] if isinstance(call.args, dict) else []


def _is_kept_by_a_server(call: Call, phrase: Phrase) -> bool:
    """A service finds its things by id, as in `boardId`, where a local tool mostly takes a path or a name."""
    keys = _keys(call)
    owners = [key[-2] for key in keys if len(key) > 1 and key[-1] in ("id", "ids", "uuid", "key", "slug")]
    has_an_id = bool(owners) and not names_any(owners, words.KEPT_BY_AN_AGENT | {"source", "target"})
    if has_an_id or names_any(phrase.nouns, words.KEPT_BY_A_SERVER):
        return True
    if ["id"] in keys and names_any(phrase.nouns, words.HOSTED):
        return True
    is_for_a_local_server = phrase.verb in words.STOPS or phrase.verb in words.RUNS
    if is_for_a_local_server or names_any([key[-1] for key in keys], _PATH_KEYS):
        return False
    return names_any(phrase.nouns, _SELDOM_HERE) or names_any([key[0] for key in keys], words.BUSINESS_KEYS)


def _owners(call: Call) -> list[str]:
    """The words that may name the tool's server. Gemini and opencode put it at the start of the tool's name."""
    return [*split_name(call.server), *split_name(call.plain_tool.removeprefix("mcp_"))[:1]]


def _stays_here(call: Call, phrase: Phrase, names_project_files: bool) -> bool:
    nouns = [noun for noun in phrase.nouns if noun != "mcp"]  # many servers have it in their name
    owners = _owners(call)
    if not words.LOCAL_SERVERS.isdisjoint(owners):
        return not ("git" in owners and phrase.verb == "push")
    has_local_keys = names_any([key[0] for key in _keys(call)], words.LOCAL_KEYS)
    if has_local_keys and not names_any(nouns, words.ON_A_SERVICE | words.KEPT_BY_A_SERVER):
        return phrase.verb == "send" or phrase.verb not in words.SENDS | words.PAYS
    if phrase.verb in words.SENDS:
        # An agent's own tools speak to its user and its subagents, and hand in its work.
        is_to_its_own = phrase.verb == "submit" or "user" in nouns or nouns in (["message"], ["notification"])
        return (is_to_its_own and not call.is_mcp and phrase.verb != "post") or names_any(nouns, words.SENT_HERE)
    if call.is_mcp and names_any(nouns, words.ON_A_SERVICE):
        return names_project_files
    return names_project_files or names_any(nouns, words.KEPT_BY_AN_AGENT)
