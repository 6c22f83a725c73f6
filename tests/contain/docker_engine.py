"""A stand-in for Docker's engine on a private socket, for its real client to talk to. It runs nothing."""

import json
import re
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from tests.contain.programs import LIFE


class Engine(socketserver.ThreadingUnixStreamServer):
    """Holds one container at most. It exits at once with `exit_code` or, if that is None, runs until SIGKILL."""

    daemon_threads = True

    def __init__(self, path):
        super().__init__(str(path), _Request)
        self.info = {"ID": "stand-in", "MemoryLimit": True, "CpuCfsQuota": True, "PidsLimit": True}
        self.exit_code, self.out_of_memory = 0, False
        self.is_paused = False
        self.name = self.config = None  # as the client asked for them
        self.started, self.ended, self.removed = threading.Event(), threading.Event(), threading.Event()


class _Request(BaseHTTPRequestHandler):
    def serve(self):
        engine, url = self.server, urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        match re.sub(r"^/v[0-9.]+", "", url.path).split("/")[1:]:
            case ["_ping"]:
                self.reply(200)
            case ["info"]:
                self.reply(200, engine.info)
            case ["containers", "create"]:
                engine.name, engine.config = query["name"], json.loads(body)
                self.reply(201, {"Id": engine.name})
            case ["containers", name, *action] if name == engine.name and not engine.removed.is_set():
                self.act(engine, "".join(action), query)
            case _:
                self.reply(404, {"message": "No such container"})

    do_GET = do_HEAD = do_POST = do_DELETE = serve

    def act(self, engine, action, query):
        match action:
            case "attach":
                self.wfile.write(b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
                engine.ended.wait(LIFE)
            case "wait":
                self.reply(200)
                engine.ended.wait(LIFE)
                self.wfile.write(json.dumps({"StatusCode": engine.exit_code}).encode())
            case "json":
                state = {"Status": "exited" if engine.ended.is_set() else "running", "OOMKilled": engine.out_of_memory}
                self.reply(200, {"Id": engine.name, "State": state, "Config": {"Labels": engine.config["Labels"]}})
            case "start":
                engine.started.set()
                if engine.exit_code is not None:
                    engine.ended.set()
                self.reply(204)
            case "pause" | "unpause":
                engine.is_paused = action == "pause"
                self.reply(204)
            case "kill":
                if query.get("signal", "KILL") == "KILL":
                    engine.ended.set()
                self.reply(204)
            case "" if self.command == "DELETE":
                engine.removed.set()
                self.reply(204)

    def reply(self, status, value=None):
        self.send_response(status)
        self.send_header("Api-Version", "1.47")
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if value is not None:
            self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_):
        pass
