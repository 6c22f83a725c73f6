"""The hard cap, against the mock's bill."""

import contextlib
import http.client
import json
import math
import os
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopguard.core.guards import Headroom
from loopguard.metering.quotes import Bounds, Demand, Quote
from loopguard.relay.messages import CountFirst
from loopguard.relay.reservations import USEFUL_REPLY, Reservations
from tests.relay.conftest import KEY, send
from tests.relay.test_passing import ANTHROPIC, ASKED, MESSAGE, OPENAI, whole
from tests.support.cli import python
from tests.support.waiting import wait_for

GEMINI = "GOOGLE_GEMINI_BASE_URL"
EVERY_REQUEST = {"script_side_requests": True}


def request_in(dialect, said, limit=None, stream=False):
    """The variable, the path and the body of a request."""
    messages = [{"role": "user", "content": text} for text in said]
    if dialect == "gemini":
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        body = {"contents": [{"role": "user", "parts": [{"text": text}]} for text in said]}
        body |= {"generationConfig": {"maxOutputTokens": limit}} if limit else {}
        return GEMINI, f"/v1beta/models/gemini-3.1-pro-preview-customtools:{method}", body
    if dialect == "messages":
        body = {"model": "claude-sonnet-5-6", "messages": messages, "max_tokens": limit or 64_000, "stream": stream}
        return ANTHROPIC, "/v1/messages", body
    path, conversation, name = {
        "chat": ("/chat/completions", "messages", "max_completion_tokens"),
        "responses": ("/responses", "input", "max_output_tokens"),
    }[dialect]
    return (
        OPENAI,
        path,
        {"model": "gpt-5.1", conversation: messages, "stream": stream} | ({name: limit} if limit else {}),
    )


DIALECTS = ("messages", "chat", "responses", "gemini")


@pytest.mark.parametrize("seed", range(int(os.environ.get("LOOPGUARD_TEST_SEEDS", 4))))
def test_the_bill_never_passes_the_cap(mock, relayed, seed):
    """A dear first request, sudden jumps, up to 20 at once, and connections dropped at either end."""
    chance = random.Random(seed)
    cap, workers = chance.choice([1, 3, 8]), [20, 1, 20, 5][seed % 4]

    def turn(output):
        return {"text": "ok", "usage": {"output": output}, "stall": 0.005, "drop": chance.random() < 0.04}

    turns = [turn(40_000), *(turn(chance.choice([50] * 6 + [3_000] * 4 + [30_000, 400_000])) for _ in range(200))]
    bytes_per_token = chance.choice([1, 1, 4])
    mock.script([each | {"bytes_per_token": bytes_per_token} for each in turns], loop=True, **EVERY_REQUEST)
    run = relayed("--cost", str(cap), env=mock.env)

    def converse(own_seed):
        own = random.Random(own_seed)
        dialect, said = own.choice(DIALECTS), ["x" * 60_000]
        while run.process.poll() is None:
            said = [*said[-5:], "y" * own.choice([10, 10, 10, 500, 25_000])]
            request = request_in(dialect, said, own.choice([None, 100, 8_000, 60_000]), stream=own.random() < 0.5)
            with (
                contextlib.suppress(OSError, http.client.HTTPException),
                contextlib.closing(run.send(*request)) as sent,
            ):
                if own.random() > 0.05:
                    sent.getresponse().read()

    with ThreadPoolExecutor(workers) as pool:
        conversations = [pool.submit(converse, chance.random()) for _ in range(workers)]
        outcome = run.stopped()
    assert [conversation.exception() for conversation in conversations] == [None] * workers
    assert outcome.verdict == (4, "cost")
    assert 0 < mock.billed().usd <= outcome.summary["usd"] + 1e-6 <= cap + 2e-6


@st.composite
def waiting_requests(draw):
    spread = draw(st.sampled_from([1, 10]))
    ways = {"can_be_counted": draw(st.booleans()), "can_be_repeated": spread == 1 and draw(st.booleans())}
    demand = Demand("model", 0, 0, replies=draw(st.integers(1, 3)), **ways)
    sizes = st.integers(1, 10**6), st.integers(0, 128_000), st.floats(0, 2), st.floats(0, 1e-4)
    likely = draw(st.builds(Quote, st.just(demand), *sizes))
    most = likely._replace(input_usd=likely.input_usd * spread)
    return Bounds(likely, most, draw(st.sampled_from([0, 400_000])), draw(st.booleans()))


def shortest(waiting):
    """A request at the lowest output limit that it may be given."""
    quote = waiting.likely
    return quote.with_output(min(quote.output_tokens, USEFUL_REPLY)) if waiting.can_be_lowered else quote


def once_counted(waiting):
    demand = waiting.most.demand._replace(can_be_counted=False)
    return waiting._replace(likely=waiting.likely._replace(demand=demand), most=waiting.most._replace(demand=demand))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(waiting_requests(), st.floats(0, 1)), min_size=1, max_size=20), st.floats(0.01, 20))
def test_whatever_is_admitted_fits_and_no_request_waits_for_nothing(requests, cap):
    reservations, spent = Reservations(), 0.0
    reservations.waiting = {number: waiting for number, (waiting, _) in enumerate(requests)}
    while reservations.waiting:
        answers, cut = reservations.admit([Headroom("cost", "usd", "the cap", cap, spent, cap - spent)])
        assert spent + reservations.reserved("usd") <= cap + 1e-9
        if cut:
            waiting = next(iter(reservations.waiting.values()))
            assert not reservations.in_flight and not waiting.most.demand.can_be_counted
            assert spent + shortest(waiting).takes("usd") > cap - 1e-9
            break
        counted = [answer.request for answer in answers if isinstance(answer, CountFirst)]
        reservations.waiting |= {number: once_counted(requests[number][0]) for number in counted}
        if not counted:
            number, reservation = reservations.in_flight.popitem()
            waiting, share = requests[number]
            longest_reply = waiting.unlimited_reply if reservation.limit is None else reservation.limit
            assert reservation.most.output_tokens >= longest_reply
            assert reservation.is_trial or reservation.most.output_tokens >= shortest(waiting).output_tokens
            spent += reservation.most.takes("usd") * share


def test_a_price_next_to_nothing_limits_no_reply():
    cap = Headroom("cost", "usd", "the cap", 1, 0, 1)
    assert Quote(Demand("model", 1, 1), 1, 1, 0.0, 5e-324).longest_reply_within(cap) == math.inf


def test_requests_go_at_once_away_from_the_cap(recorder, relayed):
    run, all_there = relayed(env=recorder.env), threading.Barrier(20)
    recorder.replies += [[all_there, whole(MESSAGE)]] * 20
    connections = [run.send(ANTHROPIC, "/v1/messages", ASKED) for _ in range(20)]
    assert [connection.getresponse().read() for connection in connections] == [MESSAGE] * 20


def test_a_job_waits_for_the_room_that_another_has_reserved_under_the_daily_cap(recorder, relayed, job):
    run, answer = relayed("--daily-cost", "0.3", env=recorder.env), threading.Event()
    recorder.replies += [[answer, whole(MESSAGE)], whole(MESSAGE)]
    connection = run.send(ANTHROPIC, "/v1/messages", ASKED | {"max_tokens": 64_000})
    wait_for(lambda: recorder.received)
    flags = ["--once", "--name", "other", "--daily-cost", "0.3"]
    other = job.start(*flags, command=python(ASKS + "ask()"), env=recorder.env)
    wait_for(lambda: any(b"are queued" in path.read_bytes() for path in job.state.rglob("journal.jsonl")))
    assert len(recorder.received) == 1
    answer.set()
    connection.getresponse().read()
    assert (other.finish().code, len(recorder.received)) == (0, 2)


def test_a_long_conversation_uses_most_of_its_cap(mock, relayed):
    """Taken at its bytes, the last request alone would be reserved at more than the cap."""
    mock.script([{"text": "ok", "bytes_per_token": 4, "repeat": "forever"}], **EVERY_REQUEST)
    run, said = relayed("--cost", "3", env=mock.env), []
    with contextlib.suppress(OSError, http.client.HTTPException):
        while True:
            said.append(f"{len(said)} " * 25_000)
            run.post(*request_in("messages", said, 8_000)).read()
    assert run.stopped().summary["usd"] == pytest.approx(mock.billed().usd)
    assert 2.3 < mock.billed().usd <= 3


def test_a_reply_that_the_lowered_limit_cuts_short_ends_the_run(mock, relayed):
    mock.script([{"text": "short"}, {"text": "long", "usage": {"output": 60_000}}], **EVERY_REQUEST)
    run = relayed("--cost", "0.2", env=mock.env)
    variable, path, body = request_in("messages", ["hi"])
    body["thinking"] = {"type": "enabled", "budget_tokens": 32_000}
    assert b"short" in run.post(variable, path, body).read()
    sent = mock.requests()[0]["body"]
    assert 1024 <= sent["thinking"]["budget_tokens"] < sent["max_tokens"] < 20_000
    with pytest.raises(ConnectionError):
        run.post(variable, path, body)
    assert run.stopped().verdict == (4, "cost")
    assert 0.19 < mock.billed().usd <= 0.2


@pytest.mark.parametrize(
    ("dialect", "window", "cap", "limit"),
    [("chat", 400_000, 10, 128_000), ("responses", 400_000, 10, 128_000), ("gemini", 1_100_000, 17, 65_536)],
)
def test_a_request_with_no_limit_gets_one_once_its_models_window_could_pass_the_cap(
    mock, relayed, dialect, window, cap, limit
):
    mock.script([{"text": "long", "usage": {"output": window}, "repeat": "forever"}], **EVERY_REQUEST)
    run = relayed("--cost", str(cap), env=mock.env)
    variable, path, body = request_in(dialect, ["hi"])
    for _ in range(2):
        assert b"long" in run.post(variable, path, body).read()
    assert [request["body"] for request in mock.requests()] == [body, request_in(dialect, ["hi"], limit)[2]]
    assert mock.billed().usd <= cap


def test_a_model_that_refused_a_limit_is_still_kept_from_writing_just_under_it(recorder, relayed):
    run = relayed("--cost", "0.9", env=recorder.env)
    too_large = whole(b'{"error": {"message": "max_tokens is too large"}}', b"400 Bad Request")
    answer = whole(b'{"usage": {"prompt_tokens": 9, "completion_tokens": 10000}}')
    recorder.replies += [too_large, answer, answer]
    for _ in range(2):
        assert run.post(OPENAI, "/chat/completions", {"model": "gpt-4o"}).status == 200
    refused, taken, last = (json.loads(body)["max_completion_tokens"] for *_, body in recorder.received)
    assert taken < last <= 80_000 < refused


def test_a_limit_that_the_model_refuses_is_lowered_until_it_is_taken(recorder, relayed):
    run = relayed("--cost", "0.5", env=recorder.env)
    too_large = whole(b'{"error": {"message": "max_tokens is too large"}}', b"400 Bad Request")
    answer = whole(b'{"usage": {"prompt_tokens": 9}}')
    recorder.replies += [too_large, too_large, answer, answer]
    for _ in range(2):
        assert run.post(OPENAI, "/chat/completions", {"model": "gpt-4o"}).status == 200
    limits = [json.loads(body).get("max_completion_tokens") for *_, body in recorder.received]
    assert limits[1:] == [32_768, 16_384, None]


def test_a_provider_that_adds_input_and_ignores_the_limit_is_learned(mock, relayed):
    mock.script(
        [{"text": "ok", "usage": {"input": 50_000, "output": 14_000}, "past_limit": True, "repeat": "forever"}],
        script_side_requests=True,
    )
    run = relayed("--cost", "1", env=mock.env)
    with contextlib.suppress(OSError, http.client.HTTPException):
        while True:
            run.post(*request_in("messages", ["hi"], 100)).read()
    assert run.stopped().verdict == (4, "cost")
    assert 0.7 < mock.billed().usd <= 1


EMBEDDED = whole(b'{"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 200000, "total_tokens": 200000}}')


def test_embeddings_are_metered_and_capped(recorder, relayed):
    run, body = relayed("--cost", "0.06", env=recorder.env), {"model": "text-embedding-3-large", "input": "x" * 200_000}
    recorder.replies += [EMBEDDED] * 2
    for _ in range(2):
        assert run.post(OPENAI, "/embeddings", body).status == 200
    run.send(OPENAI, "/embeddings", body)
    outcome = run.stopped()
    assert (outcome.verdict, outcome.summary["usd"]) == ((4, "cost"), pytest.approx(0.052))
    assert [json.loads(sent) for *_, sent in recorder.received] == [body] * 2


def test_an_embedding_with_no_count_is_taken_at_its_bytes(recorder, relayed):
    run, body = relayed(env=recorder.env), json.dumps({"content": {"parts": [{"text": "x" * 960}]}}).encode()
    recorder.replies.append(whole(b'{"embedding": {"values": [0.5]}}'))
    assert run.post(GEMINI, "/v1beta/models/gemini-embedding-001:embedContent", body).status == 200
    summary = run.finish().summary
    assert (summary["tokens"], summary["estimated"]) == (len(body) + 2, True)


def test_each_prompt_of_an_older_completion_is_reserved_for(recorder, relayed):
    run = relayed("--cost", "0.2", env=recorder.env)
    recorder.replies.append(whole(b'{"usage": {"prompt_tokens": 1000, "completion_tokens": 1000}}'))
    body = {"model": "gpt-3.5-turbo-instruct", "prompt": ["a"] * 10, "max_tokens": 12_000}
    assert run.post(OPENAI, "/completions", body).status == 200
    assert 9_000 < json.loads(recorder.received[0][2])["max_tokens"] < 10_000
    assert run.finish().summary["usd"] == pytest.approx(0.0035)


def counted(tokens):
    return whole(json.dumps({"input_tokens": tokens, "totalTokens": tokens}).encode())


@pytest.mark.parametrize(
    ("dialect", "counter"),
    [
        ("messages", "/v1/messages/count_tokens"),
        ("chat", "/v1/responses/input_tokens"),
        ("responses", "/v1/responses/input_tokens"),
        ("gemini", "/v1beta/models/gemini-3.1-pro-preview-customtools:countTokens"),
    ],
)
def test_a_large_request_is_counted_before_it_is_found_too_dear(recorder, relayed, dialect, counter):
    run = relayed("--cost", "0.5", env=recorder.env)
    variable, path, body = request_in(dialect, ["word " * 100_000], 1_000, stream=dialect == "gemini")
    recorder.replies += [counted(100_000), whole(b"{}")]
    assert run.post(variable, path, body).status == 200
    (line, headers, asked), (*_, sent) = recorder.received
    assert (line.split()[1], headers["x-api-key"], json.loads(sent)) == (counter, KEY, body)
    assert asked.count(b"word ") == 100_000


def with_document(*said):
    document = {"role": "user", "content": [{"type": "document", "source": {"type": "file", "file_id": "file_1"}}]}
    variable, path, body = request_in("messages", said, 1_000)
    return variable, path, body | {"messages": [document, *body["messages"]]}


@pytest.mark.parametrize(
    ("cap", "count", "is_sent"),
    [
        ("0.1", counted(3_000), True),
        ("1", counted(600_000), False),
        ("1", whole(b"{}", b"404 No"), True),  # at its allowance
        ("0.1", whole(b"{}", b"404 No"), False),
        ("3", None, True),  # its model's whole window fits
    ],
)
def test_a_document_is_reserved_at_the_providers_count(recorder, relayed, cap, count, is_sent):
    run = relayed("--cost", cap, env=recorder.env)
    recorder.replies += filter(None, [count, whole(MESSAGE), whole(MESSAGE)])
    connection = run.send(*with_document("Read it."))
    if is_sent:
        assert connection.getresponse().read() == MESSAGE
        assert run.post(*with_document("Read it.", "And now?")).read() == MESSAGE  # its bill is known now
    else:
        assert (run.stopped().verdict, len(recorder.received)) == ((4, "cost"), 1)


@pytest.mark.parametrize(
    ("dialect", "reply", "usd"),
    [
        ("messages", {"usage": {"input_tokens": 500, "server_tool_use": {"web_search_requests": 3}}}, 0.031),
        ("responses", {"output": [{"type": "web_search_call"}] * 2, "usage": {"input_tokens": 800}}, 0.021),
        (
            "gemini",
            {
                "candidates": [{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}],
                "usageMetadata": {"promptTokenCount": 500},
            },
            0.029,
        ),
    ],
)
def test_the_fees_for_web_searches_count(recorder, relayed, dialect, reply, usd):
    run = relayed(env=recorder.env)
    recorder.replies.append(whole(json.dumps(reply).encode()))
    assert run.post(*request_in(dialect, ["hi"])).status == 200
    assert run.finish().summary["usd"] == pytest.approx(usd)


ASKS = """
import json, os, urllib.error, urllib.request
def ask(model="claude-haiku-4-5"):
    body = json.dumps({"model": model, "max_tokens": 100}).encode()
    return urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body).read()
def report(**row):
    with open(os.environ["LOOPGUARD_EVENTS"], "a") as events:
        print(json.dumps({"type": "usage", **row}), file=events)
"""


def test_a_request_that_the_program_reports_too_counts_once(mock, job):
    mock.script([{"text": "ok", "repeat": "forever"}], **EVERY_REQUEST)
    program = """
ask(); report(model="claude-haiku-4-5", input_tokens=1000, output_tokens=100)
ask(); report(input_tokens=1000, output_tokens=100)
ask(); report(usd=0.0016)
ask(); report(usd=0.25)  # something else
ask(); report(model="claude-haiku-4-5", input_tokens=2000, output_tokens=200)
ask("home-made"); report(usd=0.5)
ask()
"""
    outcome = job.run("--once", "--cost", "5", command=python(ASKS + program), env=mock.env)
    assert (outcome.code, outcome.summary["tokens"]) == (0, 7 * 1100)
    assert outcome.summary["usd"] == pytest.approx(6 * 0.0015 + 0.25 + 0.5)


def test_a_model_with_no_price_ends_a_run_whose_cap_was_set(mock, job):
    mock.script([{"text": "ok", "repeat": "forever"}], **EVERY_REQUEST)
    outcome = job.run("--cost", "5", command=python(ASKS + "while True: ask('home-made')"), env=mock.env)
    assert (outcome.verdict, len(mock.requests())) == ((125, "error"), 1)
    assert '[prices."home-made"]' in outcome.summary["message"]


def test_a_check_is_ended_at_its_first_request_with_no_price(mock, job):
    mock.script([{"text": "ok", "repeat": "forever"}], **EVERY_REQUEST)
    job.write("eval.py", ASKS + "for _ in range(5): ask('home-made')")
    outcome = job.run("--cost", "5", "--done", "python eval.py anthropic", command="true", env=mock.env)
    assert (outcome.verdict, len(mock.requests())) == ((125, "error"), 1)


def test_the_summary_is_metered(mock, job):
    mock.script([{"text": "ok", "repeat": "forever"}], **EVERY_REQUEST)
    job.write("summarize.py", ASKS + "print(ask())")
    settings = ["--set", "context.summarize=python summarize.py", "--set", "context.window=1", "--stagnation", "off"]
    outcome = job.run("--turns", "4", *settings, command="true", env=mock.env)
    assert job.events("Summarized")
    assert outcome.summary["usd"] == pytest.approx(mock.billed().usd)


@pytest.mark.parametrize(
    ("turn", "verdict"),
    [
        ({"status": 401}, (3, "human")),
        ({"status": 429, "error": {"message": "No.", "code": "insufficient_quota"}}, (3, "human")),
        ({"status": 429, "headers": {"retry-after": 99_999}}, (75, "usage_limit")),
        ({"status": 529}, (75, "unavailable")),
    ],
)
def test_a_failure_that_the_program_ends_on_has_its_class(mock, job, turn, verdict):
    mock.script([turn], **EVERY_REQUEST)
    outcome = job.run("--once", command=python(ASKS + "ask()"), env=mock.env)
    assert (outcome.verdict, outcome.summary["usd"]) == (verdict, None)


def test_a_dropped_request_counts_at_its_reserve_and_the_cap_then_ends_the_run(mock, relayed):
    mock.script([{"text": "ok", "drop": True}], **EVERY_REQUEST)
    run = relayed("--cost", "0.3", env=mock.env)
    for _ in range(2):
        with pytest.raises(ConnectionError):
            run.post(*request_in("messages", ["hi"]))
    outcome = run.stopped()
    assert (outcome.verdict, outcome.summary["estimated"], len(mock.requests())) == ((4, "cost"), True, 1)
    assert outcome.summary["usd"] == pytest.approx(0.3, abs=0.001)


def test_a_reply_that_its_program_leaves_counts_at_its_bill(mock, relayed):
    mock.script([{"text": "ok", "stall": 1, "repeat": "forever"}], **EVERY_REQUEST)
    run = relayed("--cost", "1", env=mock.env)
    with run.post(*request_in("chat", ["hi"], stream=True)) as left:
        left.read(1)
    run.connections[0].close()
    assert b"ok" in run.post(*request_in("chat", ["hi"])).read()
    summary = run.finish().summary
    assert (summary["usd"], summary["estimated"]) == (pytest.approx(mock.billed().usd), False)


def test_a_request_ends_with_its_cycle(job):
    with socket.create_server(("127.0.0.1", 0)) as provider:
        provider.settimeout(60)
        script = "test -e url && exec sleep 100; echo $ANTHROPIC_BASE_URL > url; until test -e end; do sleep 0.05; done"
        job.start("--turns", "2", command=script, env={ANTHROPIC: f"http://127.0.0.1:{provider.getsockname()[1]}"})
        with (
            contextlib.closing(send(job.wait_for("url").strip(), "/v1/messages", ASKED)),
            provider.accept()[0] as asked,
        ):
            asked.settimeout(30)
            wait_for(lambda: b"claude-haiku-4-5" in asked.recv(1 << 16, socket.MSG_PEEK))
            job.write("end", "")
            assert b"claude-haiku-4-5" in b"".join(iter(lambda: asked.recv(1 << 16), b""))


def test_a_failure_that_the_program_gets_over_is_none(mock, job):
    mock.script([{"status": 401}, {"status": 529}, {"text": "ok"}], **EVERY_REQUEST)
    program = "for _ in range(3):\n try: ask()\n except urllib.error.HTTPError: pass"
    assert job.run("--once", command=python(ASKS + program), env=mock.env).verdict == (0, "exited")
