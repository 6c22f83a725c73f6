"""The commands that change the shell itself, and the conditions that can be decided without running anything."""

from operator import eq, ge, gt, le, lt, ne

from loopguard.shell.model import UNKNOWN, Command, Scope, assignments, is_known

_ORDERS = {"-eq": eq, "-ne": ne, "-gt": gt, "-ge": ge, "-lt": lt, "-le": le}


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
        case "exit" | "return":
            scope.ended = command.program
        case "unset":
            scope.variables.update(dict.fromkeys(operands, ""))
        case "alias":
            scope.aliases.update(assignments(operands))
        case "shift" if scope.parameters:
            count = int(operands[0]) if operands and _is_count(operands[0]) else 1
            scope.parameters = scope.parameters[:1] + scope.parameters[1 + count :]
        case "set" if "--" in command.args:
            scope.parameters = ["sh", *command.args[command.args.index("--") + 1 :]]
        case "read" | "getopts" | "mapfile" | "readarray":
            names = [word for word in operands if word.isidentifier()]
            line = (command.stdin or "").partition("\n")[0] if len(names) == 1 and command.program == "read" else ""
            scope.variables.update(dict.fromkeys(names, line or UNKNOWN))
            scope.unsure.update(names)


def decide(words: list[str]) -> bool | None:
    """The outcome of `true`, `false`, or a `test` on known strings; None for any other command."""
    if not all(is_known(word) and set(word).isdisjoint("$\"'") for word in words):  # patterns come unexpanded
        return None
    match words:
        case ["true" | "false" as word]:
            return word == "true"
        case ["test", "-n" | "-z" as operator, text]:
            return bool(text) == (operator == "-n")
        case ["test", left, "=" | "==" | "!=" as operator, right] if not set(right) & set("*?["):
            return (left == right) == (operator != "!=")
        case ["test", left, operator, right] if operator in _ORDERS and _is_count(left) and _is_count(right):
            return bool(_ORDERS[operator](int(left), int(right)))
    return None


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 10
