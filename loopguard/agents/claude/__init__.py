"""Claude Code.

Its stdout is left as the user asked for it, so loopguard reads the transcript that a hook names. Telemetry adds the
requests that stand in no transcript, such as compaction. Stdout is the source only where neither can be had.
"""

from loopguard.agents.claude import command
from loopguard.agents.claude.hooks import InheritedPlugin
from loopguard.agents.claude.reader import ClaudeReader
from loopguard.agents.claude.session import STDOUT, open_session
from loopguard.agents.session import Adapter

ADAPTER = Adapter(
    session=open_session,
    reader=ClaudeReader,
    calls_a_model=command.calls_a_model,
    writable=command.writable,
    foresee=command.foresee,
    unattended_args=command.unattended_args,
    reviewing_args=command.reviewing_args,
    needs_relay=command.needs_relay,
    model_url=command.model_url,
    login=command.login,
    inherited=InheritedPlugin(),
    stdout=STDOUT,
    trial=command.trial,
    check_setup=command.check_setup,
)
