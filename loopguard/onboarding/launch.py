"""The command that starts each known agent so that it can work with nobody there."""

import shlex
from shutil import which

AGENTS = ("claude", "codex", "gemini", "opencode")


def installed_agents() -> list[str]:
    """The known agents on PATH. None of them is run."""
    return [agent for agent in AGENTS if which(agent)]


def run_command(agent: str, task: str | None, in_git: bool) -> str:
    """The `loopguard run` line for an agent. With no `task`, the agent reads the prompt file from its stdin."""
    prompt = [task] if task else []
    arguments = {
        # The prompt goes first, or --allowedTools would eat it. Skipping permissions is refused to root.
        "claude": ["-p", *prompt, "--allowedTools", "Bash,Edit,Write"],
        # Its default sandbox is read-only.
        "codex": ["exec", "--sandbox", "workspace-write", *([] if in_git else ["--skip-git-repo-check"]), *prompt],
        "gemini": ["--yolo", "--skip-trust", *(["-p", task] if task else [])],
        "opencode": ["run", *prompt],
    }[agent]
    return shlex.join(["loopguard", "run", "--", agent, *arguments])
