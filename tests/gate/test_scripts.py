"""Scripts and tasks in the project are read, never run."""

import json
import os

import pytest

FILES = {
    "ship.sh": "#!/usr/bin/env bash\nset -euo pipefail\ngit push\n",
    "windows.sh": "\ufeff#!/bin/sh\r\ngit push\r\n",
    "deploy.sh": "echo 'would git push'\n",
    "loop.sh": "./loop.sh\n./loop.sh\n",
    "tools/all.sh": 'cd "$(dirname "${BASH_SOURCE[0]}")/.."\nrm -rf build\n. tools/lib.sh\n"$@"\n',
    "tools/lib.sh": "upload() { twine upload dist/*; }\ncheck() { pytest; }\n",
    "run": '#!/bin/sh\ncase "${1:-test}" in\n  test) pytest ;;\n  ship|release) git push ;;\nesac\n',
    "image.sh": """
        PUSH=false
        while [[ $# -gt 0 ]]; do
          case $1 in
            --push) PUSH=true; shift ;;
            *) shift ;;
          esac
        done
        docker build .
        if [[ "$PUSH" == true ]]; then docker push app; fi
    """,
    "flags.sh": 'p=0\nfor a in "$@"; do [ "$a" = -p ] && p=1; done\n[ $p -eq 1 ] || exit 0\ngit push\n',
    "option.sh": 'if [ "${SHIP_IT:-0}" = 1 ]; then git push; fi\n',
    "wipe.sh": 'usage() { echo folder; exit 1; }\n[ -n "$1" ] || usage\nrm -rf "$1"/*\n',
    "count.sh": "n=0\n((n++))\nif [ $n -gt 0 ]; then git push; fi\n",
    "second.sh": "seen=0\nfor i in 1 2; do if [ $seen = 1 ]; then git push; fi; seen=1; done\n",
    "huge.sh": "echo a;" * 100_000,
    "setup.py": "import os, sys\nif sys.argv[-1] == 'ship':\n    os.system('twine upload dist/*')\n",
    "tool.py": """#!/usr/bin/env python3
import argparse, subprocess
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--push", action="store_true")
    args = parser.parse_args()
    if args.push:
        subprocess.run(["git", "push"])
if __name__ == "__main__":
    main()
""",
    "ship.js": "// execSync('ls')\nexecSync(`git push origin ${branch}`)\n",
    "notes.js": "// execSync('git push')\n",
    "wipe.sql": "-- start again\nDROP TABLE users;\n",
    "count.sql": "-- not DROP TABLE\nSELECT count(*) FROM users;\n",
    "package.json": json.dumps(
        {
            "scripts": {
                "test": "jest",
                "out": "npm run up",
                "up": "git push",
                "build": "tsc",
                "postbuild": "./ship.sh",
                "git": "git",
            }
        }
    ),
    "Makefile": """
GIT ?= git # the client
OUT = build
.PHONY: all
all: test
include mk/*.mk
test:
\t@pytest
clean:
\t-$(RM) -r $(OUT)/*
ship: test upload ## release
upload:
\tcd . && \\
\t  $(GIT) push
image:
ifeq ($(PUSH),1)
\tdocker push app
endif
define SHIP
\tgit push
endef
nested:
\t$(MAKE) -C sub nested
""",
    "mk/more.mk": "included:\n\t$(GIT) push\n",
    "sub/Makefile": "nested: ; git push\n",
    "justfile": "test:\n    pytest\n\nship tag: test\n    git push origin {{tag}}\n",
}
HELD = """
    ./ship.sh; bash ship.sh; sh < ship.sh; cat ship.sh | sh; source ship.sh; cd sub && ../ship.sh; ./windows.sh
    tools/all.sh upload; ./run ship; ./run $WHAT; ./image.sh -v --push; ./flags.sh a -p; SHIP_IT=1 ./option.sh
    ./wipe.sh ~; ./count.sh; ./second.sh; ./huge.sh && ./ship.sh; ./loop.sh && git push
    python setup.py ship; ./tool.py --push; uv run tool.py --push; node ship.js; psql -f wipe.sql; mysql < wipe.sql
    npm run out; yarn out; cd sub && pnpm run up; npm run build; npm run git -- push
    make ship; make -j 4 test ship; make clean OUT=/usr; make image PUSH=1; make nested; make -C sub; just ship v1
    make included
"""
PASSING = """
    cat ship.sh; bash -n ship.sh; ./deploy.sh; ./loop.sh; ./huge.sh; tools/all.sh check; source tools/lib.sh
    ./run; ./run test; ./image.sh; ./image.sh -v; ./flags.sh a; ./option.sh; ./wipe.sh; ./wipe.sh build
    python setup.py build; ./tool.py; node notes.js; psql -h db.example.com -f count.sql; echo ls > ship.sh && ./ship.sh
    npm test; npm run git -- status; npm run deploy; npm install
    make; make clean; make image; make -n ship; just test
"""


def commands(table):
    return [command.strip() for line in table.strip().splitlines() for command in line.split(";")]


@pytest.fixture(autouse=True)
def files(project):
    for name, text in FILES.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_bytes(text.encode())


def test_held(judge):
    assert [command for command in commands(HELD) if not judge(command)] == []


def test_passed(judge):
    assert [hold for command in commands(PASSING) if (hold := judge(command))] == []


def test_the_reason_names_the_script(judge):
    assert judge("./ship.sh").why == "git push changes a remote repository (in ship.sh)"


def test_a_default_is_not_trusted_when_the_environment_sets_the_variable(judge, monkeypatch):
    monkeypatch.setenv("SHIP_IT", "1")
    assert judge("./option.sh")


def test_an_allowed_script_is_not_read(judge):
    assert not judge("bash ship.sh", allow=["./ship.sh"])


def test_a_pipe_or_a_binary_is_not_read(judge, project):
    os.mkfifo(project / "pipe")
    (project / "binary").write_bytes(b"\x7fELF\0\ngit push\n")
    assert not judge("sh pipe; cat pipe; ./binary")
