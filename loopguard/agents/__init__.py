"""Reach the agents inside a cycle, and turn their streams, session files and hooks into events."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loopguard.agents.cycle import Briefing
    from loopguard.agents.hooks.calls import HeldHook, RequestHook, ToolCall
    from loopguard.agents.recordings import recount
    from loopguard.agents.watch import Agents, Lingering

__all__ = ["Agents", "Briefing", "HeldHook", "Lingering", "RequestHook", "ToolCall", "recount"]

_MODULES = {
    "Agents": "watch",
    "Briefing": "cycle",
    "Lingering": "watch",
    "HeldHook": "hooks.calls",
    "RequestHook": "hooks.calls",
    "ToolCall": "hooks.calls",
    "recount": "recordings",
}


def _load(name: str) -> object:
    """Load a name on first use, so that `loopguard ask` loads none of them."""
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


if not TYPE_CHECKING:  # so that a misspelt import is still a type error
    __getattr__ = _load
