import itertools
import random
import tracemalloc
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopguard.core.events import Action
from loopguard.core.repeat.fingerprint import Fingerprints, action_digest
from loopguard.core.repeat.tracker import RepeatTracker


def fingerprint(action, allow=()):
    return Fingerprints(allow).step_for(action)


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


def test_only_a_call_in_the_window_waits_for_outputs():
    tracker = RepeatTracker(5, 3, "action+output")
    for step in edits(4):
        tracker.add(step)
    assert [tracker.depends_on_outputs(step.action) for step in edits(5)] == [False, True, True, True, False]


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


def cycle(actions):
    """The steps of calls that are compared with each other, as a cycle's are."""
    return list(map(Fingerprints().step_for, actions))


def runs(output, command="npm run build", error=True, times=60):
    return [Action("bash", {"command": command}, output(number), error) for number in range(1, times + 1)]


def scrambled(number):
    return random.Random(number).randrange(1024, 65536)


def npm_failure(number):
    return f"npm error code 1\nnpm error log: /h/.npm/_logs/2026-01-02T03_04_{number:02}_{number * 7:03}Z-debug-0.log"


@pytest.mark.parametrize("error", [True, False], ids=["exit 1", "through a pipe"])
@pytest.mark.parametrize(
    "output",
    [
        npm_failure,
        lambda number: f"error: attempt {number} failed",
        lambda number: f"error: see build-{100 - number}.log",
        lambda number: f"error: no /tmp/work-{''.join(random.Random(number).choices('ghijklmn', k=8))}/a",
        lambda number: f"error: ticket Z{scrambled(number)}q was refused",
        lambda number: "\n".join(random.Random(number).sample(["a ok", "b ok", "c FAILED", "d ok"], 4)),
    ],
)
def test_noise_that_no_pattern_knows_hides_no_repeat(output, error):
    assert stop_at(cycle(runs(output, error=error))) == 5


@pytest.mark.parametrize("error", [True, False])
def test_a_number_that_wanders_is_soon_known_for_noise(error):
    assert stop_at(cycle(runs(lambda number: f"nothing listens on port {scrambled(number)}", error=error))) < 25


@pytest.mark.parametrize(
    ("output", "error"),
    [
        (lambda number: f"{100 - number} failed in the suite", True),
        (lambda number: f"found {[90, 95][number - 1] if number < 3 else 90 - number} problems", True),
        (lambda number: f"1 failed, {number} passed", True),
        (lambda number: f"error: not ready, copied {number}/100", True),
        (lambda number: f"error: upload is at {number}%", True),
        (lambda number: f"{number * 7} lines in out.txt", False),
        (lambda number: f"took the task TASK-{number} from the queue", False),
        (lambda number: f"a{scrambled(number):011x}", True),
    ],
)
def test_a_falling_count_and_progress_are_news(output, error):
    assert stop_at(cycle(runs(output, error=error))) is None


def reading(count, output="head: cannot open 'absent.txt'"):
    return [Action("bash", {"command": f"head -c {size} absent.txt"}, output, True) for size in range(count)]


def test_the_same_error_for_different_arguments_is_stopped_after_a_warning():
    assert stop_at(cycle(reading(30))) == 8
    assert list(warned_steps(cycle(reading(30)))) == [7, 8]
    assert stop_at(cycle(reading(30)), limit=20) == 23
    assert stop_at(cycle(reading(30)), compare="action") is None
    assert stop_at(cycle(call._replace(output=npm_failure(n)) for n, call in enumerate(reading(30)))) == 8


def test_anything_else_between_the_errors_starts_the_count_again():
    calls = reading(14)
    assert stop_at(cycle([*calls[:7], Action("bash", {"command": "ls"}, "a.txt"), *calls[7:]])) is None


@pytest.mark.parametrize(
    "output",
    [
        "",
        "Exit code 1",
        "Error: Exit code 1\n",
        "Chunk ID: a1\nWall time: 0.1 seconds\nProcess exited with code 1\nOriginal token count: 0\nOutput:\n",
        "Output: (empty)\nExit Code: 1\nProcess Group PGID: 7",
    ],
)
def test_searches_that_find_nothing_are_no_errors(output):
    assert stop_at(cycle(reading(30, output))) is None


def test_the_calls_of_one_reply_count_once():
    tracker, stops = RepeatTracker(5, 12), []
    for number, step in enumerate(cycle(reading(120))):
        if number % 12 == 0:
            tracker.note_reply()
        stops.append(bool(tracker.add(step)))
    assert stops.index(True) == 7 * 12


@pytest.mark.parametrize(
    ("command", "seconds", "stop"),
    [
        ("./ci checks --watch", 0.3, 5),
        ("./ci checks --watch", 40, None),
        ("./ci checks --watch", None, None),
        ("cd absent && sleep 30 && status", 0.1, 5),
        ("sleep 0.5; status", 0.51, None),
        ("timeout 1 tail -f log", 1.01, None),
        ("./wait_ready.sh", 120, None),
        ("bash scripts/poll.sh", 0.1, 5),
    ],
)
def test_a_wait_counts_only_if_it_took_time(command, seconds, stop):
    assert stop_at(cycle([Action("bash", {"command": command}, "no", True, seconds=seconds)] * 30)) == stop


@pytest.mark.parametrize(
    ("command", "stop"),
    [
        ("git checkout -q HEAD~{} && pytest", None),
        ("cd app; cp tries/{}.py a.py; pytest", None),
        ("uv pip install lib==1.{} 2>&1 | tail -1 && pytest", None),
        ("pip install lib==1.{} 2>&1", 8),
        ("cp absent {}", 8),
    ],
)
def test_the_same_failure_after_each_new_experiment_is_no_repeat(command, stop):
    calls = (Action("bash", {"command": command.format(number)}, "1 failed", True) for number in range(30))
    assert stop_at(cycle(calls)) == stop


def test_a_job_that_gets_further_before_each_failure_is_no_repeat():
    assert stop_at(cycle(runs(lambda number: f"error: connection reset after {number * 1000} rows"))) is None


def edit_then_test(number, output):
    return [Action("Edit", {"new_string": str(number)}), Action("bash", {"command": "npm test"}, output, True)]


def edit_and_test(number, output):
    return [Action("bash", {"command": f"sed -i s/a/{number}/ a.js && npm test"}, output, True)]


@pytest.mark.parametrize("attempt", [edit_then_test, edit_and_test])
def test_ten_edits_that_leave_the_same_failure_bring_advice_and_no_stop(attempt):
    tracker, fingerprints, advised = RepeatTracker(5, 12), Fingerprints(), []
    for number in range(1, 26):
        for action in attempt(number, npm_failure(number)):
            assert tracker.add(fingerprints.step_for(action)) is None
        if tracker.warning("the next call"):
            advised.append(number)
        assert bool(tracker.unchanged_failure) == (number >= 10)
    assert advised == [10, 20]
    tracker.add(fingerprints.step_for(attempt(25, "")[-1]._replace(error=False)))
    assert tracker.unchanged_failure is None


def test_edits_that_change_the_failure_bring_no_advice():
    steps = cycle(action for number in range(30) for action in edit_then_test(number, f"expected 99, got {number}"))
    assert list(warned_steps(steps)) == []


@pytest.mark.parametrize(("pace", "stop"), [(0.2, 5), (30, None)])
def test_failed_watches_with_no_duration_are_held_to_the_cycles_own_time(pace, stop):
    fingerprints, call = Fingerprints(), Action("bash", {"command": "./ci checks --watch"}, "no", True)
    assert stop_at(fingerprints.step_for(call, pace * number) for number in range(1, 30)) == stop
