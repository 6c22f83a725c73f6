"""Run commands so that their caps hold and nothing outlives them."""

from loopguard.contain.helpers import Helpers
from loopguard.contain.keeper_client import Keeper, probe
from loopguard.contain.keeper_process import all_suspended
from loopguard.contain.messages import Enforcement, Exit, Launch, Limits
from loopguard.contain.recovery import continue_supervisor, is_inside, recover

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
    "probe",
    "recover",
]
