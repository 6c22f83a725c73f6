"""The former names, which `doctor` imports until it has moved."""

from loopguard.agents.claude.command import gate_is_down
from loopguard.agents.claude.command import hooks_off as _hooks_off
from loopguard.agents.launch import AgentLaunch
from loopguard.core.events import Json

__all__ = ["gate_is_down", "hooks_off"]


def hooks_off(launch: AgentLaunch, settings: dict[str, Json]) -> str | None:
    """What keeps loopguard's hooks from running."""
    return _hooks_off(launch.args, launch.env, settings)
