"""The live view and the card: what they say, and the bytes that reach a pty."""

import re

import pytest
from rich.cells import cell_len

from loopguard.core import events
from loopguard.store.journal import Reader
from loopguard.views.live import Now, live_view
from loopguard.views.text import Screen
from tests.views.journals import measured, write_run

QUIETLY = "until [ -e go ]; do sleep 0.05; done"
COLOUR = re.compile(rb"\x1b\[[0-9;]*m")


def view(job, *more, columns=80, **caps):
    happenings = [*list(measured(10, [20, None, 15]))[:-1], events.CycleStarted(4), *more]
    caps = {"turns": 8, "timeout": 120, "memory": 1 << 30, "stagnation": 3, "cost": 1.0} | caps
    state = Reader(write_run(job, happenings, **caps).journal).fold()
    return live_view(state, Now(state.at + 29, state.clock + 29, 1 << 28), Screen(columns))


def test_each_cap_has_its_bar(job):
    assert view(job, events.Calling("bash: pytest -q"), columns=40)[1:] == [
        "turns      ━━━━━····· 4 of 8",
        "time       ━━········ 30s of 2m",
        "memory     ━━········ 256M of 1G",
        "stagnation ━━━━━━━··· 2 of 3",
        "cost       ━━━━━━━━·· $0.75 of $1.00",
        "measure    ▁█?▅       15 (best 20)",
        "now        29s · bash: pytest -q",
    ]


def test_the_cost_bar_is_that_of_the_nearer_cap_and_a_wait_counts_down(job):
    lines = view(job, events.Waiting("usage_limit", 89), tokens=3100)
    assert lines[5].endswith("3,000 of 3,100 tokens") and "waiting 1m for the usage limit" in lines[-1]


@pytest.mark.parametrize("columns", [2, 12, 25, 40, 200])
def test_no_line_reaches_the_margin(job, columns):
    lines = view(job, events.Calling("漢字 " * 100), columns=columns)
    assert len(lines) == 8 and max(map(cell_len, lines)) < columns


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": "1"}], ids=str)
def test_a_silent_command_is_seen_to_run(job, pty, env):
    terminal = pty("loopguard", "run", "--done", "test -e go", "--", "sh", "-c", QUIETLY, env=env)
    terminal.expect("running cycle 1")
    job.write("go", "")
    assert terminal.finish() == 0 and "loopguard: done (exit 0)" in terminal.text
    assert bool(COLOUR.search(terminal.data)) == (not env)
    assert b"\x1b[?" not in terminal.data  # no mode is set, so none can be left on


@pytest.mark.parametrize(
    ("line", "env"), [("", {"TERM": "dumb"}), ("| cat", {"NO_COLOR": "1"}), ("2>&1 | cat", {})], ids=str
)
def test_plain_lines_where_a_view_cannot_be_kept(pty, line, env):
    terminal = pty("sh", "-c", f"loopguard run --turns 1 -- sleep 0.4 {line}", env=env)
    terminal.finish()
    assert "cycle 1/1: exit 0" in terminal.text and b"\x1b" not in terminal.data


def test_the_view_never_cuts_into_a_character_or_a_code(pty):
    script = r"printf 'a\303'; sleep 0.4; printf '\247 \033[3'; sleep 0.4; printf '1mred\033[?25l'"
    terminal = pty("loopguard", "run", "--turns", "1", "--", "sh", "-c", script)
    terminal.finish()
    _, output, after = terminal.data.partition("aç \x1b[31mred\x1b[?25l".encode())
    assert output and b"\x1b[0m" in after.partition(b"cycle 1/1")[0] and b"\x1b[?25h" in after
