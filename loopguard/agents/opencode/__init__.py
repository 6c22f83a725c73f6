"""opencode.

A plugin briefs it, holds each call, reports its requests and calls in any output format, and waits before each request
until the one before it is counted. Stdout is the source only where the plugin cannot be had.
"""

from loopguard.agents.opencode import command
from loopguard.agents.opencode.reader import OpencodeReader
from loopguard.agents.opencode.session import STDOUT, OpencodeSession
from loopguard.agents.session import Adapter

ADAPTER = Adapter(
    session=OpencodeSession,
    reader=OpencodeReader,
    calls_a_model=command.calls_a_model,
    writable=command.writable,
    foresee=command.foresee,
    unattended_args=command.unattended_args,
    reviewing_args=command.reviewing_args,
    stdout=STDOUT,
)
