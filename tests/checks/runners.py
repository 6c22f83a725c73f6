"""One small project for each test runner. Test number N passes once the file `level` holds at least N.

`python -m tests.checks.runners [RUNNER...]` records what the real runners print and report into outputs/runners/: for
the command that people type and for the one that `init` writes, in each of `STATES`. The runners must be on PATH, and
those for JavaScript in the folder $NODE_MODULES.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from loopguard.contain import Helpers
from loopguard.onboarding.project import Project
from loopguard.onboarding.suites import find_suites
from loopguard.project.git import Git
from tests.checks.record_outputs import OUTPUTS, without_local_paths

RECORDINGS = OUTPUTS / "runners"
STATES = ((1, 5), (3, 5), (5, 5), (1, 1))  # the level, and how many tests there are
NAMES = ("one", "two", "three", "four", "five")
JS_LEVEL = "import { readFileSync } from 'node:fs';\nconst level = Number(readFileSync('level', 'utf8'));\n"
JS_TEST = "test('NAME', () => { if (level < NUMBER) throw new Error('too low'); });\n"
JAVA = """import java.nio.file.*;
public class LevelTest {
    int level() throws Exception { return Integer.parseInt(Files.readString(Path.of("level")).trim()); }
"""
JAVA_TEST = "@org.junit.Test public void NAME() throws Exception { org.junit.Assert.assertTrue(level() >= NUMBER); }\n"
PHPUNIT = """<phpunit cacheResult="false">
<testsuites><testsuite name="all"><directory>tests</directory></testsuite></testsuites></phpunit>"""
GRADLE = "apply plugin: 'java'\ndependencies { testCompile files('/usr/share/java/junit4.jar') }\n"
GO = """package level
import ("os"; "testing")
func need(t *testing.T, n byte) { if text, _ := os.ReadFile("level"); text[0]-'0' < n { t.Fail() } }
"""
RUST = 'pub fn level() -> u32 { std::fs::read_to_string("level").unwrap().trim().parse().unwrap() }\n'


class Runner(NamedTuple):
    plain: str  # the command that people type
    file: str
    head: str
    test: str
    tail: str = ""
    more: dict = {}  # noqa: RUF012

    def tests(self, count=5):
        each = (self.test.replace("NAME", name, 1).replace("NUMBER", str(n)) for n, name in enumerate(NAMES[:count], 1))
        return self.head + "".join(each) + self.tail

    def files(self, level=1, count=5):
        return {"level": f"{level}\n", self.file: self.tests(count), **self.more}


def package(script, *needs):
    fields = {"type": "module", "scripts": {"test": script}, "devDependencies": dict.fromkeys(needs, "*")}
    return {"package.json": json.dumps(fields), ".gitignore": "node_modules\ntest-results\n"}


def pom():
    """With the versions of Debian's offline repository."""
    repository = Path("/usr/share/maven-repo/org/apache/maven/plugins")
    plugins = "".join(
        f"<plugin><artifactId>{path.parent.name}</artifactId><version>{path.name}</version></plugin>"
        for name in ("resources", "compiler", "surefire")
        for path in sorted(repository.glob(f"maven-{name}-plugin/[0-9]*"))[:1]
    )
    return f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>example</groupId><artifactId>level</artifactId><version>1</version>
<properties><maven.compiler.source>11</maven.compiler.source>
<maven.compiler.target>11</maven.compiler.target></properties>
<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId>
<version>4.x</version></dependency></dependencies>
<build><plugins>{plugins}</plugins></build></project>"""


RUNNERS = {
    "ava": Runner(
        "ava",
        "test/level.js",
        f"import test from 'ava';\n{JS_LEVEL}",
        "test('NAME', t => t.true(level >= NUMBER));\n",
        more=package("ava", "ava"),
    ),
    "bun": Runner(
        "bun test", "level.test.js", f"import {{ test }} from 'bun:test';\n{JS_LEVEL}", JS_TEST, more={"bun.lock": ""}
    ),
    "deno": Runner(
        "deno test -A",
        "level_test.js",
        JS_LEVEL,
        f"Deno.{JS_TEST}",
        more={"deno.json": '{"tasks": {"test": "deno test -A"}}'},
    ),
    "playwright": Runner(
        "playwright test",
        "tests/level.spec.js",
        f"import {{ test }} from '@playwright/test';\n{JS_LEVEL}",
        JS_TEST,
        more=package("playwright test", "@playwright/test"),
    ),
    "jest": Runner(
        "jest",
        "level.test.cjs",
        "const level = Number(require('fs').readFileSync('level', 'utf8'));\n",
        JS_TEST,
        more=package("jest", "jest"),
    ),
    "vitest": Runner(
        "vitest run",
        "level.test.js",
        f"import {{ test }} from 'vitest';\n{JS_LEVEL}",
        JS_TEST,
        more=package("vitest run", "vitest"),
    ),
    "mocha": Runner("mocha", "test/level.js", f"const test = it;\n{JS_LEVEL}", JS_TEST, more=package("mocha", "mocha")),
    "node": Runner(
        "node --test",
        "level.test.js",
        f"import test from 'node:test';\n{JS_LEVEL}",
        JS_TEST,
        more=package("node --test"),
    ),
    "ctest": Runner(
        "cmake -S . -B build >/dev/null && ctest --test-dir build",
        "tests/CMakeLists.txt",
        "",
        'add_test(NAME sh -c "test `cat ${CMAKE_SOURCE_DIR}/level` -ge NUMBER")\n',
        more={
            "CMakeLists.txt": "project(level NONE)\nenable_testing()\nadd_subdirectory(tests)\n",
            ".gitignore": "build\n",
        },
    ),
    "phpunit": Runner(
        "phpunit",
        "tests/LevelTest.php",
        "<?php\nclass LevelTest extends PHPUnit\\Framework\\TestCase {\n",
        "    function test_NAME() { $this->assertTrue((int) file_get_contents('level') >= NUMBER); }\n",
        "}\n",
        {"phpunit.xml": PHPUNIT},
    ),
    "maven": Runner(
        "mvn -B test",
        "src/test/java/LevelTest.java",
        JAVA,
        JAVA_TEST,
        "}\n",
        {
            "pom.xml": pom(),
            ".mvn/maven.config": "-o\n-Dmaven.repo.local=/usr/share/maven-repo\n",
            ".gitignore": "target\n",
        },
    ),
    "gradle": Runner(
        "gradle test",
        "src/test/java/LevelTest.java",
        JAVA,
        JAVA_TEST,
        "}\n",
        {"build.gradle": GRADLE, "gradle.properties": "org.gradle.daemon=false\n", ".gitignore": "build\n.gradle\n"},
    ),
    "go": Runner(
        "go test -v",
        "level_test.go",
        GO,
        "func Test_NAME(t *testing.T) { need(t, NUMBER) }\n",
        more={"go.mod": "module level\n"},
    ),
    "cargo": Runner(
        "cargo test",
        "src/lib.rs",
        RUST,
        "#[test] fn NAME() { assert!(level() >= NUMBER); }\n",
        more={"Cargo.toml": '[package]\nname = "level"\nversion = "0.1.0"\n', ".gitignore": "target\nCargo.lock\n"},
    ),
    "rspec": Runner(
        "rspec",
        "spec/level_spec.rb",
        "RSpec.describe 'level' do\n",
        "  it('NAME') { expect(File.read('level').to_i).to be >= NUMBER }\n",
        "end\n",
    ),
    "unittest": Runner(
        "python3 -m unittest",
        "test_level.py",
        "import pathlib, unittest\nclass Level(unittest.TestCase):\n",
        "    def test_NAME(self): assert int(pathlib.Path('level').read_text()) >= NUMBER\n",
    ),
}


def recorded(runner, mode, level=1, count=5):
    """`command`, `code`, `output`, and the `reports` by path, where "" stands for $LOOPGUARD_JUNIT."""
    return json.loads((RECORDINGS / f"{runner}.json").read_text())[f"{mode} {level} {count}"]


def record(runner, mode, level, count, folder):
    for name, text in RUNNERS[runner].files(level, count).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    if (folder / "package.json").exists():
        (folder / "node_modules").symlink_to(os.environ["NODE_MODULES"])
    with Helpers() as helpers:
        [suite] = find_suites(Project(folder, Git(helpers.run)))
    command, report = suite.command if mode == "init" else RUNNERS[runner].plain, folder / "report.xml"
    env = os.environ | {"LOOPGUARD_JUNIT": str(report)}
    ran = subprocess.run(command, shell=True, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def cleaned(data):
        text = without_local_paths(data, folder).decode()
        return re.sub(r"(?s)<properties>.*?</properties>|\n\s+at [^\n<]*(?=\n)", "", text)  # the machine's, and long

    paths = [*folder.glob("report.xml"), *folder.glob("[bt]*/**/TEST-*.xml")]
    reports = {"" if path == report else str(path.relative_to(folder)): cleaned(path.read_bytes()) for path in paths}
    return {"command": command, "code": ran.returncode, "output": cleaned(ran.stdout), "reports": reports}


def main(wanted):
    RECORDINGS.mkdir(exist_ok=True)
    for runner in wanted or RUNNERS:
        runs = {}
        for mode, states in (("plain", STATES), ("init", STATES[::2])):
            for level, count in states:
                folder = Path(tempfile.mkdtemp())
                runs[f"{mode} {level} {count}"] = record(runner, mode, level, count, folder)
                shutil.rmtree(folder)
        (RECORDINGS / f"{runner}.json").write_text(json.dumps(runs, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
