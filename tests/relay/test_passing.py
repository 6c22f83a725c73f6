"""The relay is harmless: what goes through it is what a direct call would have sent and received."""

import gzip
import http.client
import json
import os
import signal
import threading

import psutil
import pytest

from tests.relay.conftest import KEY, send
from tests.support.waiting import wait_for

ODD_JSON = b'{ "model" : "claude-haiku-4-5",\n "max_tokens":100, "t":1.0E0, "system":"\\u00e9\xc3\xa9"%s }\n'
MESSAGE = b'{"id":"m", "stop_reason":"end_turn","content":[],"usage":{"input_tokens":1000,"output_tokens":100}}'
OPENING = b'event: message_start\r\ndata: {"type":"message_start","message":{"usage":{"input_tokens":1000}}}\r\n\r\n'
TEXT = (
    b': comment\n\nevent: content_block_delta\ndata:{"type":"content_block_delta","index":0,"delta":{"text":"hi"}}\n\n'
)
CALL = (
    b'data: {"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"t","name":"bash"}}\n\n'
    b'data: {"type":"content_block_delta","index":1,"delta":{"partial_json":"{\\"command\\": \\"ls\\"}"}}\n\n'
)
CLOSING = (
    b'data: {"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":100}}\n\n'
    b'data: {"type":"message_stop"}\n\n'
)
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
ASKED = {"model": "claude-haiku-4-5", "max_tokens": 100}
ANTHROPIC, OPENAI = "ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"


def whole(body, status=b"200 OK", headers=b""):
    head = b"HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\nConnection: close\r\n%s\r\n"
    return head % (status, len(body), headers) + body


def seen_by_both_ends(recorder, base_url, reply, *request, **options):
    recorder.replies.append(reply)
    connection = send(base_url, *request, **options)
    response = connection.getresponse()
    of_the_connection = ("connection", "date", "server", "transfer-encoding")
    headers = sorted((name, value) for name, value in response.getheaders() if name.lower() not in of_the_connection)
    answer = (response.status, response.reason, headers, response.read())
    connection.close()
    line, sent, body = recorder.received.pop()
    return (line, sorted((name.lower(), value) for name, value in sent.items()), body), answer


def test_requests_and_replies_are_byte_for_byte_those_of_a_direct_call(recorder, relayed):
    run = relayed(env=recorder.env)
    headers = {"x-api-key": KEY, "Anthropic-Beta": "a,b", "Accept-Encoding": "gzip, deflate", "Cookie": "a=b"}
    cookies = b"Set-Cookie: a=1\r\nSet-Cookie: b=2\r\nrequest-id: r\r\n"
    cases = [
        (whole(MESSAGE, headers=cookies), "POST", "/v1/messages?beta=true", ODD_JSON % b""),
        (whole(gzip.compress(MESSAGE), headers=b"Content-Encoding: gzip\r\n"), "POST", "/v1/messages", ODD_JSON % b""),
        (STREAM_HEAD + OPENING + TEXT + CALL + CLOSING, "POST", "/v1/messages", ODD_JSON % b',"stream":true'),
        (whole(b"<html>", b"400 Odd Reason", b"Retry-After: 7\r\n"), "POST", "/v1/messages", ODD_JSON % b""),
        (whole(b"", b"307 Elsewhere", b"Location: /v2\r\n"), "POST", "/v1/messages", ODD_JSON % b""),
        (whole(b'{"input_tokens": 9}'), "POST", "/v1/messages/count_tokens", ODD_JSON % b""),
        (whole(b"\0\xff"), "GET", "/v1/files/a%2Fb%20c/content?x=%7E&y", None),
        (whole(b"{}"), "PUT", "/upload", os.urandom(3 << 20)),
    ]
    for reply, method, path, body in cases:
        direct, through = (
            seen_by_both_ends(recorder, url, reply, path, body, headers=headers, method=method)
            for url in (recorder.url, run.env[ANTHROPIC])
        )
        assert through == direct, path
    summary = run.finish().summary
    assert (summary["usd"], summary["tokens"], summary["enforced"]["cost"]) == (0.0045, 3300, "relay")


def test_text_streams_at_once_and_a_call_waits_for_the_end(recorder, relayed):
    run, go_on = relayed(env=recorder.env), threading.Event()
    recorder.replies.append([STREAM_HEAD + OPENING + TEXT + CALL, go_on, CLOSING])
    response = run.post(ANTHROPIC, "/v1/messages", ASKED)
    assert response.read(len(OPENING + TEXT)) == OPENING + TEXT
    go_on.set()
    assert response.read() == CALL + CLOSING

    # The stream breaks off after the call, which nobody has judged.
    recorder.replies.append(STREAM_HEAD.replace(b"\r\n\r\n", b"\r\nContent-Length: 9999\r\n\r\n") + OPENING + CALL)
    with pytest.raises(http.client.IncompleteRead) as broken:
        run.post(ANTHROPIC, "/v1/messages", ASKED).read()
    assert broken.value.partial == OPENING

    head = STREAM_HEAD.replace(b"\r\n\r\n", b"\r\nContent-Encoding: gzip\r\n\r\n")
    recorder.replies.append(head + gzip.compress(OPENING + CLOSING))
    assert run.post(ANTHROPIC, "/v1/messages", ASKED).read() == OPENING + CLOSING


def test_a_chat_stream_is_asked_for_usage_which_the_program_never_sees(recorder, relayed):
    run = relayed(env=recorder.env)
    body = b'{"model": "gpt-5.1", "stream": true}\n'
    text = b'data: {"choices":[{"delta":{"content":"hi"},"finish_reason":"stop"}]}\n\n'
    usage = b'data: {"choices":[],"usage":{"prompt_tokens":1000,"completion_tokens":100}}\n\n'
    done = b"data: [DONE]\n\n"
    recorder.replies.append(STREAM_HEAD + text + usage + done)
    assert run.post(OPENAI, "/chat/completions", body).read() == text + done
    assert recorder.received.pop()[2] == body.replace(b"}", b',"stream_options":{"include_usage":true}}')

    recorder.replies += [whole(b'{"error":"stream_options: no"}', b"422 No"), STREAM_HEAD + text + usage + done]
    assert run.post(OPENAI, "/chat/completions", body).read() == text + usage + done
    assert recorder.received.pop()[2] == body
    assert run.finish().summary["tokens"] == 2200


def test_what_cannot_be_bounded_or_is_not_this_runs_is_refused_at_once(recorder, relayed, job):
    run = relayed(env=recorder.env)
    too_large = run.post(ANTHROPIC, "/v1/messages", b"{", headers={"Content-Length": str(1 << 30)})
    assert (too_large.status, b"more than 64M" in too_large.read()) == (413, True)
    bomb = run.post(ANTHROPIC, "/v1/messages", gzip.compress(bytes(65 << 20), 1), headers={"Content-Encoding": "gzip"})
    assert bomb.status == 413
    assert run.post(ANTHROPIC, "/v1/messages", b"{'model': 1}").status == 400
    origin, secret, host = run.env[ANTHROPIC].rsplit("/", 2)
    for guess in ("", f"/{secret[:-1]}/{host}", f"/{secret}0/{host}", f"/{secret}/localhost:9", "/%ff"):
        run.connections.append(send(origin + guess, "/v1/messages", ASKED))
        assert run.connections[-1].getresponse().status == 404
    assert recorder.received == []

    recorder.replies.append(whole(b"{}"))
    assert run.post(OPENAI, "/images/generations", ASKED).status == 200
    outcome = run.finish()
    assert outcome.summary["lower_bound"]
    assert "`images/generations` endpoint, which is not metered" in outcome.stderr


@pytest.mark.parametrize(
    ("cap", "path", "options"),
    [
        ("--cost=5", "/images/generations", {}),
        ("--tokens=9000", "/realtime", {"method": "GET", "headers": {"Upgrade": "websocket", "x-api-key": KEY}}),
    ],
)
def test_what_has_no_price_is_not_sent_under_a_cap_of_the_users(recorder, relayed, cap, path, options):
    run = relayed(cap, env=recorder.env)
    run.send(OPENAI, path, b"", **options)
    outcome = run.stopped()
    assert (outcome.verdict, recorder.received) == ((125, "error"), [])
    assert "It could pass your cap, so it was not sent" in outcome.summary["message"]


def test_a_logins_token_is_not_carried(recorder, relayed):
    run = relayed(env=recorder.env)
    run.send(ANTHROPIC, "/v1/messages", ASKED, headers={"Authorization": "Bearer sk-ant-oat01-login"})
    outcome = run.stopped()
    assert (outcome.verdict, recorder.received) == ((125, "error"), [])
    assert "a login's token" in outcome.summary["message"]
    assert "sk-ant" not in outcome.stdout + outcome.stderr


def test_a_key_that_an_error_quotes_is_not_stored(recorder, relayed, job):
    key = "a-gateways-0123456789"
    run, error = relayed(env=recorder.env | {"ANTHROPIC_API_KEY": key}), b"Unknown key " + key.encode()
    recorder.replies.append(whole(error, b"401 No"))
    assert run.post(ANTHROPIC, "/v1/messages", ASKED, headers={"x-api-key": key}).read() == error
    assert "refused a request with status" in run.finish().stderr
    assert not any(key.encode() in path.read_bytes() for path in job.state.rglob("*") if path.is_file())


def test_the_users_proxy_carries_the_relays_requests_and_not_the_programs(recorder, relayed):
    target = "http://gateway.test"
    run = relayed(env={ANTHROPIC: target, "HTTP_PROXY": recorder.url.replace("//", "//me:pass@"), "no_proxy": "inside"})
    assert run.env["NO_PROXY"] == run.env["no_proxy"] == "inside,localhost,127.0.0.1"
    recorder.replies.append(whole(MESSAGE))
    assert run.post(ANTHROPIC, "/v1/messages", ASKED).read() == MESSAGE
    [(line, headers, _)] = recorder.received
    assert (line, headers["Proxy-Authorization"]) == (f"POST {target}/v1/messages HTTP/1.1", "Basic bWU6cGFzcw==")


def test_a_websocket_passes_and_is_said_to_be_unmetered(relayed):
    import asyncio

    import aiohttp
    from aiohttp import web

    async def echo(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for message in socket:
            await socket.send_str(f"{request.path} {message.data}")
        return socket

    async def talk():
        async with await asyncio.get_running_loop().create_server(web.Server(echo), "127.0.0.1", 0) as server:
            run = relayed(env={OPENAI: f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"})
            async with aiohttp.ClientSession() as session, session.ws_connect(f"{run.env[OPENAI]}/realtime") as socket:
                await socket.send_str("hello")
                assert await socket.receive_str() == "/v1/realtime hello"
            return await asyncio.to_thread(run.finish)

    outcome = asyncio.run(talk())
    assert ("neither metered nor gated" in outcome.stderr, outcome.summary["lower_bound"]) == (True, True)


def relays_of(run):
    children = psutil.Process(run.process.pid).children(recursive=True)
    return [child for child in children if "loopguard.relay.server" in child.cmdline()]


def test_it_starts_at_the_first_connection_and_its_death_ends_the_cycle(recorder, relayed):
    run, never = relayed(env=recorder.env), threading.Event()
    assert relays_of(run) == []
    recorder.replies.append([never])
    run.send(ANTHROPIC, "/v1/messages", ASKED)
    wait_for(lambda: recorder.received)
    [relay] = relays_of(run)
    assert KEY not in json.dumps([relay.environ(), relay.cmdline()])
    relay.kill()
    outcome = run.stopped()
    never.set()
    assert outcome.verdict == (125, "error")
    assert "the relay was killed by signal 9" in outcome.summary["message"]
    assert outcome.summary["usd"] > 0.0005  # its request, at the reserve


@pytest.mark.parametrize("where", ["command", "check"])
def test_it_dies_with_loopguard_and_the_request_in_flight_still_counts(recorder, job, where):
    never = threading.Event()
    recorder.replies.append([never])
    asks = f"test -e url && exit; echo ${ANTHROPIC} > url; sleep 100"
    flags, command = (["--turns", "2"], asks) if where == "command" else (["--done", asks], "true")
    first = job.start(*flags, command=command, env=recorder.env)
    connection = send(job.wait_for("url").strip(), "/v1/messages", ASKED | {"max_tokens": 50_000})
    wait_for(lambda: recorder.received)
    [relay] = [child for child in psutil.Process(first.pid).children() if "loopguard.relay.server" in child.cmdline()]
    first.send_signal(signal.SIGKILL)
    wait_for(lambda: not relay.is_running() or relay.status() == psutil.STATUS_ZOMBIE)
    never.set()
    connection.close()
    assert job.run(*flags, command=command, env=recorder.env).summary["usd"] == pytest.approx(0.25, abs=0.005)


def test_the_checks_keep_their_environment_and_an_unused_relay_is_on_the_card(recorder, job):
    job.write("show", f'echo "${ANTHROPIC}"')
    show = "sh show >"
    flags = ["--turns", "1", "--done", f"{show} check; false"]
    outcome = job.cli("run", "--quiet", *flags, "--", "sh", "-c", f"{show} cycle", env=recorder.env)
    assert job.read("check").strip() == recorder.url != job.read("cycle").strip()
    assert "unmetered" in outcome.stderr
    job.run("--once", "--relay", "off", command=f"{show} cycle", env=recorder.env)
    assert job.read("cycle").strip() == recorder.url
