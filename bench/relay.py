"""What the relay adds to a request's first byte, whether its memory stays flat, and what it adds to a burst.

python bench/relay.py [REQUESTS]

The client and the provider are on loopback, speak TLS and do next to nothing. Each request through a live
`loopguard run` alternates with the same one sent directly, so that a busy machine slows both alike.
"""

import base64
import http.client
import json
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import trustme

ROUNDS = 200
BURST, SLOW_SECONDS = 200, 5
SLOW = json.dumps({"model": "claude-sonnet-5-6", "max_tokens": 128_000, "stream": True, "system": "Slowly."}).encode()
KEY = "sk-ant-bench"
EVENTS = [
    {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 100}}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello."}},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}},
    {"type": "message_stop"},
]


def provide(identity=None):
    """The provider: one stream for every request, on connections that are kept."""
    import socketserver

    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in EVENTS)
    reply = (
        f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: {len(stream)}\r\n\r\n{stream}".encode()
    )

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            while self.rfile.readline():
                body = self.rfile.read(int(http.client.parse_headers(self.rfile)["content-length"]))
                if b"Slowly." in body[:200]:
                    time.sleep(SLOW_SECONDS)
                self.wfile.write(reply)

    socketserver.ThreadingTCPServer.request_queue_size = BURST
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity)
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        print(server.server_address[1], flush=True)
        server.serve_forever()


def conversation(size, mark=""):
    """A request of about this many bytes: calls, and results of 2,000 bytes of code."""
    messages = [{"role": "user", "content": f"Do the work. {mark}"}]
    for number in range(size // 2400):
        call = {"type": "tool_use", "id": f"t{number}", "name": "bash", "input": {"command": f"cat {number}.py"}}
        output = f'def f{number:04}(x):\n    return {{"key": x + 1}}\n' * 50
        result = {"type": "tool_result", "tool_use_id": f"t{number}", "content": output}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return json.dumps({"model": "claude-haiku-4-5", "max_tokens": 1000, "stream": True, "messages": messages}).encode()


@cache
def trusting(ca_file):
    return ssl.create_default_context(cafile=ca_file)


class Client:
    def __init__(self, base_url, ca_file, proxy=None):
        self._url, peer = urlsplit(base_url), urlsplit(proxy or base_url)
        context = trusting(ca_file)
        self._connection = http.client.HTTPSConnection(peer.hostname, peer.port, context=context)
        if proxy:
            login = base64.b64encode(f"{peer.username}:{peer.password}".encode()).decode()
            self._connection.set_tunnel(self._url.hostname, self._url.port, {"Proxy-Authorization": f"Basic {login}"})
        start = time.perf_counter()
        self._connection.connect()
        self.connected_in = (time.perf_counter() - start) * 1000
        self._connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def first_byte(self, body):
        """The milliseconds until the first byte of the reply's body."""
        start = time.perf_counter()
        self._connection.request("POST", f"{self._url.path}/v1/messages", body, {"x-api-key": KEY})
        response = self._connection.getresponse()
        response.read(1)
        taken = time.perf_counter() - start
        assert b"message_stop" in response.read()
        return taken * 1000


def measure(direct, relayed, supervisor, requests):
    print(f"first request, which starts the relay: {relayed.connected_in + relayed.first_byte(conversation(0)):.0f} ms")
    for name, body, target in (("small", conversation(0), 3), ("1 MB", conversation(1 << 20), 10)):
        pairs = []
        for _ in range(ROUNDS):
            pairs.append((relayed.first_byte(body), direct.first_byte(body)))
            time.sleep(0.005)  # no model answers so fast that the last request is still being booked
        through, straight = map(statistics.median, zip(*pairs, strict=True))
        best = min(first for first, _ in pairs) - min(second for _, second in pairs)  # a busy machine spoils it least
        figures = f"{through:.2f} ms against {straight:.2f} ms; fastest {best:+.2f} ms"
        print(f"first byte, {name}: {through - straight:+.2f} ms (target {target} ms; {figures})", flush=True)
    [relay] = [child for child in supervisor.children() if "loopguard.relay.server" in child.cmdline()]
    readings = []
    for number in range(1, requests + 1):
        relayed.first_byte(conversation(5000, number))
        if number in (requests // 10, requests):
            readings.append([process.memory_info().rss / 2**20 for process in (relay, supervisor)])
    for name, (early, late) in zip(("relay", "supervisor"), zip(*readings, strict=True), strict=True):
        print(f"memory, {name}: {early:.1f} MB after {requests // 10:,} requests, {late:.1f} MB after {requests:,}")


def burst(connect):
    """The seconds for small requests that are sent at once. In full, each would reserve a quarter of the cap."""
    start = time.perf_counter()
    with ThreadPoolExecutor(BURST) as pool:
        list(pool.map(lambda _: connect().first_byte(SLOW), range(BURST)))
    return time.perf_counter() - start


def main(requests):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as folder:
        authority, ca_file, identity = trustme.CA(), f"{folder}/ca.pem", f"{folder}/identity.pem"
        authority.cert_pem.write_to_path(ca_file)
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(identity)
        provider = subprocess.Popen([sys.executable, __file__, "provide", identity], **pipes)
        try:
            url = f"https://localhost:{int(provider.stdout.readline())}"
            env = {"HOME": folder, "PATH": "/usr/bin:/bin", "ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}
            env["SSL_CERT_FILE"] = ca_file
            loopguard = [Path(sys.executable).with_name("loopguard"), "run", "--once"]
            command = ["sh", "-c", 'echo "$SSL_CERT_FILE" "$HTTPS_PROXY"; cat']
            with subprocess.Popen(
                [*loopguard, "--", *command], env=env, cwd=folder, stderr=subprocess.DEVNULL, **pipes
            ) as run:
                relayed, direct = partial(Client, url, *run.stdout.readline().split()), partial(Client, url, ca_file)
                measure(direct(), relayed(), psutil.Process(run.pid), requests)
                run.communicate()
            with subprocess.Popen(
                [*loopguard, "--cost", "5", "--", *command], env=env, cwd=folder, stderr=subprocess.DEVNULL, **pipes
            ) as run:
                through, straight = burst(partial(Client, url, *run.stdout.readline().split())), burst(direct)
                figures = f"{through:.1f} s against {straight:.1f} s"
                print(f"{BURST} small requests at once: {through / straight:.2f}x (target 1.5x; {figures})")
                run.communicate()
        finally:
            provider.kill()
            provider.wait()


if __name__ == "__main__":
    if sys.argv[1:2] == ["provide"]:
        provide(*sys.argv[2:])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
