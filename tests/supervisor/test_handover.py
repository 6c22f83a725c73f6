"""What a cycle is told of the earlier ones."""

from tests.contain.programs import leave_a_sleeper
from tests.support.cli import result

KEEP = 'cp "$LOOPGUARD_CONTEXT" told$LOOPGUARD_CYCLE'


def test_the_next_cycle_learns_what_went_wrong(job):
    job.write("n", "10")
    agent = f"""{KEEP}
    case $LOOPGUARD_CYCLE in
      1) echo 4 > n; {result("done", notes="tried the cache first")} ;;
      2) {leave_a_sleeper(600)}; echo '{{"status": "finished", "deliverable": "x"}}' > "$LOOPGUARD_RESULT" ;;
      3) sleep 600 ;;
    esac"""
    check = "echo 'assert 4 == 10'; false"
    flags = ["--progress", "cat n", "--done", check, "--turns", "4", "--stagnation", "off", "--timeout", "2"]
    run = job.run(*flags, command=agent)
    for words in ("that was false", "regression: from the best of 10 to 4", "assert 4 == 10", "tried the cache first"):
        assert words in job.read("told2")
    assert "10 → 4" in job.read("told2") and "3 turns" in job.read("told2")
    assert "invalid" in job.read("told3") and "finished" in job.read("told3")
    assert "sleep 600" in job.read("told3") and "sleep 600" in run.cycle_lines[1]
    assert "cut short: it ran into the 2s timeout" in job.read("told4")


def test_older_cycles_are_folded_by_the_users_command(job):
    flags = ["--turns", "5", "--set", "context.window=2", "--set", "context.summarize=tr a-z A-Z"]
    job.run(*flags, command=f"{KEEP}; {result('continue', notes='a note')}")
    older, _, recent = job.read("told5").partition("## Recent cycles")
    assert "CYCLE 1" in older and "CYCLE 2" in older and "A NOTE" in older
    assert [line[:9] for line in recent.strip().splitlines()] == ["- cycle 3", "- cycle 4"]


def test_a_summary_that_fails_stops_nothing(job):
    run = job.run("--turns", "4", "--set", "context.window=1", "--set", "context.summarize=false", command=KEEP)
    assert run.verdict == (2, "turns")
    assert run.stderr.count("context.summarize failed") == 1
    assert "Cycles 1 to 2" in job.read("told4")


def test_once_has_no_hand_over(job):
    assert job.run("--once", command='test -z "${LOOPGUARD_CONTEXT+set}"').code == 0
