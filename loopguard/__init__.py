"""Five caps and a human gate around an agent's loop, and the same guards for agents written in Python.

The keeper and the hook's client run this file too, and must stay small. So a name is imported only when asked for.
"""

TYPE_CHECKING = False  # type checkers know this name; importing it would load `typing`
if TYPE_CHECKING:
    from loopguard.library.agent import run_agent, run_agent_async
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

_MODULES = ("guards", "context", "replies", "reporting", "agent")  # of `library`; none imports a later one


def _load(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("loopguard-supervisor")
    if name in __all__:
        from importlib import import_module

        modules = (import_module(f"loopguard.library.{module}") for module in _MODULES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))
    raise AttributeError(f"module 'loopguard' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "__version__"})


if not TYPE_CHECKING:  # so that a misspelt import is still a type error
    __getattr__ = _load
