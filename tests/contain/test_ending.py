"""Who gets TERM when a cycle is ended. An agent that is shutting down still runs a call whose hook has died."""

import os
import signal
import subprocess
import sys

import pytest

from loopguard.contain.keeper.command import terminate
from loopguard.contain.keeper.portable_tree import PortableTree
from loopguard.contain.keeper.tree import Tree

# Its child waits on a pipe, which closes once the parent has had its TERM. It prints how that child ended.
PARENT = """
import os, signal, sys, threading
state, threaded = sys.argv[1], sys.argv[2] == "threaded"
held, release = os.pipe()
started, has_started = os.pipe()
if not (child := os.fork()):
    os.dup2(held, 0), os.dup2(has_started, 1), os.close(release)
    if state != "forked":
        os.execv("/bin/sh", ["/bin/sh", "-c", state])
    os.write(1, b"\\n"), os.read(0, 1), os._exit(0)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
if threaded:
    threading.Thread(target=threading.Event().wait, daemon=True).start()
os.read(started, 1)
print("ready", flush=True)
signal.sigwait([signal.SIGTERM])
os.close(release)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
HOOKED = {"LOOPGUARD_HOOK": "hook_client.py"}
SPARED, ENDED = 0, -signal.SIGTERM


@pytest.mark.parametrize("view", [pytest.param(Tree, marks=pytest.mark.linux("/proc")), PortableTree])
@pytest.mark.parametrize(
    ("child", "parent", "env", "fate"),
    [
        pytest.param('echo; read _; : "$LOOPGUARD_HOOK"', ["threaded"], HOOKED, SPARED, id="a hook"),
        pytest.param('sh -c "echo; cat" && : "$LOOPGUARD_HOOK"', ["threaded"], HOOKED, SPARED, id="a hook's child"),
        pytest.param("forked", ["threaded"], HOOKED, SPARED, id="a hook before its exec"),
        pytest.param("forked", ["threaded", "hooks=$LOOPGUARD_HOOK"], {}, SPARED, id="the same, named in settings"),
        pytest.param("echo; read _; :", ["threaded"], HOOKED, ENDED, id="an agent's tool"),
        pytest.param("forked", ["single"], HOOKED, ENDED, id="a tool's subshell"),
        pytest.param("forked", ["threaded"], {}, ENDED, id="another program's worker"),
    ],
)
def test_only_hooks_are_spared(view, child, parent, env, fate):
    stays = ["sh", "-c", '"$@"; :', "top", sys.executable, "-c", PARENT, child, *parent]
    with subprocess.Popen(stays, env={"PATH": os.defpath} | env, stdout=subprocess.PIPE, text=True) as top:
        assert top.stdout.readline() == "ready\n"
        terminate(view(top.pid), spared=None)
        assert int(top.stdout.read()) == fate
