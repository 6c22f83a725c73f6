"""Reach the agents inside a cycle, and turn their streams, session files and hooks into events."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loopguard.agents.watch import Agents, Briefing, Lingering, ToolCall, recount

__all__ = ["Agents", "Briefing", "Lingering", "ToolCall", "recount"]


def __getattr__(name: str) -> object:
    """Load a name on first use, so that `loopguard ask` loads none of them."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.watch"), name)
