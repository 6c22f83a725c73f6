"""Turn the caps into flags for a container's engine, since the work runs outside the keeper's tree."""

import json
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loopguard.contain.container_line import RunLine
from loopguard.contain.keeper import marks
from loopguard.contain.keeper.cgroup import ROOT
from loopguard.contain.keeper.container import ENGINE_TIMEOUT, LABEL, Container
from loopguard.contain.messages import Launch, Limits
from loopguard.core.programs import RunProgram
from loopguard.errors import UsageError

# Each cap: its cgroup controller, its field in `docker info`, and the user's flags that already set it.
CAPS = {
    "memory": ("memory", "MemoryLimit", ("--memory",)),
    "cpus": ("cpu", "CpuCfsQuota", ("--cpus", "--cpu-quota", "--cpu-period")),
    "pids": ("pids", "PidsLimit", ("--pids-limit",)),
}


class Abilities(NamedTuple):
    """What an engine says of itself. An engine that does not answer will fail the cycle in its own words."""

    missing: tuple[str, ...] = ()  # caps that it would accept and ignore
    podman_cgroup: str | None = None


class ContainerPlan:
    """How each cycle's container is started and known."""

    def __init__(self, line: RunLine, limits: Limits, token: str) -> None:
        if line.is_on("--detach"):
            raise UsageError("a detached container would be removed as soon as its cycle began. Drop -d")
        if limits.writable:
            raise UsageError("writable does not reach into a container. Give the container -v PATH:PATH instead")
        self._line = line
        self._limits = limits
        self._flags: list[str] = []
        self.engine_name = line.engine_name
        self.memory_off = False
        names = line.values("--name")
        self.container = Container(
            engine=line.engine,
            name=names[-1] if names else f"loopguard-{token[-marks.RANDOM_DIGITS :]}",
            token=token,
            named_by_user=bool(names),
            remove_volumes=line.is_on("--rm"),
            parent_cgroup=None,
        )

    def prove(self, run_program: RunProgram | None) -> list[str]:
        """Ask the engine what it enforces, settle the flags, and return notes on them."""
        abilities = self._ask_engine(run_program) if run_program else Abilities()
        notes = []
        caps = []
        for cap, (_, _, theirs) in CAPS.items():
            own = [f"{flag}={value}" for flag in theirs for value in self._line.values(flag)[-1:]]
            if getattr(self._limits, cap) is None:
                continue
            if cap in abilities.missing and cap == "memory" and self._limits.memory_is_default:
                self.memory_off = True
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

        self._flags = [f"--label={LABEL}={self.container.token}", *caps]
        if not self.container.named_by_user:
            self._flags.append(f"--name={self.container.name}")
        if not self._line.values("--interactive") and not self._line.is_on("--tty"):
            self._flags.append("--interactive")  # or the prompt on stdin would be lost
        if abilities.podman_cgroup:
            self.container.parent_cgroup = abilities.podman_cgroup
            self._flags.append("--cgroup-conf=memory.oom.group=1")  # a grandchild's memory kill ends it with 137
        return [" ".join(["the container gets", *caps]) if caps else "the container is removed at every end", *notes]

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
        asked = run_program([*self.container.engine, "info", "--format", "{{json .}}"], cwd=".", timeout=ENGINE_TIMEOUT)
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
