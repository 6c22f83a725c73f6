"""A tool call, whichever agent's spelling it comes in, and the gate's answer when it needs a person."""

import hashlib
import json
import re
import shlex
from typing import Any, NamedTuple

from loopguard.core.events import QuestionKind

_MAX_REASON = 400
_STAND_INS = re.compile("[\ue000-\ue00f]+")

# Tool names in lower case, without `_`, `-` or an MCP server's prefix.
_ROLES = {
    "shell": """
        bash sh zsh shell terminal cmd command run exec execute monitor localshell shellcommand shellexec execcommand
        unifiedexec executebash executecommand executeshell executeshellcommand runbash runcommand runshell
        runshellcommand runterminalcmd runterminalcommand runinterminal startprocess bashtool writestdin powershell pwsh
    """,
    "read": "read readfile readtextfile readmanyfiles readmultiplefiles view viewfile openfile cat notebookread",
    "search": "grep grepsearch grepfiles searchfilecontent searchfiles",
    "write": "write writefile writetofile create createfile",
    "edit": "edit editfile multiedit notebookedit replace replaceinfile strreplace insert",
    "delete": "delete deletefile removefile deletedirectory",
    "move": "move movefile renamefile",
    "patch": "applypatch patch",
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names.split()}
_BY_COMMAND = ("strreplaceeditor", "strreplacebasededittool", "texteditor")  # `command` says view, create...
_PATH_KEYS = """file_path filePath path absolute_path notebook_path target_file filename file dir_path paths
relative_path filepath"""
_TEXT_KEYS = "content contents file_text new_string newString new_str patchText patch"
_MAX_SHOWN = 200


class Hold(NamedTuple):
    """Why a call must wait for a person. `command` names the call exactly: it is what the person approves."""

    kind: QuestionKind
    why: str
    command: str
    is_refusal: bool = False  # the agent is told why the call did not run, and no person is asked


class Process(NamedTuple):
    """A process that the agent's calls must not signal. `role` is "loopguard" or "the agent itself"."""

    role: str
    name: str
    command_line: str


class Held(Exception):
    """Raised by the first rule that needs a person, which ends the inspection of the call."""

    def __init__(self, why: str, kind: QuestionKind = "irreversible") -> None:
        self.why = _STAND_INS.sub("…", why if len(why) <= _MAX_REASON else f"{why[:200]}…{why[-199:]}")
        self.kind = kind
        super().__init__(self.why)


class RefusedCall(Held):
    """Raised for a mistake that the agent can mend by itself."""

    def __init__(self, why: str) -> None:
        super().__init__(why, "decision")


class Call:
    """One tool call. `role` is shell, read, search, write, edit, delete, move, patch, or None for any other tool."""

    def __init__(self, tool: str, args: Any) -> None:
        self.tool = tool
        self.is_mcp = "__" in tool or tool.startswith("mcp_")
        self.args = _decoded(args)
        *owners, self.plain_tool = re.split(r"__|[./]", tool)
        self.server = "_".join(owner for owner in owners if owner not in ("mcp", "functions"))
        self.role = _ROLE_OF.get(name := _plain(self.plain_tool))
        self.is_powershell = name in ("powershell", "pwsh")
        if name in _BY_COMMAND:
            self.role = _ROLE_OF.get(_plain(self.field("command")), "edit")
        if self.role == "shell" and self.is_mcp and not self.text():  # such as an `execute` that takes SQL
            self.role = None

    def field(self, keys: str) -> str:
        """The first of these arguments that is text."""
        return next(iter(self.texts(keys)), "")

    def text(self) -> str:
        """The shell text to run, the patch to apply, or the text to write."""
        value = self.args
        if isinstance(value, dict):
            keys = f"{_TEXT_KEYS if self.role != 'shell' else ''} command cmd script input chars commands"
            key = next((key for key in keys.split() if value.get(key)), None)
            value = value.get(key, "")
            if key == "commands" and isinstance(value, list):
                return "\n".join(map(str, value))
        return shlex.join(map(str, value)) if isinstance(value, list | tuple) else str(value or "")

    def command_line(self) -> str:
        """The shell text in the arguments of a tool that is not known as a shell, as in `call_aws`."""
        return self.field("command cmd cli_command command_line commandLine") if self.role is None else ""

    def folder(self) -> str:
        """The working folder that a shell call asks for, if any."""
        return self.field("workdir cwd working_directory directory dir_path") if self.role == "shell" else ""

    def paths(self) -> list[str]:
        if self.role in ("shell", "patch"):
            return []
        if isinstance(self.args, str):
            return [self.args] if self.role else []
        named = self.texts("source destination" if self.role == "move" else _PATH_KEYS)
        return ["."] if not named and self.role == "search" else named

    def name(self, project: str) -> str:
        """The call as a person sees and approves it. Long arguments are cut short, and told apart by a digest."""
        if self.role == "shell" and not self.is_mcp:
            is_elsewhere = self.folder().rstrip("/") not in ("", project) or self.folder() == "/"
            return f"cd {shlex.quote(self.folder())} && {self.text()}" if is_elsewhere else self.text()
        fields = self.args
        if isinstance(fields, dict):
            fields = {str(key): _abridged(value) for key, value in fields.items()}
        return f"{self.tool} {_json(fields if isinstance(fields, dict) else _abridged(fields))}"

    def texts(self, keys: str) -> list[str]:
        values = [self.args.get(key) for key in keys.split()] if isinstance(self.args, dict) else []
        items = [item for value in values for item in (value if isinstance(value, list) else [value])]
        return [item for item in items if isinstance(item, str) and item]


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


def _decoded(args: Any) -> Any:
    """Model APIs carry a call's arguments as JSON in a string."""
    if isinstance(args, str) and args.lstrip().startswith("{"):
        try:
            return json.loads(args)
        except ValueError:
            return args  # a shell group: `{ a; b; }`
    return args


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)


def _abridged(value: Any) -> Any:
    text = value if isinstance(value, str) else _json(value)
    if len(text) <= _MAX_SHOWN:
        return value
    return f"{text[:_MAX_SHOWN]}… (sha256 {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:16]})"
