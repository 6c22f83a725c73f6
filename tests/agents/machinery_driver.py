"""Plays the supervisor's part towards `Agents`, with no caps: it starts the command and keeps what happens."""

import json
import os
import select
import subprocess
import sys
import time
from contextlib import suppress

from loopguard.agents.session import Briefing
from loopguard.agents.setup import Agents
from loopguard.core.calls import HeldCall
from loopguard.core.events import Usage
from loopguard.metering.meter import total
from loopguard.relay.relay import Relay

POST = "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1], sys.argv[2].encode())"


def otlp_export(fields):
    record = {"attributes": [{"key": key, "value": {"stringValue": value}} for key, value in fields.items()]}
    return json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]})


class Driver:
    def __init__(self, folder, command, *, gate=True, prices=None, agent="auto", briefing=None):
        self.exchange = folder / "exchange"
        self.exchange.mkdir(exist_ok=True)
        no_relay = Relay(self.exchange, self.exchange / "in-flight", {}, bool)
        self.setup = Agents(self.exchange, no_relay, prices or {}, gate=gate, is_generic=agent == "generic")
        self.command = self.setup.route(command, agent)
        self.agents = None  # of the latest cycle
        self.held = []  # tool calls and requests
        self.briefing = briefing or Briefing()
        self.seen = []
        self.stdout = b""
        self.child = None
        self.skew = 0.0  # seconds added to the clock

    def start(self):
        self.setup.forget_last_cycle()
        self.agents = self.setup.begin_cycle(self.command, self.briefing)
        command, env = self.command.argv, self.setup.variables
        self.child = subprocess.Popen(command, env=os.environ | env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        os.set_blocking(self.child.stdout.fileno(), False)

    def launch(self):
        """Start a stand-in that tells its launch; its arguments and its environment."""
        self.start()
        self.until(lambda: self.stdout.endswith(b"\n"))
        return json.loads(self.stdout)

    def step(self):
        select.select([*self.agents.readers(), self.child.stdout], [], [], min(self.agents.next_poll, 0.02))
        self._read()
        polled = self.agents.poll(time.monotonic() + self.skew)
        self.seen += [*polled.events, *self.agents.lingering(lambda said: 0)]
        self.held += polled.calls
        for call in self.held:
            call.refresh()

    @property
    def calls(self):
        return [call for call in self.held if call.is_complete and not call.is_request]

    def until(self, condition, answer=HeldCall.allow):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.seen
            self.step()
            for call in self.calls:
                if call.is_waiting and call.is_counted and answer:
                    answer(call)
            for call in self.held:
                if call.is_request and call.is_counted:
                    call.allow()

    def export(self, endpoint, fields):
        """Send a telemetry record; whether it was accepted."""
        body = otlp_export(fields)
        sender = subprocess.Popen([sys.executable, "-c", POST, endpoint + "/v1/logs", body], stderr=subprocess.DEVNULL)
        self.until(lambda: sender.poll() is not None, answer=None)
        return sender.returncode == 0

    def run_hook(self, command, env, payload, answer=HeldCall.allow):
        """Run a hook as an agent does, with `answer` for its call; what it printed."""
        with subprocess.Popen(command, shell=True, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
            with suppress(BrokenPipeError), shell.stdin:  # a hook need not read its input
                shell.stdin.write(json.dumps(payload).encode())
            self.until(lambda: shell.poll() is not None, answer)
            return shell.stdout.read()

    def end(self):
        killed = self.child.poll() is None
        self.child.terminate()
        self.child.wait()
        self._read()
        self.child.stdout.close()
        self.seen += self.agents.finish(killed)

    def cycle(self, answer=HeldCall.allow):
        self.start()
        self.until(lambda: self.child.poll() is not None, answer)
        self.end()
        return self

    def of(self, kind):
        return [event for event in self.seen if isinstance(event, kind)]

    @property
    def spent(self):
        return total(*self.of(Usage))

    def close(self):
        if self.child and not self.child.stdout.closed:
            self.end()
        self.setup.close()

    def _read(self):
        if data := self.child.stdout.read():
            self.stdout += data
            self.agents.feed(1, data)
