"""The former names, which `doctor` imports until it has moved."""

from loopguard.agents.launch import AgentLaunch

Launch = AgentLaunch
