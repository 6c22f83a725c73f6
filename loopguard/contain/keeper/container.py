"""End a container, which lives outside the keeper's tree, and learn how it died."""

import subprocess
import time
from types import SimpleNamespace
from typing import Any

from .system import KILLED, read_counters
from .tree import LABEL

ENGINE_TIMEOUT = 60.0
CREATION_LAG = 0.3
STATE_FORMAT = '{{.State.Status}} {{.State.OOMKilled}} {{index .Config.Labels "' + LABEL + '"}}'


class Container(SimpleNamespace):
    """The container that a `docker run` or `podman run` starts."""

    engine: list[str]  # the command up to `run`, with the options that choose the engine
    name: str
    token: str  # the value of its label
    named_by_user: bool  # then the name may be another container's
    remove_volumes: bool
    parent_cgroup: str | None  # where podman puts its containers
    env: dict[str, str] | None = None  # of its client. It is never stored

    def expect(self, env: dict[str, str]) -> None:
        """Note how things stand just before its client starts, with this environment."""
        self.env, self._kills_before = env, self._memory_kills_in_parent()

    def _memory_kills_in_parent(self) -> int:
        """Count kills at a memory limit in the cgroup above the container's, which outlives it."""
        events = read_counters(f"{self.parent_cgroup}/memory.events") if self.parent_cgroup else {}
        return min(events.get("oom", 0), events.get("oom_kill", 0))

    def conclude(self, outcome: dict[str, Any]) -> bool:
        """Remove the container after its client has ended, and complete the outcome. Tell whether it is gone."""
        state = self.inspect()
        if state is None and outcome["code"] > 128:
            time.sleep(CREATION_LAG)  # a daemon finishes a creation whose client was killed
            state = self.inspect()
        status, out_of_memory = state or (None, False)
        if outcome["cause"] is None:
            # Rootless podman reports no OOMKilled, so there the kernel's counter is the evidence.
            if out_of_memory or (outcome["code"] == KILLED and self._memory_kills_in_parent() > self._kills_before):
                outcome["cause"] = "memory"
            elif outcome["code"] in (126, 127) and status in (None, "created", "configured"):
                outcome["cause"] = "cannot_run"
                outcome["detail"] = "the container's command did not start. Check that the image has it"
            elif status == "running":
                outcome["leftovers"] += (f"container {self.name}",)
        if self.remove(status):
            if outcome["cause"] != "cannot_run":
                outcome["detail"] = None  # a client that could not be killed, as under sudo, goes with its container
            return True
        outcome["detail"] = f"could not remove the container. Run: {' '.join(self.engine)} rm -f {self.name}"
        return False

    def inspect(self) -> tuple[str, bool] | None:
        """Return the container's status and whether it ran out of memory, or None if there is none of ours."""
        words = (self.ask("container", "inspect", "--format", STATE_FORMAT) or "").split()
        return (words[0], words[1] == "true") if words[2:] == [self.token] else None

    def pause(self) -> bool:
        """Stop the container's processes, if it is ours. Tell whether they were."""
        return self.inspect() is not None and self.ask("pause") is not None

    def remove(self, status: str | None) -> bool:
        """Kill and remove the container, given its status. Tell whether it is gone."""
        if status is None and self.named_by_user:
            return True
        if status == "running":
            self.ask("kill")  # podman's `rm -f` would first wait ten seconds
        volumes = ["-v"] if self.remove_volumes else []
        return self.ask("rm", "-f", *volumes) is not None or status is None

    def ask(self, *arguments: str) -> str | None:
        """Run one of the engine's commands on it. Return its output, or None if it failed."""
        try:
            return subprocess.run(
                [*self.engine, *arguments, self.name],
                env=self.env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=ENGINE_TIMEOUT,
                check=True,
                start_new_session=True,
            ).stdout
        except (OSError, subprocess.SubprocessError):
            return None
