"""`codex exec`: hooks gate and brief it, and its rollouts meter it, whatever it prints."""

from loopguard.agents.codex.command import (
    calls_a_model,
    check_setup,
    foresee,
    is_in_reach,
    trial,
    unattended_args,
    writable,
)
from loopguard.agents.codex.reader import RolloutReader
from loopguard.agents.codex.session import CodexSession
from loopguard.agents.session import Adapter

ADAPTER = Adapter(
    session=CodexSession,
    reader=RolloutReader,
    calls_a_model=calls_a_model,
    writable=writable,
    foresee=foresee,
    unattended_args=unattended_args,
    is_in_reach=is_in_reach,
    trial=trial,
    check_setup=check_setup,
)
