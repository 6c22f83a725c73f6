"""Claude Code.

Its stdout is left as the user asked for it, so loopguard reads the transcript that a hook names. Telemetry adds the
requests that stand in no transcript, such as compaction. Stdout is the source only where neither can be had.
"""

from loopguard.agents.claude import command
from loopguard.agents.claude.reader import ClaudeReader
from loopguard.agents.claude.session import STDOUT, ClaudeSession
from loopguard.agents.session import Adapter

ADAPTER = Adapter(
    session=ClaudeSession,
    reader=ClaudeReader,
    calls_a_model=command.calls_a_model,
    writable=command.writable,
    foresee=command.foresee,
    unattended_args=command.unattended_args,
    needs_relay=command.is_bare,
    base_url_variable=command.base_url_variable,
    base_url=command.base_url,
    inherits_hooks=command.inherits_hooks,
    refuses_hooks=command.refuses_hooks,
    stdout=STDOUT,
    trial=command.trial,
    check_setup=command.check_setup,
)
