"""Five caps and a human gate around an agent's loop, and the same guards for agents written in Python."""

from loopguard.library.agent import run_agent, run_agent_async, validate_final
from loopguard.library.context import ContextManager
from loopguard.library.guards import (
    Budget,
    BudgetExceeded,
    BudgetGuard,
    CircuitBreaker,
    CircuitOpen,
    GuardTripped,
    LoopDetected,
    RepeatGuard,
)
from loopguard.library.reporting import report_action, report_result, report_usage

__version__ = "0.2.0"

__all__ = [
    "Budget",
    "BudgetExceeded",
    "BudgetGuard",
    "CircuitBreaker",
    "CircuitOpen",
    "ContextManager",
    "GuardTripped",
    "LoopDetected",
    "RepeatGuard",
    "report_action",
    "report_result",
    "report_usage",
    "run_agent",
    "run_agent_async",
    "validate_final",
]
