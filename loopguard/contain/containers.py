"""Recognise a `docker run` or `podman run` line, and turn the caps into its flags: its work is outside the keeper."""

import json
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loopguard.contain.keeper.cgroup import ROOT
from loopguard.contain.keeper.container import ENGINE_TIMEOUT, Container
from loopguard.contain.keeper.tree import LABEL, MARK_DIGITS
from loopguard.contain.messages import Enforcement, Launch, Limits
from loopguard.core.calls import RunProgram
from loopguard.errors import UsageError

ENGINES = ("docker", "podman", "podman-remote")
WRAPPERS = ("sudo", "doas", "env")
WRAPPER_SWITCHES = ("-n", "-E", "--non-interactive", "--preserve-env")

# Options that take no value, from the help of docker 28 and podman 4. Every other one takes a value.
ENGINE_SWITCHES = frozenset(
    {"-D", "-v", "--debug", "--tls", "--tlsverify", "--version"}
    | {"-r", "--remote", "--syslog", "--noout", "--transient-store"}
)
RUN_SWITCHES = frozenset(
    {"-d", "-i", "-t", "-P", "-q", "--detach", "--disable-content-trust", "--env-host", "--help", "--http-proxy"}
    | {"--init", "--interactive", "--no-healthcheck", "--no-hostname", "--no-hosts", "--oom-kill-disable", "--passwd"}
    | {"--privileged", "--publish-all", "--quiet", "--read-only", "--read-only-tmpfs", "--replace", "--rm", "--rmi"}
    | {"--rootfs", "--sig-proxy", "--tls-verify", "--tty", "--unsetenv-all", "--use-api-socket"}
)
LONG_NAMES = {"-d": "--detach", "-i": "--interactive", "-t": "--tty", "-m": "--memory", "-e": "--env"}

# Each cap: its cgroup controller, its field in `docker info`, and the user's flags that already set it.
CAPS = {
    "memory": ("memory", "MemoryLimit", ("--memory",)),
    "cpus": ("cpu", "CpuCfsQuota", ("--cpus", "--cpu-quota", "--cpu-period")),
    "pids": ("pids", "PidsLimit", ("--pids-limit",)),
}


class Option(NamedTuple):
    """One option, and the index of the word that names it."""

    name: str
    value: str
    position: int


class RunLine(NamedTuple):
    """A command line that starts a container."""

    engine_name: str
    engine: list[str]  # the words before `run`, which choose the engine
    head: list[str]  # the words up to and with `run`
    rest: list[str]  # its options, the image and the container's command
    options: list[Option]  # positions are in `rest`

    def values(self, name: str) -> list[str]:
        """Return every value given for an option, by its long name."""
        return [option.value for option in self.options if option.name == name]

    def is_on(self, name: str) -> bool:
        """Tell whether a switch is given and not set to false."""
        return any(value.lower() in ("true", "t", "1") for value in self.values(name)[-1:])


def parse_run_line(argv: list[str]) -> RunLine | None:
    """Return the parts of a container's command line, or None for any other command."""
    at = 0
    while at < len(argv) and (os.path.basename(argv[at]) in WRAPPERS or (at and _belongs_to_wrapper(argv[at]))):
        at += 1
    if at == len(argv) or os.path.basename(argv[at]) not in ENGINES:
        return None
    end = at + 1 + _read_options(argv[at + 1 :], ENGINE_SWITCHES)[1]
    for verb in (["run"], ["container", "run"]):
        if argv[end : end + len(verb)] == verb:
            rest = argv[end + len(verb) :]
            options = _read_options(rest, RUN_SWITCHES)[0]
            return RunLine(os.path.basename(argv[at]), argv[:end], argv[:end] + verb, rest, options)
    return None


def _belongs_to_wrapper(word: str) -> bool:
    return word in WRAPPER_SWITCHES or ("=" in word and word.partition("=")[0].isidentifier())


def _read_options(words: list[str], switches: frozenset[str]) -> tuple[list[Option], int]:
    """Read options as Go's pflag does, up to the first other word. Return them and that word's index."""
    options = []
    at = 0
    while at < len(words) and words[at].startswith("-") and words[at] not in ("-", "--"):
        word, position = words[at], at
        at += 1
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            attached = bool(equals)
        else:  # -itm2g
            letter = 1
            while f"-{word[letter]}" in switches and word[letter + 1 : letter + 2] not in ("", "="):
                options.append(Option(LONG_NAMES.get(f"-{word[letter]}", f"-{word[letter]}"), "true", position))
                letter += 1
            name, value = f"-{word[letter]}", word[letter + 1 :].removeprefix("=")
            attached = letter + 1 < len(word)
        if not attached:
            value = "true" if name in switches else "".join(words[at : at + 1])
            at += name not in switches
        options.append(Option(LONG_NAMES.get(name, name), value, position))
    return options, at


class Abilities(NamedTuple):
    """What an engine says of itself. An engine that does not answer will fail the cycle in its own words."""

    missing: tuple[str, ...] = ()  # caps that it would accept and ignore
    podman_cgroup: str | None = None


class ContainerPlan:
    """How each cycle's container is started and known."""

    def __init__(self, line: RunLine, limits: Limits, token: str, run_program: RunProgram) -> None:
        if line.is_on("--detach"):
            raise UsageError("a detached container would be removed as soon as its cycle began. Drop -d")
        if limits.writable:
            raise UsageError("writable does not reach into a container. Give the container -v PATH:PATH instead")
        self._line = line
        self._limits = limits
        abilities = self._ask_engine(run_program)
        names = line.values("--name")
        self.container = Container(
            engine=line.engine,
            name=names[-1] if names else f"loopguard-{token[-MARK_DIGITS:]}",
            token=token,
            named_by_user=bool(names),
            remove_volumes=line.is_on("--rm"),
            parent_cgroup=abilities.podman_cgroup,
        )
        caps, self.enforcement = self._settle_caps(abilities)
        self._flags = [f"--label={LABEL}={token}", *caps]
        if not names:
            self._flags.append(f"--name={self.container.name}")
        if not line.values("--interactive") and not line.is_on("--tty"):
            self._flags.append("--interactive")  # or the prompt on stdin would be lost
        if abilities.podman_cgroup:
            self._flags.append("--cgroup-conf=memory.oom.group=1")  # a grandchild's memory kill ends it with 137

    def starts_container(self, argv: list[str]) -> bool:
        """Tell the user's command from a check."""
        return argv == self._line.head + self._line.rest

    def command(self, launch: Launch) -> list[str]:
        """Return the command with loopguard's flags first, so that the user's own win."""
        flags = list(self._flags)
        for name, value in launch.env.items():
            if value and (name.startswith("LOOPGUARD_") or name == "AGENT_MAX_STEPS"):
                flags.append(f"--env={name}={value}")
        if launch.exchange:
            _open_to_any_user(Path(launch.exchange))
            flags.append(_mount_flag(os.path.abspath(launch.exchange)))
        # The keeper removes it, after it has read how it died.
        dropped = {option.position for option in self._line.options if option.name == "--rm"}
        return [*self._line.head, *flags, *(word for at, word in enumerate(self._line.rest) if at not in dropped)]

    def _settle_caps(self, abilities: Abilities) -> tuple[list[str], Enforcement]:
        """Return the flags for the caps that the user's own flags leave open, and what then holds."""
        memory_off = False
        notes = []
        caps = []
        for cap, (_, _, theirs) in CAPS.items():
            own = [f"{flag}={value}" for flag in theirs for value in self._line.values(flag)[-1:]]
            if getattr(self._limits, cap) is None:
                continue
            if cap in abilities.missing and cap == "memory" and self._limits.memory_is_default:
                memory_off = True
                notes.append("memory is off: the container engine has no memory controller")
            elif cap in abilities.missing:
                raise UsageError(
                    f"the container engine cannot enforce {cap} here. A rootless one needs cgroup v2 and a systemd "
                    f"user manager (loginctl enable-linger); or use --{cap} off"
                )
            elif own:
                notes.append(f"the container's own {own[0]} takes the place of {cap}")
            else:
                caps += self._cap_flags(cap)
        if self._limits.read_only and not self._line.is_on("--read-only"):
            caps.append("--read-only")
        mounted = {value.partition(":")[0] for value in self._line.values("--tmpfs")}
        caps += [f"--tmpfs={mount}" for mount in self._limits.tmpfs if mount.partition(":")[0] not in mounted]
        given = " ".join(["the container gets", *caps]) if caps else "the container is removed at every end"
        return caps, Enforcement(self._line.engine_name, (given, *notes), memory_off)

    def _cap_flags(self, cap: str) -> list[str]:
        if cap == "cpus":
            return [f"--cpus={self._limits.cpus:g}"]
        if cap == "pids":
            return [f"--pids-limit={self._limits.pids}"]
        memory = self._limits.memory or 0
        size = str(memory) if memory % (1 << 20) else f"{memory >> 20}m"
        return [f"--memory={size}", *([] if self._line.values("--memory-swap") else [f"--memory-swap={size}"])]

    def _ask_engine(self, run_program: RunProgram) -> Abilities:
        """This also starts rootless podman's lasting helper, which must not belong to a cycle."""
        asked = run_program([*self._line.engine, "info", "--format", "{{json .}}"], cwd=".", timeout=ENGINE_TIMEOUT)
        if asked.code:
            return Abilities()
        try:
            info = json.loads(asked.stdout)
            if "host" not in info:
                missing = [cap for cap, (_, field, _) in CAPS.items() if info.get(field) is False]
                return Abilities(() if info.get("ServerErrors") else tuple(missing))
            host = info["host"]
            rootless, unified = host["security"]["rootless"], host["cgroupVersion"] == "v2"
            by_systemd = unified and host["cgroupManager"] == "systemd"
            controllers = (host["cgroupControllers"] or []) if by_systemd or not rootless else []
        except (ValueError, KeyError, TypeError, AttributeError):
            return Abilities()
        missing = [cap for cap, (controller, _, _) in CAPS.items() if controller not in controllers]
        if not unified or "memory" in missing or self._line.values("--cgroups"):
            return Abilities(tuple(missing))
        if rootless:
            parent = f"user.slice/user-{os.getuid()}.slice/user@{os.getuid()}.service/user.slice"
        else:
            parent = "machine.slice" if by_systemd else "libpod_parent"
        return Abilities(tuple(missing), f"{ROOT}/{parent}")


def _mount_flag(folder: str) -> str:
    if ":" not in folder:
        return f"--volume={folder}:{folder}:z"  # z: under SELinux the container could not use it otherwise
    quoted = folder.replace('"', '""')
    return f'--mount=type=bind,"source={quoted}","target={quoted}"'


def _open_to_any_user(folder: Path) -> None:
    """An image may run as any user. That opens nothing on the host, as long as a folder above is private."""
    with suppress(OSError):
        if any(not parent.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH) for parent in folder.resolve().parents):
            folder.chmod(0o777)
            for entry in os.scandir(folder):
                if entry.is_file(follow_symlinks=False):
                    os.chmod(entry.path, 0o666)
