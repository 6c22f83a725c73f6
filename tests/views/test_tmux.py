"""What a real terminal shows."""

import os
import re
import signal

import pytest

from tests.support.waiting import is_gone, wait_for
from tests.views.journals import measured, write_run

pytestmark = pytest.mark.tools

WAIT = 'wait_for() { until [ -e "$1" ]; do sleep 0.05; done; }'
RUN = "loopguard run --progress 'echo 41' --done 'test -e go' -- ./agent.sh"
VIEW = re.compile(r"\n─+\nturns .*\ntime .*\nmemory .*\nstagnation .*\ncost .*\nmeasure .*\nnow .*\Z")
TRACE = re.compile("[━▄]|··|running cycle")


def start(job, terminal, script, line=RUN):
    job.write("agent.sh", f"#!/bin/sh\n{WAIT}\n{script}\n")
    terminal.enter(line)
    return terminal


def left_behind(terminal):
    """All that the terminal holds once the shell is back, which has no trace of the view."""
    return terminal.until(lambda screen: screen.endswith("\n$") and not TRACE.search(screen), "-S-", "-J")


@pytest.mark.parametrize("columns", [80, 40])
def test_the_view_lies_under_the_output_and_gives_way_to_the_card(job, tmux, columns):
    script = "seq 40; printf 'half a line'; wait_for more; echo ' and the rest'; wait_for go"
    terminal = start(job, tmux(columns), script)
    screen = terminal.until(lambda screen: "\n40\nhalf a line\n─" in screen and VIEW.search(screen))
    assert re.search(r"turns +━+·+ 1 of 10\n", screen) and "41 (best 41)" in screen
    job.write("more", "")
    terminal.until(lambda screen: "\nhalf a line and the rest\n" in screen and VIEW.search(screen))
    job.write("go", "")
    history = left_behind(terminal)
    assert "".join(f"{number}\n" for number in range(1, 41)) + "half a line and the rest\ncycle 1/10: 41" in history
    assert re.search(r"\n─+\nloopguard: done \(exit 0\)\nwhy +the check passes\n", history)


def test_resizes_leave_one_view_and_all_of_the_output(job, tmux):
    terminal = start(job, tmux(), "seq 40; wait_for go")
    terminal.until(lambda screen: "\n40\n" in screen and VIEW.search(screen))
    for columns, rows in ((40, 24), (100, 30), (50, 14), (80, 24)):
        terminal.resize(columns, rows)
        rule = f"\n40\n\n{'─' * min(columns - 1, 79)}\nturns"
        terminal.until(lambda screen, rule=rule: rule in screen and VIEW.search(screen))
    terminal.resize(80, 6)
    terminal.until(lambda screen: not TRACE.search(screen))
    job.write("go", "")
    assert "".join(f"{number}\n" for number in range(1, 41)) in left_behind(terminal)


def test_a_flood_and_a_trickle_across_the_margin_lose_nothing(job, tmux):
    trickle = f"printf {'x' * 38}; for letter in a b c d; do printf $letter; sleep 0.4; done; echo"
    bursts = "for n in $(seq 60); do echo burst $n; sleep 0.02; done"
    terminal = start(job, tmux(40), f"seq 200000; {bursts}; {trickle}; printf '10%%\\r'; wait_for go; echo 99%")
    terminal.until(lambda screen: "\n10%\n─" in screen and VIEW.search(screen))
    job.write("go", "")
    expected = [*range(199_000, 200_001), *(f"burst {n}" for n in range(1, 61)), "x" * 38 + "abcd", "99%"]
    assert "\n".join(map(str, expected)) in re.sub(" +\n", "\n", left_behind(terminal))


def test_no_color(job, tmux):
    terminal = start(job, tmux(), "wait_for go", f"NO_COLOR=1 {RUN}")
    assert "\x1b" not in terminal.until(VIEW.search, "-e")


def test_ctrl_c_after_an_agent_that_hid_the_cursor(job, tmux):
    terminal = start(job, tmux(), r"printf '\033[?25l\033[8mhidden\n'; wait_for go")
    terminal.until(lambda screen: "hidden" in screen and VIEW.search(screen))
    terminal.press("C-c")
    history = left_behind(terminal)
    assert "stopped: interrupted (exit 130)" in history and "^Ccycle" not in history
    assert terminal.ask("#{cursor_flag}") == "1"


def test_sigkill_leaves_a_clean_screen(job, tmux):
    terminal = start(job, tmux(), "seq 40; wait_for go", f'sh -c "echo \\$\\$ > pid; exec {RUN}"')
    terminal.until(lambda screen: "\n40\n" in screen and VIEW.search(screen))
    os.kill(pid := int(job.wait_for("pid")), signal.SIGKILL)
    wait_for(lambda: is_gone(pid))
    terminal.until(lambda screen: screen.endswith("\n$"))
    terminal.enter("echo $((6 * 7))x")
    terminal.until("\n42x\n")
    assert "\n39\n40\n" in left_behind(terminal)


def test_ctrl_z_clears_the_view_and_fg_brings_it_back(job, tmux):
    terminal = start(job, tmux(), "seq 40; wait_for go")
    terminal.until(lambda screen: "\n40\n" in screen and VIEW.search(screen))
    terminal.press("C-z")
    assert "Stopped" in left_behind(terminal)
    terminal.enter("fg")
    terminal.until(VIEW.search)
    job.write("go", "")
    assert "done (exit 0)" in left_behind(terminal)


@pytest.mark.parametrize("columns", [80, 40])
def test_the_prompt_is_whole_and_a_watcher_sees_it(job, tmux, columns):
    terminal = start(job, tmux(columns), "printf working; wait_for more; loopguard ask -- git push nowhere; touch go")
    terminal.until(lambda screen: "working" in screen and VIEW.search(screen))
    watcher = tmux(columns)
    watcher.enter("loopguard status --watch")
    watcher.until(VIEW.search)
    job.write("more", "")
    screen = terminal.until(lambda screen: screen.endswith("\n>"))
    assert re.search(r"\nworking\n─+\nloopguard needs you \(irreversible\)\n\n  │ git push nowhere\n", screen)
    assert "  d [TEXT]  deny, and say why\n" in screen and not TRACE.search(screen)
    watcher.until("git push nowhere")
    terminal.enter("d not now")
    assert "> d not now\n\nloopguard: denied: not now\n" in left_behind(terminal)
    assert left_behind(watcher).count("loopguard: ") == 1


def test_watching_every_job_in_a_narrow_window(job, tmux):
    for name in ("first", "漢字" * 15):
        write_run(job, measured(1, [2]), name=name)
    terminal = tmux(40)
    terminal.enter("seq 40; loopguard status --all --watch")
    terminal.until("first")
    write_run(job, measured(1, [77]), name="third")
    terminal.until("best 77")
    terminal.press("C-c")
    assert left_behind(terminal).count("1 cycle · best") == 3


def test_half_a_reply_never_reaches_the_shell(job, tmux):
    terminal = start(job, tmux(), "loopguard ask -- git push nowhere")
    terminal.until(lambda screen: screen.endswith("\n>"))
    terminal.press("halfword")
    terminal.until("> halfword")
    job.cli("stop", "--now")
    terminal.until("stopped: interrupted")
    terminal.enter("echo $((6 * 7))x")
    assert terminal.until("\n42x\n").count("halfword") == 1
