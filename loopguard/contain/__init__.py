"""Run commands so that their caps hold and nothing outlives them."""

from loopguard.contain.helpers import Helpers, probe
from loopguard.contain.keeper_client import Keeper
from loopguard.contain.keeper_process import all_suspended
from loopguard.contain.messages import Enforcement, Exit, Launch, Limits
from loopguard.contain.recovery import continue_supervisor, is_inside, is_suspended, recover

__all__ = [
    "Enforcement",
    "Exit",
    "Helpers",
    "Keeper",
    "Launch",
    "Limits",
    "all_suspended",
    "continue_supervisor",
    "is_inside",
    "is_suspended",
    "probe",
    "recover",
]
