"""Record the output of real test runners into outputs/: `python record_outputs.py [RUNNER...]`.

The runners must be on PATH. A name's counts (`3p-2f-1s`: passed, failed, skipped) are those of the suite as it is
written below; `0p-0f` could run no test, and `nocount` prints no count. A `tty` mode runs on a terminal, in colour.
pytest-sugar changes every run of pytest on a terminal, so install it only to record `sugar`.

Linters and coverage tools go into outputs/tools/. A name ends in what the files below hold: `2e-1w` is two errors and
a warning, `50pc` is coverage, and `broken` could check nothing.
"""

import os
import pty
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

OUTPUTS = Path(__file__).parent / "outputs"

PYTEST = """import pytest
def test_a(): pass
def test_b(): pass
def test_c(): pass
def test_d(): assert 1 == 2
def test_e():
    print("==== 99 passed in 0.01s ====")
    assert 0
@pytest.mark.skip
def test_f(): pass
"""
PYTEST_ODD = """import pytest, warnings
@pytest.fixture
def broken(): raise OSError
@pytest.fixture
def messy():
    yield
    raise OSError
def test_a(): warnings.warn("old")
def test_b(messy): pass
def test_c(broken): pass
@pytest.mark.xfail
def test_d(): assert 0
"""
PYTEST_SUBTESTS = """def test_a(): pass
def test_b(subtests):
    for n in range(3):
        with subtests.test(n=n): assert n == 0
"""
UNITTEST = """import unittest
class T(unittest.TestCase):
    def test_a(self): pass
    def test_b(self): pass
    def test_c(self): pass
    def test_d(self): self.fail()
    def test_e(self): raise OSError
    @unittest.skip("later")
    def test_f(self): pass
"""
JAVASCRIPT = """describe("calc", () => {
  it("a", () => {}); it("b", () => {}); it("c", () => {});
  it("d", () => { throw "no" }); it("e", () => { throw "no" });
  it.skip("f", () => {});
});
"""
NODE = "const {describe, it} = require('node:test');\n" + JAVASCRIPT
TAPE = """const test = require("tape");
test("calc", t => { t.ok(1); t.ok(1); t.ok(1); t.ok(0); t.ok(0); t.skip("f"); t.end() });
"""
GO = """package calc
import "testing"
func TestA(t *testing.T) {}
func TestB(t *testing.T) { t.Parallel() }
func TestC(t *testing.T) { t.Run("x", func(t *testing.T) {}); t.Run("y", func(t *testing.T) {}) }
func TestD(t *testing.T) { t.Fail() }
func TestE(t *testing.T) { t.Run("x", func(t *testing.T) { t.Fail() }) }
func TestF(t *testing.T) { t.Skip() }
"""
GO_GREEN = 'package ok\nimport "testing"\nfunc TestA(t *testing.T) {}\n'
RUST = """#[test] fn a() {}
#[test] fn b() {}
#[test] fn c() {}
#[test] fn d() { panic!() }
#[test] fn e() { println!("test result: ok. 99 passed; 0 failed; 0 ignored"); panic!() }
#[test] #[ignore] fn f() {}
"""
RSPEC = """RSpec.describe "calc" do
  it("a") {}; it("b") {}; it("c") {}
  it("d") { expect(1).to eq 2 }; it("e") { expect(1).to eq 2 }
  xit("f") {}
end
"""
PERL = "use Test::More; ok 1; ok 1; ok 1; ok 0; ok 0; done_testing;\n"
BATS = "".join(
    f'@test "t{n}" {{\n  {body}\n}}\n' for n, body in enumerate(["true", "true", "true", "false", "false", "skip"])
)
GO_MOD = {"go.mod": "module example.com/calc\ngo 1.20\n"}
CARGO = {"Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'}
PACKAGE = {"package.json": "{}"}
USUAL = "3p-2f-1s"

# The runner, a suite, its counts, and the command of each mode.
SUITES = [
    (
        "pytest",
        {"test_calc.py": PYTEST},
        USUAL,
        {
            "tty": "pytest",
            "tty-quiet": "pytest -q",
            "verbose": "pytest -v -rA",
            "quiet-nocapture": "pytest -q -s",
            "notraceback": "pytest -q --tb=no",
            "xdist": "pytest -n 2",
            "xdist-quiet": "pytest -q -n 2",
        },
    ),
    ("pytest", {"test_calc.py": PYTEST}, "3p-1f", {"exitfirst": "pytest -x", "quiet-exitfirst": "pytest -qx"}),
    ("pytest", {"test_calc.py": PYTEST}, "1p-0f", {"deselected": "pytest -k test_a"}),
    ("pytest", {"test_calc.py": PYTEST}, "6p-4f-2s", {"twice": "pytest -q; pytest"}),
    ("pytest", {"test_calc.py": PYTEST}, "nocount", {"qq-green": "pytest -qq -k test_a"}),
    ("pytest", {"test_calc.py": PYTEST_ODD}, "2p-1f-1s", {"errors": "pytest", "quiet-errors": "pytest -q"}),
    ("pytest", {"test_calc.py": PYTEST_SUBTESTS}, "1p-1f", {"subtests": "pytest", "quiet-subtests": "pytest -q"}),
    (
        "unittest",
        {"test_calc.py": UNITTEST},
        USUAL,
        {"tty": "python -m unittest", "verbose": "python -m unittest -v"},
    ),
    ("unittest", {"test_calc.py": "import gone"}, "0p-0f", {"loaderror": "python -m unittest"}),
    ("unittest", {}, "0p-0f", {"notests": "python -m unittest"}),
    (
        "jest",
        PACKAGE | {"calc.test.js": JAVASCRIPT},
        USUAL,
        {"tty": "jest", "verbose": "jest --verbose", "json": "jest --json", "coverage": "jest --coverage"},
    ),
    ("jest", PACKAGE, "0p-0f", {"notests": "jest --passWithNoTests"}),
    (
        "vitest",
        PACKAGE | {"calc.test.js": JAVASCRIPT},
        USUAL,
        {"tty": "vitest run --globals"}
        | {mode: f"vitest run --globals --reporter={mode}" for mode in ("verbose", "dot", "json", "tap-flat")},
    ),
    ("vitest", PACKAGE, "0p-0f", {"notests": "vitest run"}),
    ("mocha", {"test/calc.js": JAVASCRIPT}, USUAL, {"tty": "mocha", "spec": "mocha", "dot": "mocha -R dot"}),
    (
        "node",
        {"calc.test.js": NODE},
        USUAL,
        {"tty": "node --test"} | {mode: f"node --test --test-reporter={mode}" for mode in ("spec", "tap")},
    ),
    ("node", {"calc.test.js": "require('gone')"}, "0p-0f", {"loaderror": "node --test"}),
    (
        "go",
        GO_MOD | {"calc_test.go": GO},
        USUAL,
        {"subtests": "go test -v", "json-subtests": "go test -json", "cover": "go test -v -cover ./..."},
    ),
    ("go", GO_MOD | {"calc_test.go": GO, "ok/ok_test.go": GO_GREEN}, "4p-2f-1s", {"packages": "go test -v ./..."}),
    ("go", GO_MOD | {"ok_test.go": GO_GREEN}, "nocount", {"plain-green": "go test ./..."}),
    (
        "cargo",
        CARGO | {"src/lib.rs": RUST},
        USUAL,
        {"tty": "cargo test", "quiet": "cargo test -q", "nocapture": "cargo test -- --nocapture"},
    ),
    (
        "cargo",
        CARGO | {"src/lib.rs": RUST, "tests/more.rs": "#[test] fn g() {}"},
        "4p-2f-1s",
        {"binaries": "cargo test --no-fail-fast"},
    ),
    (
        "nextest",
        CARGO | {"src/lib.rs": RUST},
        USUAL,
        {"plain": "cargo nextest run --no-fail-fast", "colour": "cargo nextest run --no-fail-fast --color always"},
    ),
    (
        "rspec",
        {"spec/calc_spec.rb": RSPEC},
        USUAL,
        {"tty": "rspec", "documentation": "rspec -fd", "json": "rspec -fj", "profile": "rspec --profile 1"},
    ),
    ("tap", {"t/calc.t": PERL}, "3p-2f", {"perl": "perl t/calc.t", "prove": "prove", "prove-verbose": "prove -v"}),
    ("tap", {"calc.bats": BATS}, USUAL, {"bats": "bats calc.bats"}),
    ("tap", {"calc.js": TAPE}, USUAL, {"tape": "tape calc.js"}),
    ("bats", {"calc.bats": BATS}, USUAL, {"pretty": "bats --pretty calc.bats", "timing": "bats --pretty -T calc.bats"}),
    ("sugar", {"test_calc.py": PYTEST}, USUAL, {"tty": "pytest", "forced": "pytest --force-sugar"}),
    ("sugar", {"test_calc.py": PYTEST}, "1p-0f", {"deselected": "pytest --force-sugar -k test_a"}),
    ("sugar", {"test_calc.py": "import gone"}, "0p-0f", {"loaderror": "pytest --force-sugar"}),
]

UNUSED = {"a.py": "import os\nimport sys\n", "b.py": "import re\n"}
MISTYPED = {"a.py": "a: int = ''\nb: str = 1\n", "b.py": "c: int = None\n"}
CLEAN = {"a.py": "a = 1\n", "b.py": "b = 2\n"}
TSCONFIG = {"tsconfig.json": '{"compilerOptions": {"noEmit": true, "types": []}}'}
MISTYPED_TS = TSCONFIG | {"a.ts": "let a: number = '';\nlet b: string = 1;\n", "b.ts": "let c: number = '';\n"}
ESLINT = {"eslint.config.mjs": 'export default [{rules: {"no-var": "error", "eqeqeq": "warn"}}];\n'}
CLIPPY = "pub fn a() -> i32 { return 1; }\npub fn b() -> i32 { return 2; }\n"
HALF_PY = {
    "app.py": "def a():\n    return 1\ndef b():\n    x = 1\n    y = 2\n    return x + y\n",
    "test_app.py": "import app\ndef test_a(): app.a()\n",
}
HALF_JS = PACKAGE | {
    "app.js": "exports.a = () => {\n  return 1;\n};\nexports.b = () => {\n  let x = 1;\n  x++;\n  return x;\n};\n",
    "test/app.test.js": "it('a', () => { require('../app').a() });\n",
}
GO_APP = "package {}\nfunc A() int {{ return 1 }}\nfunc B() int {{ return 2 }}\n"
GO_TEST = 'package {}\nimport "testing"\nfunc TestA(t *testing.T) {{ {} }}\n'
HALF_GO = GO_MOD | {"app.go": GO_APP.format("calc"), "app_test.go": GO_TEST.format("calc", "A()")}
WHOLE_GO = {"all/app.go": GO_APP.format("all"), "all/app_test.go": GO_TEST.format("all", "A(); B()")}
RUFF = "ruff check --no-cache --select F"
PYLINT = "pylint --persistent=n --disable=C ."
BIOME = {"biome.json": '{"formatter": {"enabled": false}}'}
DEBUGGER = "debugger;\n"
UNCHECKED = 'package calc\n\nimport "os"\n\nfunc A() {{\n{}}}\n'
CHDIR, CHECKED_CHDIR = '\tos.Chdir("a")\n', '\t_ = os.Chdir("a")\n'
GOLANGCI = "golangci-lint run"
CONFLICT = "<<<<<<< HEAD\nlet d = 1;\n=======\nlet d = 2;\n>>>>>>> other\n"

TOOLS = [
    (
        "ruff",
        UNUSED,
        "3e",
        {"tty": RUFF, "statistics": f"{RUFF} --statistics", "quiet": f"{RUFF} -q"}
        | {mode: f"{RUFF} --output-format {mode}" for mode in ("full", "concise", "grouped")}
        | {"quiet-concise": f"{RUFF} -q --output-format concise"},
    ),
    ("ruff", {"a.py": "import os\nprint(gone)\n"}, "1e", {"fix": f"{RUFF} --fix"}),
    ("ruff", CLEAN, "0e", {"clean": RUFF}),
    ("ruff", UNUSED | {"ruff.toml": "select = ["}, "broken", {"config": RUFF}),
    ("ruff", {}, "broken", {"nofiles": RUFF}),
    (
        "ruff",
        UNUSED | {"a.py": "import os\nimport sys\nx = (\n"},
        "broken",
        {"syntax-statistics": f"{RUFF} --statistics"}
        | {f"syntax-{mode}": f"{RUFF} --output-format {mode}" for mode in ("full", "concise", "grouped")},
    ),
    ("flake8", UNUSED | {"a.py": "x = (\n"}, "broken", {"syntax": "flake8"}),
    ("pylint", UNUSED, "3e", {"plain": PYLINT, "noscore": f"{PYLINT} -sn", "parseable": f"{PYLINT} -f parseable"}),
    ("pylint", {"a.py": "import os\n"}, "1e", {"colour": f"{PYLINT} -f colorized"}),
    ("pylint", CLEAN, "0e", {"clean": PYLINT}),
    ("pylint", UNUSED | {"a.py": "x = (\n"}, "broken", {"syntax": PYLINT}),
    ("pylint", {}, "broken", {"nofiles": "pylint gone"}),
    ("biome", BIOME | {"a.js": DEBUGGER * 2}, "2e", {"lint": "biome lint", "tty": "biome check", "ci": "biome ci"}),
    ("biome", BIOME | {"a.js": DEBUGGER * 22}, "22e", {"many": "biome lint"}),
    ("biome", BIOME | {"a.js": DEBUGGER}, "1e", {"lint": "biome lint"}),
    ("biome", BIOME | {"a.js": f"{DEBUGGER}const a = 1;\n"}, "1e-1w", {"warning": "biome lint"}),
    ("biome", BIOME | {"a.js": "export const a = 1;\n"}, "0e", {"clean": "biome lint"}),
    ("biome", BIOME | {"a.js": "export const a = (;\n"}, "broken", {"syntax": "biome lint"}),
    ("biome", BIOME, "broken", {"nofiles": "biome lint gone"}),
    ("golangci", GO_MOD | {"a.go": UNCHECKED.format(CHDIR * 3)}, "3e", {"plain": GOLANGCI, "tty": GOLANGCI}),
    ("golangci", GO_MOD | {"a.go": UNCHECKED.format(CHDIR)}, "1e", {"nostats": f"{GOLANGCI} --show-stats=false"}),
    ("golangci", GO_MOD | {"a.go": UNCHECKED.format(CHECKED_CHDIR)}, "0e", {"clean": GOLANGCI}),
    ("golangci", GO_MOD | {"a.go": UNCHECKED.format(CHDIR * 3 + "(")}, "broken", {"syntax": GOLANGCI}),
    ("golangci", GO_MOD, "broken", {"nofiles": GOLANGCI}),
    (
        "mypy",
        MISTYPED,
        "3e",
        {"tty": "mypy .", "plain": "mypy .", "pretty": "mypy --pretty .", "nosummary": "mypy --no-error-summary ."},
    ),
    ("mypy", CLEAN, "0e", {"clean": "mypy ."}),
    ("mypy", MISTYPED | {"c.py": "def ("}, "broken", {"syntax": "mypy ."}),
    ("mypy", {}, "broken", {"nofiles": "mypy ."}),
    ("pyright", MISTYPED, "3e", {"plain": "pyright", "tty": "pyright", "json": "pyright --outputjson"}),
    ("pyright", {"a.py": "a: int = ''\n1 == 2\n"}, "1e-1w", {"warning": "pyright"}),
    ("pyright", CLEAN, "0e", {"clean": "pyright"}),
    ("tsc", MISTYPED_TS, "3e", {"plain": "tsc", "tty": "tsc", "pretty": "tsc --pretty", "build": "tsc -b --pretty"}),
    ("tsc", TSCONFIG | {"a.ts": "let a: number = '';\n"}, "1e", {"pretty-one": "tsc --pretty"}),
    ("tsc", TSCONFIG | {"a.ts": "let a = 1;\n"}, "0e", {"clean": "tsc"}),
    ("tsc", MISTYPED_TS | {"c.ts": "let = ("}, "broken", {"syntax": "tsc"}),
    ("tsc", MISTYPED_TS | {"c.ts": CONFLICT}, "broken", {"conflict": "tsc"}),
    ("tsc", TSCONFIG, "broken", {"nofiles": "tsc"}),
    (
        "eslint",
        ESLINT | {"a.js": "var a = 1;\nvar b = a == 1;\n"},
        "2e-1w",
        {"plain": "eslint .", "tty": "eslint ."},
    ),
    ("eslint", ESLINT | {"a.js": "let a = 1 == 2;\n"}, "0e-1w", {"warning": "eslint ."}),
    ("eslint", ESLINT | {"a.js": "let a = 1;\n"}, "0e", {"clean": "eslint ."}),
    ("eslint", {"a.js": "var a = 1;\n"}, "broken", {"config": "eslint ."}),
    ("eslint", ESLINT | {"a.js": "var a = 1;\nvar b = (;\n"}, "broken", {"syntax": "eslint ."}),
    (
        "clippy",
        CARGO | {"src/lib.rs": CLIPPY},
        "0e-2w",
        {"plain": "cargo clippy", "tty": "cargo clippy", "targets": "cargo clippy --all-targets"}
        | {"short": "cargo clippy --message-format short"},
    ),
    (
        "clippy",
        CARGO | {"src/lib.rs": CLIPPY},
        "2e",
        {"deny": "cargo clippy -- -D warnings", "deny-targets": "cargo clippy --all-targets -- -D warnings"},
    ),
    ("clippy", CARGO | {"src/lib.rs": "pub fn a() {}\n"}, "0e", {"clean": "cargo clippy"}),
    ("clippy", CARGO | {"src/lib.rs": CLIPPY + "pub fn c() { gone() }\n"}, "broken", {"builderror": "cargo clippy"}),
    ("clippy", CARGO | {"src/lib.rs": CLIPPY + "pub fn (\n"}, "broken", {"syntax": "cargo clippy"}),
    (
        "coverage",
        HALF_PY,
        "50pc",
        {
            "pytest": "pytest -q --cov=app",
            "tty": "pytest --cov=app --cov-branch --cov-report=term-missing",
            "under": "pytest -q --cov=app --cov-fail-under=90",
            "report": "coverage run --include=app.py -m pytest -q >/dev/null; coverage report --precision=2",
            "markdown": "coverage report --format=markdown",
        },
    ),
    (
        "istanbul",
        HALF_JS,
        "50pc",
        {
            "jest": "jest --coverage",
            "tty": "jest --coverage",
            "nyc": "nyc mocha",
            "summary": "nyc --reporter=text-summary mocha",
        },
    ),
    (
        "nodecover",
        {"a.test.js": "require('node:test')('a', () => {});\nfunction b() {\n}\nlet c;\n"},
        "50pc",
        {mode: f"node --test --experimental-test-coverage --test-reporter={mode}" for mode in ("tap", "spec")},
    ),
    (
        "gocover",
        HALF_GO,
        "50pc",
        {
            "plain": "go test -cover ./...",
            "verbose": "go test -v -cover ./...",
            "local": "go test -cover",
            "json": "go test -json -cover",
        },
    ),
    (
        "gocover",
        HALF_GO | WHOLE_GO,
        "75pc",
        {
            "packages": "go test -cover ./...",
            "total": "go test -coverprofile=c.out ./... && go tool cover -func=c.out",
        },
    ),
]


def output_of(command, folder, *, on_terminal):
    env = os.environ | {"TERM": "xterm-256color", "RUST_BACKTRACE": "0"}
    reader, writer = pty.openpty() if on_terminal else os.pipe()
    options = {"stdin": subprocess.DEVNULL, "stdout": writer, "stderr": writer}
    with subprocess.Popen(command, shell=True, cwd=folder, env=env, **options):
        os.close(writer)
        data = b""
        with suppress(OSError):  # how a terminal ends
            while block := os.read(reader, 65536):
                data += block
    os.close(reader)
    return data


def without_local_paths(data, folder):
    data = data.replace(os.fsencode(folder), b"/project").replace(socket.gethostname().encode(), b"host")
    return re.sub(rb"(?:(?:\.\./)+|/)(?:tmp|work|root|home|usr|opt)/[\w./@-]*/", b"/lib/", data)


def main(wanted):
    record(SUITES, OUTPUTS, wanted)
    record(TOOLS, OUTPUTS / "tools", wanted)


def record(table, outputs, wanted):
    outputs.mkdir(exist_ok=True)
    for runner, files, counts, modes in table:
        if wanted and runner not in wanted:
            continue
        folder = Path(tempfile.mkdtemp())
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        for mode, command in modes.items():
            data = output_of(command, folder, on_terminal=mode.startswith("tty"))
            (outputs / f"{runner}-{mode}-{counts}.txt").write_bytes(without_local_paths(data, folder))
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(sys.argv[1:])
