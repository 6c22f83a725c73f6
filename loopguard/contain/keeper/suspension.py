"""Hold a command still while its supervisor is stopped, and so cannot watch it."""

from __future__ import annotations

from .ending import freeze, thaw
from .system import TYPE_CHECKING
from .tree import Tree

if TYPE_CHECKING:
    from .container import Container


class Suspension:
    """A stopped tree, and its paused container if it has one."""

    def __init__(self, tree: Tree, container: Container | None, env: dict[str, str]) -> None:
        stopped_already = set(filter(tree.is_stopped, tree.pids()))
        self._stopped = [pid for pid in freeze(tree) if pid not in stopped_already]
        self._env = env
        self._paused = container if container and container.pause(env) else None

    def end(self) -> None:
        """Let all go on that was running."""
        if self._paused:
            self._paused.unpause(self._env)
        thaw(self._stopped)
