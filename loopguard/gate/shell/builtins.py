"""The commands that change the shell itself, and the conditions that can be decided without running anything."""

from loopguard.gate.shell.model import UNKNOWN, Command, Scope, assignments, is_known


def apply(command: Command, scope: Scope) -> None:
    """Change the scope as the command would, if it is a builtin that does."""
    operands = [word for word in command.args if word == "-" or not word.startswith("-")]
    match command.program:
        case "builtin" | "command" if command.args:
            apply(command.running(command.args), scope)
        case "cd" | "pushd" | "popd":
            back = command.program == "popd" or operands == ["-"]
            target = scope.variables.get("OLDPWD" if back else "HOME", UNKNOWN)
            scope.variables["OLDPWD"], scope.cwd = scope.cwd, scope.path(target if back else [*operands, target][0])
        case "alias":
            scope.aliases.update(assignments(operands))
        case "shift" if scope.parameters:
            count = int(operands[0]) if operands and operands[0].isdecimal() else 1
            scope.parameters = scope.parameters[:1] + scope.parameters[1 + count :]
        case "set" if "--" in command.args:
            scope.parameters = ["sh", *command.args[command.args.index("--") + 1 :]]
        case "read" | "getopts" | "mapfile" | "readarray":
            names = [word for word in operands if word.isidentifier()]
            line = (command.stdin or "").partition("\n")[0] if len(names) == 1 else ""
            scope.variables.update(dict.fromkeys(names, line or UNKNOWN))
            scope.unsure.update(names)


def decide(words: list[str]) -> bool | None:
    """The outcome of a `[ ... ]` on known strings; None for any other test."""
    if not all(map(is_known, words)):
        return None
    match words:
        case ["-n" | "-z" as operator, text]:
            return bool(text) == (operator == "-n")
        case [left, "=" | "==" | "!=" as operator, right] if not set(right) & set("*?["):
            return (left == right) == (operator != "!=")
    return None
