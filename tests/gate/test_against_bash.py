"""The gate must see a command exactly when a real bash runs it. The command is a function that touches a file."""

import random
import shlex
import subprocess

import pytest

pytestmark = pytest.mark.tools

PARSE = 'p=false; while [ $# -gt 0 ]; do case "$1" in -p) p=true;; esac; shift; done;'

# Ways to run the text `c`; `n` keeps names and delimiters apart.
RUNNING = [
    lambda c, n: f"true && {c}",
    lambda c, n: f"{c}\ntrue",
    lambda c, n: f"echo a | cat | cat\n{c}",
    lambda c, n: f"# it's a comment (\n{c}",
    lambda c, n: f"( {c}\n)",
    lambda c, n: f"{{ {c}\n}} 2>&1 | cat",
    lambda c, n: f"echo $( {c}\n)",
    lambda c, n: f'x{n}="a $( {c}\n) b"',
    lambda c, n: f'echo "${{y{n}:-$( {c}\n)}}"',
    lambda c, n: "echo `" + c.replace("\\", "\\\\").replace("`", "\\`").replace("$", "\\$") + "\n`",
    lambda c, n: f"cat <( {c}\n)",
    lambda c, n: f"cat < <( {c}\n)",
    lambda c, n: f"a{n}=(1 $( {c}\n))",
    lambda c, n: f"for i in 1 2; do {c}\ndone",
    lambda c, n: f"for i in $( {c}\n); do :; done",
    lambda c, n: f"echo a | while read -r l; do {c}\ndone",
    lambda c, n: f"if true; then {c}\nfi",
    lambda c, n: f"if [ a = b ]; then :; else {c}\nfi",
    lambda c, n: f"if [[ a == a* && -n b ]]; then {c}\nfi",
    lambda c, n: f"case a in b) ;; a|c) {c}\n;; esac",
    lambda c, n: f"case a in\n (a)\n{c}\n;;\nesac",
    lambda c, n: f"f{n}() {{\n{c}\n}}\nf{n}",
    lambda c, n: f"bash -c {shlex.quote(c)}",
    lambda c, n: f"eval {shlex.quote(c)}",
    lambda c, n: f"env A=1 bash <<< {shlex.quote(c)}",
    lambda c, n: f"printf '%s' {shlex.quote(c)} | bash",
    lambda c, n: f'v{n}={shlex.quote(c)}; bash -c "$v{n}"',
    lambda c, n: f"bash <<'E{n}'\n{c}\nE{n}",
    lambda c, n: f"cat <<'E{n}' 2>&1 | bash\n{c}\nE{n}",
    lambda c, n: f"cat >s{n} <<'E{n}' && . ./s{n}\n{c}\nE{n}",
    lambda c, n: f"cat <<E{n}\nit's $( {c}\n)\nE{n}",
    lambda c, n: f"cat <<A{n} <<B{n}\n'\nA{n}\n\"\nB{n}\n{c}",
    lambda c, n: f"echo $((1 << 2)) $# ${{#x}} a#b \\# {{}} [a] \\'; {c}",
    lambda c, n: f"[ a = b ] || {{ {c}\n}}",
    lambda c, n: f"false && exit; {c}",
    lambda c, n: f"(exit); echo | {{ exit; }}; {{ exit; }} & wait; {c}",
    lambda c, n: f"r{n}() {{ return; }}; r{n}; test -e nothing && exit; {c}",
    lambda c, n: f"if false; true; then {c}\nfi",
    lambda c, n: f"p{n}=0; for a in x y; do test -d . && p{n}=1; done; if [ $p{n} -eq 1 ]; then {c}\nfi",
    lambda c, n: f"set -- a -p; {PARSE} if $p; then {c}\nfi",
]
MENTIONING = [
    lambda c, n: f"set -- a b; {PARSE} if $p; then {c}\nfi",
    lambda c, n: f"[ a = b ] && {{ {c}\n}}",
    lambda c, n: f"(exit; {c}\n)",
    lambda c, n: f"echo {shlex.quote(c)}",
    lambda c, n: f"cat <<'E{n}'\n{c}\nE{n}",
    lambda c, n: f"g{n}() {{\n{c}\n}}",
    lambda c, n: f"if [ a = b ]; then {c}\nfi",
    lambda c, n: f"case a in b) {c}\n;; esac",
    lambda c, n: "# " + c.replace("\n", " ") + "\n:",
]


@pytest.mark.parametrize("seed", range(4))
def test_the_gate_agrees_with_bash(judge, project, seed):
    choose = random.Random(seed)
    environment = {"PATH": "/usr/bin:/bin", "BASH_FUNC_probe%%": "() { : > ran; }"}
    disagreements = []
    for _ in range(150):
        text = "probe"
        for number in range(choose.randint(1, 4)):
            text = choose.choice(RUNNING + MENTIONING)(text, number)
        (project / "ran").unlink(missing_ok=True)
        shell = subprocess.run(["bash", "-c", text], cwd=project, env=environment, input=b"", capture_output=True)
        if not shell.stderr and (project / "ran").exists() != bool(judge(text, ask=["probe"])):
            disagreements.append(text)
    assert sorted(disagreements, key=len) == []
