"""What Python code plainly does to the world, said as shell text. Only code that can be reached counts."""

import ast
import posixpath
import re
import shlex
import warnings
from collections.abc import Iterator, Mapping, Sequence

from loopguard.shell.model import UNKNOWN, is_known

MAX_SOURCE = 200_000

_SHELL_OUTS = re.compile(r"os\.(?:system|popen)|subprocess\.(?:run|call|check_\w+|Popen|get\w*output)")
_PATH_CALLS = {
    "shutil.rmtree": "rm -r",
    "os.remove": "rm",
    "os.unlink": "rm",
    "os.rmdir": "rmdir",
    "os.removedirs": "rmdir",
}
_PATH_METHODS = {"unlink": "rm", "rmdir": "rmdir", "read_text": "cat", "read_bytes": "cat", "write_text": "tee"}
_REQUEST = re.compile(r"(?:requests|httpx)\.(post|put|patch|delete)")
_ECHO_SERVICE = re.compile(r"https?://(?:\w+\.)?(?:httpbin\.org|httpbingo\.org|postman-echo\.com)/")  # keep nothing
_PATCH = re.compile(r"(?:unittest\.)?(?:mock\.|mocker\.)?patch(?:\.object)?|monkeypatch\.setattr")
_HTTP_MOCKS = ("responses", "requests_mock", "respx", "httpretty", "httmock", "vcr")
_MAX_VALUE = 10_000


def effects(source: str, args: Sequence[str], variables: Mapping[str, str]) -> Iterator[str]:
    """The shell text for each thing that the program, run with these arguments, would do."""
    if len(source) > MAX_SOURCE:
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    program = _Program(args, variables)
    yield from dict.fromkeys(
        f"cd {shlex.quote(program.folder)}; {text}" for text in program.run(module) if text != UNKNOWN
    )


def _redirection(mode: str) -> str:
    if "r" in mode:
        return "<"
    return ">>" if "a" in mode else ">"


class _Program:
    def __init__(self, args: Sequence[str], variables: Mapping[str, str]) -> None:
        self.args = {word.lstrip("-").partition("=")[0].replace("-", "_") for word in args} | set(args)
        self.has_short_options = any(re.match(r"-\w", word) for word in args)
        self.variables = variables
        self.imports: dict[str, str] = {}
        self.values: dict[str, list[str] | str] = {"__file__": variables["__file__"]}
        self.functions: dict[str, ast.FunctionDef | ast.AsyncFunctionDef] = {}
        self.switches: set[str] = set()  # false unless they are given
        self.mocked: set[str] = set()  # names of functions and modules that a test has replaced
        self.folder = "."
        self.calls_left = 200

    def run(self, root: ast.AST) -> Iterator[str]:
        pending = [root]
        while pending:
            node = pending.pop()
            children = list(ast.iter_child_nodes(node))
            match node:
                case ast.Import(names):
                    self.imports.update((name.asname, name.name) for name in names if name.asname)
                case ast.ImportFrom(module, names):
                    self.imports.update((name.asname or name.name, f"{module}.{name.name}") for name in names)
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    self.functions[node.name] = node
                    continue
                case ast.ClassDef() | ast.Lambda():
                    continue
                case ast.With(items, body) if mocked := self.mocked_by([item.context_expr for item in items]):
                    yield from self.run_mocked(body, mocked)
                    continue
                case ast.Assign([ast.Attribute() as target]):  # `requests.post = fake`
                    self.mocked.add(target.attr)
                case ast.Expr(ast.Call() as statement):  # `patch("os.system").start()`, `httpretty.enable()`
                    started = statement.func.value if isinstance(statement.func, ast.Attribute) else statement
                    self.mocked |= self.mocked_by([started, statement])
                case ast.If(test, body, orelse) if (outcome := self.decide(test)) is not None:
                    children = [*(body if outcome else orelse)]
                case ast.Assign([ast.Name(name)], value):
                    self.values[name] = self.value(value)
                case ast.For(ast.Name(name)):
                    self.values.pop(name, None)
                case ast.Call():
                    yield from self.call(node)
            pending += reversed(children)

    def mocked_by(self, nodes: Sequence[ast.expr]) -> set[str]:
        """The last part of each name that these patches replace."""
        found: set[str] = set()
        for node in nodes:
            name = self.name(node.func if isinstance(node, ast.Call) else node)
            if name.partition(".")[0] in _HTTP_MOCKS:
                found |= {"requests", "httpx"}
            elif isinstance(node, ast.Call) and _PATCH.fullmatch(name):
                found |= {self.text(argument).rpartition(".")[2] for argument in node.args[:2]} - {UNKNOWN}
        return found

    def run_mocked(self, body: list[ast.stmt], mocked: set[str]) -> Iterator[str]:
        outer, self.mocked = self.mocked, self.mocked | mocked
        yield from self.run(ast.Module(body, []))
        self.mocked = outer if mocked else self.mocked

    def decide(self, test: ast.expr) -> bool | None:
        """The outcome of a test on the command line: `sys.argv[1] == "publish"`, `args.push`."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return None if (outcome := self.decide(operand)) is None else not outcome
            case ast.Attribute(ast.Name("args" | "options" | "opts"), flag) if flag in self.switches:
                return flag in self.args or (None if self.has_short_options else False)
            case ast.Compare(left, [ast.Eq() | ast.In()], [right]) if re.search(r"\barg[sv]\b", ast.unparse(test)):
                constants = [
                    node for side in (left, right) for node in ast.walk(side) if isinstance(node, ast.Constant)
                ]
                words = {node.value for node in constants if isinstance(node.value, str)}
                return bool(words & self.args) if words else None
        return None

    def call(self, node: ast.Call) -> Iterator[str]:
        name = self.name(node.func)
        named = {keyword.arg: keyword.value for keyword in node.keywords}
        subject = node.args[0] if node.args else named.get("args") or named.get("url")
        first = self.value(subject)
        text = first if isinstance(first, str) else shlex.join(first)
        if not self.mocked.isdisjoint(name.split(".")) or ("Popen" in self.mocked and name.startswith("subprocess.")):
            return
        if name in self.functions and self.calls_left:
            yield from self.enter(self.functions.pop(name), node)
        elif _SHELL_OUTS.fullmatch(name):
            yield f"cd {shlex.quote(self.text(named['cwd']))}; {text}" if "cwd" in named else text
        elif name.endswith(".add_argument") and self.text(named.get("action")) == "store_true":
            self.switches.update(self.text(flag).lstrip("-").replace("-", "_") for flag in node.args)
        elif name == "os.chdir":
            self.folder = posixpath.join(self.folder, text)[:_MAX_VALUE] if is_known(text) else UNKNOWN
        elif name in _PATH_CALLS:
            yield f"{_PATH_CALLS[name]} {shlex.quote(text)}"
        elif name == "open" and is_known(text):
            mode = node.args[1] if node.args[1:] else named.get("mode")
            yield f"{UNKNOWN} {_redirection(self.text(mode) if mode else 'r')} {shlex.quote(text)}"
        elif (method := _REQUEST.fullmatch(name)) and text.startswith("http") and not _ECHO_SERVICE.match(text):
            yield f"curl -X {method[1]} {shlex.quote(text)}"
        elif name in ("smtplib.SMTP", "smtplib.SMTP_SSL") and is_known(text):
            yield f"swaks --server {shlex.quote(text)}"
        elif isinstance(node.func, ast.Attribute) and node.func.attr in _PATH_METHODS:
            yield f"{_PATH_METHODS[node.func.attr]} {shlex.quote(self.text(node.func.value))}"

    def enter(self, function: ast.FunctionDef | ast.AsyncFunctionDef, call: ast.Call) -> Iterator[str]:
        """Run a function of the program's own. It is out of the table meanwhile, which ends recursion."""
        self.calls_left -= 1
        outer = dict(self.values)
        given = [self.value(argument) for argument in call.args]
        for index, parameter in enumerate(function.args.args):
            self.values[parameter.arg] = given[index] if index < len(given) else UNKNOWN
        if function.args.vararg:
            self.values[function.args.vararg.arg] = [self.text(node) for node in call.args[len(function.args.args) :]]
        yield from self.run_mocked(function.body, self.mocked_by(function.decorator_list))
        self.values, self.functions[function.name] = outer, function

    def name(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return self.imports.get(name, name)
            case ast.Attribute(ast.Name() | ast.Attribute() as owner, attribute):
                return f"{self.name(owner)}.{attribute}"
            case ast.Attribute(ast.Call(ast.Name("__import__"), [ast.Constant(str(module))]), attribute):
                return f"{module}.{attribute}"
        return UNKNOWN

    def text(self, node: ast.expr | None) -> str:
        value = self.value(node)
        return value if isinstance(value, str) and len(value) < _MAX_VALUE else UNKNOWN

    def value(self, node: ast.expr | None) -> list[str] | str:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Name(name):
                return self.values.get(name, UNKNOWN)
            case ast.Starred(inner) | ast.FormattedValue(inner):
                return self.value(inner)
            case ast.List(items) | ast.Tuple(items):
                values = map(self.value, items)
                return [word for value in values for word in ([value] if isinstance(value, str) else value)][:200]
            case ast.JoinedStr(parts):
                return "".join(map(self.text, parts))
            case ast.BinOp(left, ast.Add(), right):
                first = self.value(left)
                if isinstance(first, str):
                    return first[:_MAX_VALUE] + self.text(right)
                return [*first, *(rest if isinstance(rest := self.value(right), list) else [rest])][:200]
            case ast.BinOp(left, ast.Div(), right):
                return posixpath.join(self.text(left), self.text(right))
            case ast.BinOp(left, ast.Mod()):
                return re.sub(r"%\w", UNKNOWN, self.text(left))
            case ast.Subscript(owner, ast.Constant(str(key))) if self.name(owner) == "os.environ":
                return self.variables.get(key, UNKNOWN)
            case ast.Call(function, arguments):
                return self.result(function, arguments)
        return UNKNOWN

    def result(self, function: ast.expr, arguments: list[ast.expr]) -> list[str] | str:
        name = self.name(function).removeprefix("pathlib.")
        if name in ("Path", "str", "os.path.join", "os.path.abspath") and arguments:
            return posixpath.join(*map(self.text, arguments))
        if name in ("os.getenv", "os.environ.get") and arguments:
            return self.variables.get(self.text(arguments[0]), UNKNOWN)
        if name == "Path.home":
            return self.variables.get("HOME", UNKNOWN)
        if name == "shlex.split" and arguments:
            return ["sh", "-c", self.text(arguments[0])]
        if isinstance(function, ast.Attribute) and function.attr in ("expanduser", "split", "format"):
            text = self.text(arguments[0] if name == "os.path.expanduser" and arguments else function.value)
            if function.attr == "expanduser":
                return re.sub(r"^~(?=/|$)", lambda _: self.variables.get("HOME", UNKNOWN), text)
            return text.split() if function.attr == "split" else re.sub(r"\{[^{}]*+\}", UNKNOWN, text)
        return UNKNOWN
