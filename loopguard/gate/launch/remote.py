"""Commands that run in a container or on another machine."""

from loopguard.gate.calls import Held
from loopguard.gate.launch.scripts import Inspector, Launcher
from loopguard.gate.places import is_loopback
from loopguard.gate.rules import files
from loopguard.shell.model import UNKNOWN, Command, Options, Scope, assignments

_SSH = "-B -b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -Q -R -S -W -w"
_LOCAL_CONTEXTS = ("default", "desktop-linux", "rootless", "colima", "orbstack", "rancher-desktop")
_ENGINE = "-H -c -l -f -p --host --context --config --log-level --file --project-name --profile --env-file"
_CONTAINER = """-e -v -w -u -p -m -l -h -a --env --volume --workdir --user --publish --memory --label --hostname --name
--network --net --mount --entrypoint --env-file --platform --cpus --gpus --add-host --cap-add --cap-drop --device --pull
--restart --security-opt --shm-size --tmpfs --ulimit --volumes-from --link --ipc --pid --runtime --index"""


def _other_machine(scope: Scope, via: str | None) -> Scope:
    """A scope whose files and variables are not this machine's."""
    return Scope({}, UNKNOWN, in_container=True, remote=via or scope.remote)


def _ssh(command: Command, inspector: Inspector) -> str | None:
    options = Options(command.args, _SSH, stop=True, skip=1)
    if not options.operands:
        return None
    host, *words = options.operands
    text, stdin = (" ".join(words), command.stdin) if words else (command.stdin, None)
    if is_loopback(host):
        return inspector.script(text or "", command.scope.child(cwd=inspector.disk.home), stdin)
    if not text and not options.has("-T -N -G -O -W") and not host.startswith("git@"):
        raise Held(f"ssh opens a shell on {host}, and the gate cannot see what is typed there")
    inspector.script(text or "", _other_machine(command.scope, "ssh"), stdin)
    return UNKNOWN


def _cloud_ssh(command: Command, inspector: Inspector) -> str | None:
    """`gcloud compute ssh HOST --command TEXT`, and its likes."""
    options = Options(command.args, "--command -C")
    if "scp" in options.operands[:3] and ":" in options.operands[-1]:
        raise Held(f"{command.program} scp copies files to another machine")
    if "ssh" not in options.operands[:3] or command.asks_for_help():
        return None
    after = command.args[command.args.index("--") + 1 :] if "--" in command.args else []
    text = options.value("--command -C") or " ".join(after) or UNKNOWN
    return inspector.script(text, _other_machine(command.scope, f"{command.program} ssh"), command.stdin)


def _container(command: Command, inspector: Inspector) -> str | None:
    engine = Options(command.args, _ENGINE, stop=True)
    words = engine.operands
    daemon = engine.value("-H --host") or command.scope.variables.get("DOCKER_HOST", "")
    context = engine.value("--context") or command.scope.variables.get("DOCKER_CONTEXT", "default")
    if not command.scope.remote and not (is_loopback(daemon) and context in _LOCAL_CONTEXTS):
        return inspector.execute(Command(command.argv, _other_machine(command.scope, "a remote daemon"), command.stdin))
    if words[:1] in (["compose"], ["container"]):
        words = Options(words[1:], _ENGINE, stop=True).operands
    if words[:1] != ["exec"] and (words[:1] != ["run"] or command.scope.remote):
        return None
    options = Options(words[1:], _CONTAINER, stop=True)
    argv = options.values("--entrypoint")[-1:] + options.operands[1:]
    scope = _other_machine(command.scope, None)
    scope.variables.update(assignments(options.values("-e --env")))
    if argv[:1] == ["rm"]:
        _through_mounts(Options(argv[1:]).operands, options.values("-v --volume"), command, inspector)
    return inspector.execute(Command(argv, scope, command.stdin)) if argv else UNKNOWN


def _through_mounts(paths: list[str], mounts: list[str], command: Command, inspector: Inspector) -> None:
    """A delete under a bind mount is a delete on this machine."""
    for outside, inside, *_ in (mount.split(":") for mount in mounts[:20] if ":" in mount and mount[0] in "/."):
        for path in paths:
            if f"{path}/".startswith(f"{inside.rstrip('/')}/"):
                files.delete(f"{outside}/{path[len(inside) :]}", command.scope, inspector.disk)


def _pod(command: Command, inspector: Inspector) -> str | None:
    options = Options(command.args, "-n -c --namespace --container --context --kubeconfig")
    if options.operands[:1] not in (["exec"], ["rsh"]) or not options.operands[2:]:
        return None
    return inspector.execute(
        Command(options.operands[2:], _other_machine(command.scope, "kubectl exec"), command.stdin)
    )


LAUNCHERS: dict[str, Launcher] = {
    "ssh autossh mosh": _ssh,
    "gcloud fly flyctl": _cloud_ssh,
    "docker podman nerdctl docker-compose podman-compose": _container,
    "kubectl oc": _pod,
}
