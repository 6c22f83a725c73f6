"""`codex exec`: hooks gate and brief it, and its rollouts meter it, whatever it prints."""

from loopguard.agents.codex import command
from loopguard.agents.codex.reader import RolloutReader
from loopguard.agents.codex.session import CodexSession
from loopguard.agents.session import Adapter

ADAPTER = Adapter(
    session=CodexSession,
    reader=RolloutReader,
    calls_a_model=command.calls_a_model,
    writable=command.writable,
    foresee=command.foresee,
    unattended_args=command.unattended_args,
    reviewing_args=command.reviewing_args,
    is_in_reach=command.is_in_reach,
    trial=command.trial,
    check_setup=command.check_setup,
)
