"""PowerShell, rewritten as the shell text that does the same, so that every other rule applies to it."""

import re
from dataclasses import replace

from loopguard.gate.launch.scripts import Inspector, Launcher, read_script
from loopguard.shell.model import UNKNOWN, Command, Scope

# Quoted text, or one of the things that PowerShell spells in its own way.
_TOKEN = re.compile(
    r"""@'\n(?P<here>.*?)(?:\n'@|\Z)|(?P<single>'[^']*+'?)|(?P<double>"(?>[^"`]|`.)*+"?)|`(?P<escaped>.)"""
    r"|<\#.*?(?:\#>|\Z)|\#[^\n]*+|(?P<assigned>\$[\w:]++)[ \t]*+=[ \t]*+|(?P<variable>\$\{[^}]*+\}?)|\$env:"
    r"|@?[{}()]|[\\,]|(?<![^\s;])&(?= )",
    re.DOTALL | re.IGNORECASE,
)
_CMDLETS = {
    **dict.fromkeys(("remove-item", "ri", "del", "erase", "rd"), "rm"),
    **dict.fromkeys(("get-content", "gc"), "cat"),
    **dict.fromkeys(("set-content", "out-file", "clear-content"), "tee"),
    **dict.fromkeys(("invoke-webrequest", "invoke-restmethod", "iwr", "irm"), "curl"),
    **dict.fromkeys(("invoke-expression", "iex"), "sh"),
    **dict.fromkeys(("stop-computer", "restart-computer"), "reboot"),
    **dict.fromkeys(("write-output", "write-host"), "echo"),
    "add-content": "tee -a",
    "copy-item": "cp",
    "move-item": "mv",
    "set-location": "cd",
    "select-string": "grep",
    "start-process": "nohup",
    "stop-process": "kill",
}
_PARAMETERS = {"-recurse": "-r", "-method": "-X", "-body": "-d", "-infile": "-T", "-outfile": "-o", "-name": "-Name"}
_VALUED = ("-value", "-encoding", "-erroraction", "-headers", "-contenttype", "-filter", "-include", "-exclude")
_CLOUD_CMDLET = re.compile(r"(\w+)-(?:Az|Mg|AD|EC2|S3|RDS|IAM|Gce|Gcs)([A-Z]\w*)")


def run(text: str, scope: Scope, inspector: Inspector) -> str:
    """Judge PowerShell text, with the shell's quotes, escapes and separators in place of its own."""
    scope = replace(scope.child(), is_powershell=True, unset=None)
    return inspector.script(_TOKEN.sub(_respelt, text), scope)


def _respelt(token: re.Match[str]) -> str:
    if token["here"] is not None:
        return "'" + token["here"].replace("'", "") + "'"
    if token["double"]:
        return re.sub(r"(?i)\$env:", "$", token[0].replace("\\", "/").replace("`", "\\"))
    if token["escaped"]:
        return " " if token["escaped"] in "\r\n" else f"\\{token['escaped']}"
    if token["assigned"]:
        is_text = token.string[token.end() : token.end() + 1] in ("'", '"')
        return f"{token['assigned'][1:].rpartition(':')[2]}={'' if is_text else f'{UNKNOWN}; '}"
    if token["single"] or token["variable"]:
        return token[0].replace("\\", "/")
    if token[0].lower() == "$env:":
        return "$"
    return {"\\": "/", ",": " ", "&": " "}.get(token[0], "\n")


def as_command(command: Command) -> Command | None:
    """The command that does what a cmdlet does, or None for any other program."""
    name = command.program.lower()
    if "-whatif" in map(str.lower, command.args):
        return command.running(["true"])
    if cloud := _CLOUD_CMDLET.fullmatch(command.program):
        return command.running(["az", cloud[2].lower(), cloud[1].lower().replace("new", "create")])
    if name not in _CMDLETS:
        return None
    argv, rest = _CMDLETS[name].split(), iter(command.args)
    for word in rest:
        if word.lower() in _VALUED:
            next(rest, None)
        elif word.lower() in _PARAMETERS or not word.startswith("-"):
            argv.append(_PARAMETERS.get(word.lower(), word))
    if "-Name" in argv:
        argv = ["killall" if word == "kill" else word for word in argv if word != "-Name"]
    if argv[0] == "sh" and argv[1:]:
        argv.insert(1, "-c")
    return command.running(argv)


def _powershell(command: Command, inspector: Inspector) -> str | None:
    lowered = [word.lower() for word in command.args]
    start = next((index for index, word in enumerate(lowered) if word in ("-c", "-command")), None)
    if start is not None:
        return run(" ".join(command.args[start + 1 :]), command.scope, inspector)
    file = next((word for word in command.args if word.endswith(".ps1")), None)
    if file is None:
        return run(command.stdin, command.scope, inspector) if command.stdin else None
    if text := read_script(file, command, inspector):
        with inspector.inside(file):
            return run(text, command.scope, inspector)
    return None


LAUNCHERS: dict[str, Launcher] = {"pwsh powershell": _powershell}
