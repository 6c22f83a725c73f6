"""The former names, which `doctor` imports until it has moved."""

from types import SimpleNamespace

from loopguard.agents.recognition import adapter_of
from loopguard.core.registry import AGENTS

KNOWN = {agent: SimpleNamespace(package=package) for agent, package in AGENTS.items()}
adapter_class = adapter_of
