"""Gemini CLI.

An extension gives it hooks, which hold each call and each request. Its session files meter it and show its calls.
Telemetry adds the failures and the requests that stand in no session file, and names a resumed session.
"""

from loopguard.agents.gemini import command
from loopguard.agents.gemini.reader import GeminiReader
from loopguard.agents.gemini.session import STDOUT, GeminiSession
from loopguard.agents.session import Adapter

ADAPTER = Adapter(
    session=GeminiSession,
    reader=GeminiReader,
    calls_a_model=command.calls_a_model,
    writable=command.writable,
    foresee=command.foresee,
    unattended_args=command.unattended_args,
    reviewing_args=command.reviewing_args,
    escaped=command.without_imports,
    stdout=STDOUT,
)
