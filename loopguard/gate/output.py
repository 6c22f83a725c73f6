"""What a command would print or find, as far as a later command may use it as a path, an argument or a script."""

import base64
import posixpath
import re
from itertools import takewhile
from typing import NamedTuple

from loopguard.gate.places import Disk, is_loopback
from loopguard.shell.model import DOWNLOADED, UNKNOWN, Command, Options, is_known
from loopguard.shell.source import unescape

_FORMAT = re.compile(r"%[-\d.]*[sbqd]")
_MAX_PRINTED = 4_000_000
_NAMES = ("-name", "-iname")
_FILTERS = """-path -ipath -wholename -regex -iregex -empty -mtime -mmin -atime -amin -ctime -newer -newermt -size -user
-perm -prune -not ! -xtype -lname -inum"""
# A search is tried only if it has no other options than these, of which none writes or starts anything.
_HARMLESS = {*_NAMES, *_FILTERS.split(), "-type", "-maxdepth", "-mindepth", "-depth", "-a", "-o", "-or", "-print0"}
_MAX_FOUND = 50
FINDERS = ("find", "gfind", "fd", "fdfind")
_FD_VALUED = """-c -C -d -e -E -j -o -S -t --extension --type --max-depth --exclude --size --base-directory
--search-path"""
# The command's first word may be attached, and other letters may come first, but none that takes a value.
_FD_ACTION = re.compile(r"(?:--exec(?:-batch)?|-(?P<switches>[^-cCdeEjoStxX]*)[xX])=?(?P<first>.*)", re.DOTALL)
_FD_PART = re.compile(r"\{(?:/|//|\.|/\.)\}")  # of a path that was found, such as its folder


def printed_by(command: Command, disk: Disk) -> str:
    """The command's output, with stand-ins for what only running it would show."""
    args, scope, stdin = command.args, command.scope, command.stdin
    operands = [word for word in args if word == "-" or not word.startswith("-")]
    match command.program:
        case "cd" | "pushd" | "popd" | ":" | "true" | "set" | "mkdir" | "test" | "[":
            return ""
        case "echo":
            flags = args[0] if args and re.fullmatch(r"-[neE]+", args[0]) else ""
            text = " ".join(args[1:] if flags else args)
            if "e" in flags:
                text = unescape(text)
            return text if "n" in flags else f"{text}\n"
        case "printf" if args:
            return _printf(args[1:] if args[0] == "--" and args[1:] else args)
        case "cat":
            texts = (disk.input(word, command) for word in (operands or ["-"])[:20])
            return "".join(UNKNOWN if text is None else text for text in texts)[:_MAX_PRINTED]
        case "tee" | "sort" | "uniq" | "head" | "tail" | "envsubst" if stdin is not None:
            return stdin
        case "base64" if stdin and Options(args).has("-d -D --decode"):
            try:
                return base64.b64decode(stdin).decode(errors="replace")
            except ValueError:
                return UNKNOWN
        case "hostname" if not args:
            return "localhost"
        case "pwd":
            return scope.cwd
        case "dirname" if operands and not operands[0].startswith(UNKNOWN):
            return posixpath.dirname(operands[0].rstrip("/")) or ("/" if operands[0].startswith("/") else ".")
        case "basename" if len(operands) == 1:
            return posixpath.basename(operands[0].rstrip("/"))
        case "realpath" | "readlink" if operands:
            return scope.path(operands[0])
        case "which" | "command" | "type" if operands:
            return f"/usr/bin/{operands[0]}"
        case "mktemp":
            options = Options(args, "-p --suffix")
            folder = options.value("-p --tmpdir") or ("." if options.operands and not options.has("-t") else "/tmp")
            return posixpath.join(folder, "".join(options.operands[:1]) + f"tmp.{UNKNOWN}")
        case "git" if "--show-toplevel" in args and disk.in_project(scope.cwd):
            return disk.project[0]
        case "git" if "--git-dir" in args and "rev-parse" in args:
            return ".git"
        case "git" if args[:1] == ["ls-files"]:
            return f"./{UNKNOWN}\n"
        case program if program in FINDERS:
            return "".join(f"{path}\n" for path in search_of(command).found)
        case "ls" if operands and (Options(args).has("-d") or any(re.match(r"/.*\*", word) for word in operands)):
            return "".join(f"{word}\n" for word in operands)
        case "curl" | "wget" if any("://" in word and not is_loopback(word) for word in operands):
            return DOWNLOADED
        case "grep" if stdin and stdin.startswith(("/", "./")) and " " not in stdin:  # some of what `find` printed
            return "".join(f"{line}/{UNKNOWN}\n" for line in stdin.splitlines())
    return UNKNOWN


def _printf(args: list[str]) -> str:
    template, *values = args
    pieces = _FORMAT.split(unescape(template))
    slots = len(pieces) - 1
    if not slots:
        return pieces[0]
    if len(template) * len(values) > _MAX_PRINTED:
        return UNKNOWN
    rounds = [values[start : start + slots] for start in range(0, len(values) or 1, slots)]
    return "".join(
        piece + value for given in rounds for piece, value in zip(pieces, [*given, *[""] * len(pieces)], strict=False)
    )


class Search(NamedTuple):
    """A search, with a few paths that stand for all that it finds. In its `commands`, `{}` is such a path."""

    roots: list[str]
    names: list[str]
    found: list[str]
    commands: list[list[str]]
    dry_run: list[str]  # a command that only prints what this one finds, each path ended by a NUL


def search_of(command: Command) -> Search:
    """Read the arguments of `find` or `fd`."""
    return _find(command.args) if command.program in ("find", "gfind") else _fd(command.program, command.args)


def _find(args: list[str]) -> Search:
    args = [word for word in args if word not in ("-H", "-L", "-P", "-E")]
    roots = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), args))
    tests: list[str] = []
    commands = []
    rest = iter(args[len(roots) :])
    for word in rest:
        if word in ("-exec", "-execdir", "-ok", "-okdir"):
            commands.append(list(takewhile(lambda word: word not in (";", "+"), rest)))
        elif word == "-delete":
            commands.append(["rm", "-r", "{}"])
        elif word not in ("-print", "-print0"):
            tests.append(word)
            continue
        tests.append("-print0")  # in the place of the action
    names: list[str] = []
    for before, test, value in zip(["", *tests], tests, tests[1:], strict=False):
        if value == "-prune" or test == "-prune":
            if test == "-prune" and value == "-o":  # the names so far are the ones left out
                names.clear()
        elif test in _NAMES and before not in ("!", "-not"):
            names.append(value)
    is_narrow = not set(tests).isdisjoint(_FILTERS.split()) or ("-type" in tests and "l" in tests)
    roots = roots or ["."]
    whole = roots if "-mindepth" not in tests else [f"{root}/{glob}" for root in roots for glob in ("*", ".*")]
    if "-maxdepth" in tests and "f" in tests:
        is_narrow = True
    found = [f"{root}/{name}" for root in roots[:_MAX_FOUND] for name in names[:_MAX_FOUND] or [UNKNOWN]]
    only_prints = all(word in _HARMLESS for word in tests if re.match(r"-\D", word)) and is_known("".join(args))
    expression = tests if "-print0" in tests else ["(", *(tests or ["-name", "*"]), ")", "-print0"]
    dry_run = ["find", *roots, *expression] if only_prints else []
    return Search(roots, names, (found if names or is_narrow else whole)[:_MAX_FOUND], commands, dry_run)


def _fd(program: str, args: list[str]) -> Search:
    own: list[str] = []
    commands = []
    rest = iter(args)
    for word in rest:
        if action := _FD_ACTION.fullmatch(word):
            own += (f"-{letter}" for letter in action["switches"] or "")
            words = filter(None, [action["first"], *takewhile(lambda word: word != ";", rest)])
            template = [_FD_PART.sub(f"{{}}/{UNKNOWN}", word) for word in words]
            commands.append(template if "{}" in "".join(template) else [*template, "{}"])
        else:
            own.append(word)
    options = Options(own, _FD_VALUED)
    base = options.value("-C --base-directory") or ""
    roots = [posixpath.join(base, root) for root in options.operands[1:] + options.values("--search-path") or ["."]]
    dry_run = [program, "--print0", "--absolute-path", *own] if is_known("".join(own)) else []
    return Search(roots, options.operands[:1], [f"{root}/{UNKNOWN}" for root in roots[:_MAX_FOUND]], commands, dry_run)
