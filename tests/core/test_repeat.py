import itertools
import tracemalloc
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopguard.actions.fingerprint import action_digest, fingerprint
from loopguard.core.events import Action
from loopguard.core.repeat import RepeatTracker


def shell(command, output="", allow=(), error=False):
    return fingerprint(Action("bash", {"command": command}, output, error), allow)


def stop_at(steps, limit=5, window=12, compare="action+output"):
    tracker = RepeatTracker(limit, window, compare)
    return next((number for number, step in enumerate(steps, 1) if tracker.add(step)), None)


def rounds(commands, times=40):
    return [shell(command) for command in commands] * times


def reads(count):
    return [shell(f"cat {number}.py", f"file {number}") for number in range(count)]


def edits(count, start=0):
    return [shell(f"edit {number}") for number in range(start, start + count)]


def interleaved(*columns):
    return [step for row in zip(*columns, strict=False) for step in row]


@pytest.mark.parametrize(("commands", "step"), [("A", 5), ("AB", 10), ("ABC", 13), ("AAB", 10), ("ABCDEF", 16)])
def test_a_circle_is_stopped(commands, step):
    assert stop_at(rounds(commands)) == step


@pytest.mark.parametrize("length", [12, 13, 30, 200])
def test_a_circle_as_long_as_the_window_or_longer_is_stopped_by_its_fourth_round(length):
    assert 2 * length < stop_at(reads(length) * 10) <= 3 * length + 1


def test_the_stop_names_the_call():
    tracker = RepeatTracker(2, 12, "action+output")
    tracker.add(shell("make  all\n"))
    assert tracker.add(shell("make  all\n")).endswith("2 times, with nothing new between: bash: make all")


def test_new_edits_between_the_same_failing_test_are_work():
    assert stop_at(interleaved(edits(200), rounds(["pytest"], 200), rounds(["git status"], 200))) is None


def test_undoing_and_redoing_an_edit_is_a_circle():
    assert stop_at(rounds(["apply", "pytest", "revert", "pytest"])) is not None


def test_the_same_call_with_changing_output_is_work():
    assert stop_at(shell("pytest", f"{count} passed in 0.1s") for count in range(100)) is None


@pytest.mark.parametrize("files", [10, 12, 40])
def test_reading_files_again_after_other_work_is_no_circle(files):
    assert stop_at(step for lap in range(6) for step in reads(files) + edits(15, start=15 * lap)) is None


@pytest.mark.parametrize("files", [10, 12, 40])
def test_a_second_look_is_no_circle(files):
    assert stop_at(reads(files) + edits(1) + reads(files)) is None


def test_old_files_read_again_between_the_same_status_are_no_repeat():
    assert stop_at(reads(8) + edits(30) + interleaved(reads(8), rounds(["git status"]))) is None


def test_a_raised_limit_holds_and_none_is_off():
    assert stop_at(rounds("A"), limit=30) == 30
    assert stop_at(rounds("AB"), limit=None) is None


def test_comparing_actions_ignores_output_and_novelty():
    tests = [shell("pytest", f"{count} passed") for count in range(40)]
    assert stop_at(interleaved(tests, edits(40)), compare="action") == 9
    assert stop_at(interleaved(tests, edits(40), edits(40, start=40)), compare="action") is None
    assert stop_at(rounds("ABC"), compare="action") == 13
    assert stop_at(rounds(["sleep 30; status"]), compare="action") is None


@pytest.mark.parametrize(
    "command",
    [
        "sleep 30; status",
        "status && sleep 1m",
        "cd x && /bin/sleep .5 && tail log",
        "sleep $DELAY; status",
        "until curl -s localhost; do sleep 2; done",
        "bash -lc 'sleep 5; status'",
        ["bash", "-lc", "sleep 5; status"],
        "docker exec db sh -c 'sleep 5; ready'",
        'ssh builder "sleep 5; status"',
        "python3 -c 'import time; time.sleep(5)'",
        "gh pr checks 12 --watch",
        "gh run watch 7",
        "kubectl wait --for=condition=ready pod/a",
        "timeout 30 tail -f build.log",
        "wait $pid",
        "cat <<EOF > a\nit's\nEOF\nsleep 3",
    ],
)
def test_polling_that_waits_is_no_repeat(command):
    assert stop_at([shell(command, "pending")] * 40) is None


@pytest.mark.parametrize(
    "command",
    [
        "sleep 0; status",
        "sleep 0.001 && status",
        "sleep 30 & status",
        "echo 'sleep 30'",
        "echo sleep 30",
        'grep -rn "a; sleep 30" .',
        "grep -r wait src",
        "git log --follow a.py",
        "pytest -k wait",
        "status # sleep 30",
        "cat <<'EOF' > poll.sh\nsleep 30\nEOF",
        "jest --watch=false",
        "python sleep.py 30",
        "rm -f x",
        "*** Begin Patch\n sleep 30\n*** End Patch",
    ],
)
def test_a_token_sleep_or_the_mere_word_is_not_waiting(command):
    assert stop_at([shell(command)] * 40) == 5


@pytest.mark.parametrize(
    ("action", "exempt"),
    [
        (Action("BashOutput", {"bash_id": "1"}), True),
        (Action("TaskOutput", {"task_id": "1"}), True),
        (Action("TaskOutput", {"task_id": "1"}, "no such task", error=True), False),
        (Action("wait_agent", {}), True),
        (Action("mcp__browser__browser_wait_for", {"time": 3}), True),
        (Action("write_stdin", {"session_id": 1, "chars": ""}), True),
        (Action("write_stdin", {"session_id": 1, "chars": "y\n"}), False),
        (Action("Write", {"content": "sleep 30"}), False),
    ],
)
def test_the_agents_own_waiting_tools(action, exempt):
    assert fingerprint(action).exempt is exempt


def test_sleeping_in_a_call_of_its_own_is_polling_too():
    assert stop_at(rounds(["sleep 30", "status", "tail log"])) is None


def test_a_sleep_excuses_no_repeat_after_it():
    assert stop_at(rounds(["sleep 30"], 1) + rounds("A")) == 6


def test_waiting_for_ones_own_server_to_start_hides_no_circle():
    assert stop_at(rounds(["serve & sleep 2", "curl localhost", "kill %1"])) is not None


@pytest.mark.parametrize("pattern", ["gh run view", "gh run *", "*view 7*", "bash"])
def test_allowed_calls_repeat_freely(pattern):
    assert stop_at([shell("cd x && A=1 gh run view 7 | tail", allow=[pattern])] * 40) is None


def test_an_allowed_call_excuses_no_other():
    assert not shell("gh run viewer", allow=["gh run view"]).exempt
    assert stop_at([shell("status", allow=["status"]), shell("make")] * 40) == 10


NOISE = [
    ("2026-01-02T03:04:05.678Z failed", "2026-01-03T00:00:01.002Z failed"),
    ("[09:59:59] failed", "[10:00:00] failed"),
    ("at Fri Dec 25 23:59:59 UTC 2026", "at Sat Dec 26 00:00:01 UTC 2026"),
    ("Date: Fri, 25 Dec 2026 19:09:50 GMT", "Date: Fri, 25 Dec 2026 19:09:51 GMT"),
    ("failed at 1766689790", "failed at 1766689791"),
    ("1766689790123456789", "1766689791987654321"),
    ("===== 1 failed in 9.99s =====", "==== 1 failed in 10.01s ===="),
    ("real\t0m0.003s", "real\t1m12.100s"),
    ("done (980 ms)", "done (1.2 seconds)"),
    ("# duration_ms 51.2", "# duration_ms 49.87"),
    ('{"elapsed": 0.31, "ok": false}', '{"elapsed": 1.4, "ok": false}'),
    (f"request {uuid.UUID(int=1)} failed", f"request {uuid.UUID(int=2**127 + 99)} failed"),
    ("Chunk ID: 123456\nWall time: 0.01 seconds\nno", "Chunk ID: abcdef\nWall time: 0.2 seconds\nno"),
    ("error (request_id=req_011CSHoEeqs5)", "error (request_id=req_9xYbb2kkPqAA)"),
    ('{"requestId": "x7Yz"}', '{"requestId": "9Qab"}'),
    ("worker pid 4242 died", "worker pid 977 died"),
    ("<Foo object at 0x7f3a2c1b9d30>", "<Foo object at 0x7f99aa001e50>"),
    ("container 3f4e5a6b7c8d exited", "container 9a8b7c6d5e4f exited"),
    ("no /tmp/tmpab_cdxyz/a", "no /tmp/tmpzzkq1mno/a"),
    ("\x1b[31mfailed\x1b[0m in \x1b[1m2s\x1b[0m", "failed in 3s"),
]
NEWS = [
    ("3 failed, 4 passed in 1s", "2 failed, 5 passed in 1s"),
    ("a.py:10: error", "a.py:11: error"),
    ("a.c:10:20:30 error", "a.c:11:20:30 error"),
    ("expected 0.25", "expected 0.26"),
    ("loss 0.1766689790", "loss 0.1766689791"),
    ("loss 1.2345678e-05", "loss 1.2345679e-05"),
    ("rows: 12345678", "rows: 12345679"),
    ("valid: 3", "valid: 4"),
    ("flags 0x10", "flags 0x20"),
    ("due 2026-01-02", "due 2026-01-03"),
    ("41%", "42%"),
    ("5 steps", "6 steps"),
    ("    return x", "    return y"),
    ("a\n  b", "a\n    b"),
    ("ec1c128f9b4f", "b305162f23f3"),
    ("a1" * 20 + "\n", "b2" * 20 + "\n"),
    (f"{'a1' * 32}  a.txt\n{'c3' * 32}  b.txt\n", f"{'a1' * 32}  a.txt\n{'d4' * 32}  b.txt\n"),
    ("sha256:" + "a1" * 32, "sha256:" + "b2" * 32),
    (str(uuid.UUID(int=1)), str(uuid.UUID(int=2))),
]


@pytest.mark.parametrize(("first", "second"), NOISE)
def test_timestamps_durations_and_ids_are_no_novelty(first, second):
    assert shell("x", first) == shell("x", second)


@pytest.mark.parametrize(("first", "second"), NEWS)
def test_counts_values_and_bare_digests_are(first, second):
    assert shell("x", first).outcome != shell("x", second).outcome


def test_a_huge_output_keeps_its_news_and_loses_its_noise():
    def log(took, middle, failed):
        lines = f"a step of the build took {took}s\n" * 50_000
        return shell("x", f"{lines}{middle}\n{lines}{failed} failed")

    assert log("9.1", "ok", 1) == log("10.25", "ok", 1)
    assert log("9.1", "ok", 1) != log("9.1", "ok", 2)
    assert log("9.1", "ok", 1) != log("9.1", "wrong", 1)


@pytest.mark.parametrize("piece", ["1", "a1", " ", "1:", "id ", "'", '"\\', "<<a\n", "sh -c ", "\x1b[", "abcdef1\n"])
def test_hostile_text_is_digested(piece):
    assert len(shell("sleep " + piece * 30_000, piece * 30_000 + "!", allow=["*a*b"]).summary) <= 100


def test_any_arguments_have_a_digest_in_which_key_order_plays_no_part():
    class Point:
        def __init__(self, x):
            self.x = x

    def odd(x, order):
        args = dict([(1, {3, "a"}), ("b", b"\xff"), ((2,), Point(x)), ("s", "\ud800"), ("n", 10**5000)][::order])
        args["self"] = args
        return args

    assert fingerprint(Action("t", odd(1, 1))).action == action_digest("t", odd(1, -1))
    assert action_digest("t", odd(1, 1)) != action_digest("t", odd(2, 1))
    assert len({action_digest("t", {"a": 1}), action_digest("t", {"a": "1"}), action_digest("u", {"a": 1})}) == 3


def test_a_reworded_description_is_the_same_command():
    assert action_digest("bash", {"command": "make", "description": "Try again"}) == shell("make").action


def test_a_summary_is_one_printable_line():
    assert shell("echo \x1b[2Ja\x07\n b").summary == "bash: echo a? b"


def warned_steps(steps):
    tracker = RepeatTracker(5, 12, "action+output")
    for number, step in enumerate(steps, 1):
        if tracker.warning(step.action):
            yield number
        if tracker.add(step):
            return


def test_the_warning_comes_one_step_before_the_stop():
    assert list(warned_steps(rounds("A"))) == [4]
    assert list(warned_steps(rounds("AB"))) == [8, 9]
    assert list(warned_steps(rounds("ABC"))) == [12]
    assert list(warned_steps(interleaved(edits(40), rounds(["pytest"])))) == []
    assert list(warned_steps(rounds(["sleep 9"]))) == []


def test_heeding_the_warning_clears_the_count():
    assert stop_at(rounds("A", 4) + edits(1) + rounds("A", 4)) is None


@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from("ABCDE"), min_size=30, max_size=60))
def test_no_stop_comes_unwarned(commands):
    steps = rounds(commands, 1)
    assert min(warned_steps(steps)) < stop_at(steps)


def test_has_seen_looks_at_the_window():
    tracker = RepeatTracker(5, 3, "action+output")
    for step in edits(4):
        tracker.add(step)
    assert [tracker.has_seen(step.action) for step in edits(5)] == [False, True, True, True, False]


def test_memory_is_bounded():
    tracker = RepeatTracker(5, 12, "action+output")
    step = shell("x")
    steps = (step._replace(action=str(number)) for number in itertools.count())
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(2):
            assert not any(map(tracker.add, itertools.islice(steps, 5000)))
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 50_000
