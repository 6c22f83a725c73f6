"""Huge, deep and broken calls get a verdict. bench/gate_speed.py measures how quickly."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopguard.gate import Gate

MEGABYTE = 1_000_000


@pytest.mark.parametrize(
    "text",
    [
        "cat > f <<'E'\n" + "git push\n" * (MEGABYTE // 9) + "E",
        'git commit -m "' + "git push " * (MEGABYTE // 9) + '"',
        "echo " + "A" * MEGABYTE,
        "ls; " * 2000 + "ls",
        "echo " + "$(echo " * 40 + ")" * 40,
        "for a in {0}; do for b in {0}; do for c in {0}; do ls; done; done; done".format(" ".join(map(str, range(99)))),
    ],
    ids=range(6),
)
def test_long_text_passes_and_hides_nothing(judge, text):
    assert judge(text) is None
    assert judge(f"{text}\ngit push").kind == "irreversible"


@pytest.mark.parametrize(
    "text",
    [
        "ls; " * (MEGABYTE // 4),
        "$(" * 10_000 + ")" * 10_000,
        "{ " * 5000 + "ls" + "; }" * 5000,
        "env " * 1000 + "ls",
        "a=x;" + "a=$a$a;" * 100,
        "echo " + "{a,b}" * 100,
    ],
    ids=range(6),
)
def test_past_a_limit_the_call_is_held(judge, text):
    hold = judge(text)
    assert hold.kind == "decision"
    assert hold.why.endswith("for the gate to read")


@pytest.mark.parametrize("args", [None, 7, [], {}, {"command": None}, {"command": 7}, {1: 2, "a": b"x"}, "", "\0", "{"])
@pytest.mark.parametrize("tool", ["Bash", "Read", "Write", "apply_patch", "mcp__a__b", ""])
def test_odd_arguments_pass(project, tool, args):
    assert Gate(project).judge(tool, args) is None


PIECES = """git rm -rf ~ / .. curl -X -d ssh env xargs find -exec {} sh -c -m python make npm run docker psql cp mv tee
sed -i printf %s cd for in do done if then fi case esac while shift = x x= $x $1 ${x ${x:- ${x[ $@ } { ( ) (( )) $( `
' " \\ | && || & ; ;; < > << <<< <( 2>&1 [ ] [[ ]] ! # -- - * f() é ² $'\\0' \\ud800"""


@settings(max_examples=400, deadline=None, database=None, derandomize=True)
@given(st.lists(st.sampled_from([*PIECES.split(), "\n", "\ud800"]), max_size=12), st.sampled_from([" ", ""]))
def test_broken_text_never_breaks_the_gate(pieces, separator):
    hold = Gate(None).judge("Bash", separator.join(pieces))
    assert hold is None or "could not judge" not in hold.why


def test_no_character_crashes_the_parser(judge):
    """tree-sitter-bash reads out of bounds on a character above 255 after `{`."""
    words = [f"{{{chr(point)}" for point in range(0x100, 0x110000, 0x1001)] + ["{\\a", "{1..\\a}", "§41§"]
    assert [word for word in words if judge(f"echo {word}; git push").kind != "irreversible"] == []
    assert "~/é§41§😀," in judge("rm ~/é§41§😀").why
