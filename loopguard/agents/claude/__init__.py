"""Claude Code.

Its stdout is left as the user asked for it, so loopguard reads the transcript that a hook names. Telemetry adds the
requests that stand in no transcript, such as compaction. Stdout is the source only where neither can be had.
"""

from loopguard.agents.claude.command import (
    base_url,
    base_url_variable,
    calls_a_model,
    check_setup,
    foresee,
    inherits_hooks,
    is_bare,
    trial,
    unattended_args,
    writable,
)
from loopguard.agents.claude.reader import ClaudeReader
from loopguard.agents.claude.session import STDOUT, ClaudeSession
from loopguard.agents.session import Adapter

ADAPTER = Adapter(
    session=ClaudeSession,
    reader=ClaudeReader,
    calls_a_model=calls_a_model,
    writable=writable,
    foresee=foresee,
    unattended_args=unattended_args,
    needs_relay=is_bare,
    base_url_variable=base_url_variable,
    base_url=base_url,
    inherits_hooks=inherits_hooks,
    stdout=STDOUT,
    trial=trial,
    check_setup=check_setup,
)
