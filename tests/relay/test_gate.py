"""Tool calls in relayed replies. The commands are data: the test is the program, and runs none of them."""

import asyncio
import json
import random
from types import SimpleNamespace

import pytest

from loopguard.metering.fields import table, tables
from loopguard.relay.dialects import dialect_at
from loopguard.relay.server.bodies import frames_of
from loopguard.relay.server.sizes import HIDDEN_TOKENS, IMAGE_TOKENS, Sizes
from tests.relay.test_cap import ASKS, DIALECTS, EVERY_REQUEST, request_in
from tests.support.cli import python
from tools import mock_model

PUSH = "git push origin main"
PATHS = {
    "messages": "/v1/messages",
    "chat": "/chat/completions",
    "responses": "/responses",
    "gemini": "/m:generateContent",
}


def mocks_reply(dialect, is_streamed):
    forms = next(forms for ending, forms in mock_model.DIALECTS.items() if PATHS[dialect].lower().endswith(ending))
    request = {"tools": [{"name": "bash"}], "stream_options": {"include_usage": True}}
    turn = {"text": "Both.", "shell": [PUSH, "ls"], "stall": 0, "usage": {"cache_read": 500, "reasoning": 40}}
    made = forms[is_streamed](mock_model.Reply.of(turn, 1, "model", request, 0))
    return json.loads(json.dumps([event for event in made if isinstance(event, dict)] if is_streamed else [made]))


def read(dialect, objects):
    reply = dialect_at(PATHS[dialect]).reply()
    for item in objects:
        reply.take(item)
    return reply


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_reply_gives_its_calls_and_usage_and_loses_only_a_refused_call(dialect, is_streamed):
    objects = mocks_reply(dialect, is_streamed)
    reply = read(dialect, objects)
    assert [(call.tool, call.args) for call in reply.calls()] == [("bash", {"command": each}) for each in (PUSH, "ls")]
    assert reply.receipt.usage[1:5] == (1000, 100, 500, 0)
    objects = reply.refuse(objects, {0: "No."})
    assert [call.args for call in read(dialect, objects).calls()] == [{"command": "ls"}]
    assert ("push" in json.dumps(objects), "No." in json.dumps(objects)) == (False, True)


def chunk(**piece):
    return {"choices": [{"delta": piece}]}


@pytest.mark.parametrize(
    ("dialect", "events", "calls"),
    [
        ("chat", [chunk(function_call={"name": "sh", "arguments": '{"cmd": "a"}'})], [("sh", {"cmd": "a"})]),
        (
            "chat",
            [chunk(tool_calls=[{"function": {"name": "sh", "arguments": '{"cmd": "git pu'}}])],
            [("sh", {"cmd": "git pu"})],
        ),
        ("chat", [chunk(tool_calls=[{"id": "1", "custom": {"name": "sh", "input": "ls"}}])], [("sh", "ls")]),
        (
            "chat",
            [
                chunk(tool_calls=[{"index": 0, "id": n, "function": {"name": "sh", "arguments": {"cmd": n}}}])
                for n in "ab"
            ],
            [("sh", {"cmd": "a"}), ("sh", {"cmd": "b"})],
        ),
        (
            "responses",
            [
                {
                    "type": "response.completed",
                    "response": {"output": [{"type": "shell_call", "call_id": "1", "action": {"commands": ["ls"]}}]},
                }
            ],
            [("shell", {"commands": ["ls"]})],
        ),
        (
            "responses",
            [{"type": "response.completed", "response": {"output": [{"type": "web_search_call", "id": "1"}]}}],
            [],
        ),
        (
            "messages",
            [
                {
                    "type": "message_start",
                    "message": {"content": [{"type": "tool_use", "name": "sh", "input": {"a": 1}}]},
                }
            ],
            [("sh", {"a": 1})],
        ),
    ],
)
def test_the_rarer_shapes_of_a_call_are_seen(dialect, events, calls):
    assert [(call.tool, call.args) for call in read(dialect, events).calls()] == calls


def test_events_are_found_at_every_split():
    stream = b'data: {"a":\r\ndata: 1}\r\n\r\n: hi\n\nevent: x\rdata:{"b":2}\r\rdata: [DONE]'

    async def read(split):
        async def pieces():
            yield stream[:split]
            yield stream[split:]

        reply = SimpleNamespace(headers={}, content=SimpleNamespace(iter_any=pieces))
        return [frame async for frames in frames_of(reply) for frame in frames]

    for split in range(len(stream)):
        found = asyncio.run(read(split))
        assert b"".join(frame.raw for frame in found) == stream
        assert ([frame.event for frame in found if frame.event], found[-1].is_done) == ([{"a": 1}, {"b": 2}], True)


@pytest.mark.parametrize(
    ("dialect", "body", "tokens"),
    [
        (
            "messages",
            {
                "messages": [
                    {"content": [{"content": [{"type": "image", "source": {"type": "base64", "data": "A" * 10**6}}]}]}
                ]
            },
            IMAGE_TOKENS,
        ),
        (
            "chat",
            {"messages": [{"content": [{"type": "image_url", "image_url": {"url": "https://a.example"}}] * 2}]},
            2 * IMAGE_TOKENS,
        ),
        ("responses", {"previous_response_id": "unknown"}, HIDDEN_TOKENS),
        ("responses", {"tools": [{"type": "web_search"}]}, HIDDEN_TOKENS),
        ("gemini", {"contents": {"parts": [{"file_data": {"file_uri": "files/a"}}]}}, HIDDEN_TOKENS),
    ],
)
def test_input_that_is_not_text_has_an_allowance(dialect, body, tokens):
    size = Sizes().measure(dialect_at(PATHS[dialect]).request(PATHS[dialect], body), json.dumps(body).encode())
    assert tokens < size.tokens < tokens + 3000


@pytest.mark.parametrize("dialect", ["chat", "gemini"])
def test_a_held_call_never_reaches_the_program(mock, relayed, dialect):
    mock.script([{"text": "Pushing.", "tool": {"name": "run_command", "input": {"command": PUSH}}}], **EVERY_REQUEST)
    run = relayed(env=mock.env)
    connection = run.send(*request_in(dialect, ["hi"], stream=True))
    outcome = run.stopped()
    assert (outcome.verdict, outcome.summary["question"]["command"]) == ((3, "human"), PUSH)
    assert b"git" not in connection.sock.makefile("rb").read()
    assert outcome.summary["usd"] == pytest.approx(mock.billed().usd)


WORKS = (
    ASKS
    + """
said = []
while True:
    body = json.dumps({"model": "claude-haiku-4-5", "max_tokens": 100, "tools": [{"name": "bash"}], "messages": said})
    reply = json.load(urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body.encode()))
    results = []
    for call in reply["content"]:
        print(call["input"]["command"], file=open("given", "a"))
        results.append({"type": "tool_result", "tool_use_id": call["id"], "content": "the same"})
        if os.environ.get("REPORTS"):
            report(type="action", tool="bash", args=call["input"], output="the same")
    said += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": results}]
"""
)


@pytest.mark.parametrize("reports", ["", "1"])
def test_calls_and_results_feed_the_repeat_guard_once(mock, job, reports):
    mock.script([{"shell": "make", "repeat": "forever"}])
    outcome = job.run("--once", command=python(WORKS), env=mock.env | {"REPORTS": reports})
    assert (outcome.verdict, len(mock.requests())) == ((2, "repeat"), 5)


def test_the_call_past_the_steps_is_not_given(mock, job):
    mock.script([{"shell": "echo {n}", "repeat": "forever"}])
    outcome = job.run("--once", "--steps", "3", command=python(WORKS), env=mock.env)
    assert (outcome.verdict, len(job.read("given").splitlines())) == ((2, "steps"), 3)


def test_an_approval_waits_for_the_other_calls_of_its_reply(mock, job):
    for command in (PUSH, "npm publish", PUSH):
        mock.script([{"shell": [PUSH, "npm publish"], "repeat": "forever"}])
        assert job.run(command=python(WORKS), env=mock.env).summary["question"]["command"] == command
        job.cli("approve")
    assert job.read("given").splitlines() == [PUSH, "npm publish"]


def mangled(value, chance):
    if chance.random() < 0.08:
        return chance.choice([None, -1, 1e99, True, "", "\ud800", [], [[]], [{}], {}, {"type": []}])
    if isinstance(value, dict):
        return {key: mangled(inner, chance) for key, inner in value.items()}
    return [mangled(inner, chance) for inner in value] if isinstance(value, list) else value


@pytest.mark.parametrize("dialect", DIALECTS)
def test_fields_of_the_wrong_type_raise_nothing(dialect):
    chance, path = random.Random(0), PATHS[dialect]
    for is_streamed in (False, True):
        objects = mocks_reply(dialect, is_streamed)
        for _ in range(200):
            events = tables(mangled(objects, chance))
            reply = read(dialect, events)
            refusals = dict.fromkeys(range(len(reply.calls())), "No.")
            assert json.dumps(reply.refuse(events, refusals))
            body = table(mangled(request_in(dialect, ["hi"], 9000)[2] | {"tools": objects, "input": objects}, chance))
            request = dialect_at(path).request(path, body)
            assert Sizes().measure(request, json.dumps(body).encode()).tokens > len(list(request.results()))
            request.limit_output(5000)
            assert dialect_at(path).request(path, request.body).output_limit == 5000
