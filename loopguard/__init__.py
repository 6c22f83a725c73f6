"""Five caps and a human gate around an agent's loop, and the same guards for agents written in Python.

Every start of the command line runs this file, so each name is imported only when it is asked for.
"""

TYPE_CHECKING = False  # type checkers know this name; importing it would load `typing`
if TYPE_CHECKING:
    from loopguard.library.agent import run_agent, run_agent_async
    from loopguard.library.budget import Budget, BudgetGuard
    from loopguard.library.circuit import CircuitBreaker
    from loopguard.library.context import ContextManager
    from loopguard.library.errors import BudgetExceeded, CircuitOpen, GuardTripped, LoopDetected
    from loopguard.library.repeat import RepeatGuard
    from loopguard.library.replies import validate_final
    from loopguard.library.reporting import report_action, report_result, report_usage

    __version__: str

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

_MODULES = {
    "agent": ("run_agent", "run_agent_async"),
    "budget": ("Budget", "BudgetGuard"),
    "circuit": ("CircuitBreaker",),
    "context": ("ContextManager",),
    "errors": ("BudgetExceeded", "CircuitOpen", "GuardTripped", "LoopDetected"),
    "repeat": ("RepeatGuard",),
    "replies": ("validate_final",),
    "reporting": ("report_action", "report_result", "report_usage"),
}


def _load(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("loopguard-supervisor")
    for module, names in _MODULES.items():
        if name in names:
            from importlib import import_module

            value = globals()[name] = getattr(import_module(f"loopguard.library.{module}"), name)
            return value
    raise AttributeError(f"module 'loopguard' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "__version__"})


if not TYPE_CHECKING:  # so that a misspelt import is still a type error
    __getattr__ = _load
