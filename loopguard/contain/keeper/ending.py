"""Stop, continue and end a whole tree, in an order that lets no held tool call slip.

An agent runs a call whose hook has died. So a hook is never asked to end, and is killed only after its agent.
"""

from __future__ import annotations

import os

from .system import TYPE_CHECKING, send_signal, signal
from .tree import Tree

if TYPE_CHECKING:
    from .container import Container

HOOK_CLIENT = "hook_client.py"
HOOK_VARIABLE = "$LOOPGUARD_HOOK"  # how the shell's command names the client
SCRIPT_HOST = "codex-code-mode-host"  # its death ends a held call, and Codex answers that with a paid request
FREEZE_ROUNDS = 4


def is_hook(argv: list[str]) -> bool:
    """Tell the gate's hook, and the shell that runs it, from an agent that only names it in its settings."""
    if len(argv) >= 3 and argv[-2] in ("-c", "-lc") and argv[0].endswith("sh"):
        return HOOK_CLIENT in argv[-1] or HOOK_VARIABLE in argv[-1]
    return any(os.path.basename(word) == HOOK_CLIENT for word in argv)


def freeze(tree: Tree) -> list[int]:
    """Stop the tree, parents first, until no new child appears. Return it in that order."""
    frozen: dict[int, None] = {}
    for _ in range(FREEZE_ROUNDS):
        if not (new := [pid for pid in tree.pids() if pid not in frozen]):
            break
        for pid in new:
            send_signal(pid, signal.SIGSTOP)
            frozen[pid] = None
    return list(frozen)


def thaw(pids: list[int]) -> None:
    """Continue processes, children first, so that no shell finds its job stopped."""
    for pid in reversed(pids):
        send_signal(pid, signal.SIGCONT)


def terminate(tree: Tree, spared: int | None) -> None:
    """Ask every process to end at the same instant, the stopped ones too."""
    pids = freeze(tree)
    hooks: set[int] = set()
    for pid in pids:
        argv, parent = tree.argv(pid), tree.parent(pid)
        if parent in hooks or is_hook(argv) or _may_become_a_hook(tree, argv, parent):
            hooks.add(pid)
        elif pid != spared and not (argv and argv[0].endswith(SCRIPT_HOST)):
            send_signal(pid, signal.SIGTERM)
    thaw(pids)


def _may_become_a_hook(tree: Tree, argv: list[str], parent: int) -> bool:
    """Tell whether an agent has just forked this process, which may be about to run the hook.

    Until its exec is over, a fork shows its parent's command line or none. The parent is taken for an agent if it
    knows of the hook and has threads: the shells below an agent inherit the variable too, but have one thread.
    """
    parents_argv = tree.argv(parent)
    if (argv and argv != parents_argv) or tree.usage(parent).threads < 2:
        return False
    return any(HOOK_VARIABLE in word for word in parents_argv) or tree.has_variable(parent, HOOK_VARIABLE[1:])


class Suspension:
    """Holds a tree still, and its container if it has one, while the supervisor is stopped and cannot watch it."""

    def __init__(self, tree: Tree, container: Container | None, env: dict[str, str]) -> None:
        stopped_already = set(filter(tree.is_stopped, tree.pids()))
        self._stopped = [pid for pid in freeze(tree) if pid not in stopped_already]
        self._env = env
        self._paused = container if container and container.pause(env) else None

    def end(self) -> None:
        if self._paused:
            self._paused.unpause(self._env)
        thaw(self._stopped)
