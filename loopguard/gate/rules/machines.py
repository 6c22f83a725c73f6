"""Disks, copies to other machines and to buckets, and commands on other machines."""

import os
import re

from loopguard.gate.calls import Held
from loopguard.gate.places import Disk, host_of, is_loopback
from loopguard.gate.rules import files, listed
from loopguard.gate.rules.table import Arguments, Table
from loopguard.shell.model import UNKNOWN, Command, Options

_READS = Table(listed.READS)
_REMOTE = re.compile(r"(?:[^/:]+:|(?:rsync|scp|sftp)://)")
_VALUED = {
    "scp": "-i -F -o -P -l -J -c -S",
    "rsync": "-e -f -T --rsh --exclude --include --filter --exclude-from --files-from --port --rsync-path --chmod",
}
_TRANSFERS = ("cp", "mv", "sync", "rsync", "copy", "copyto", "move", "moveto", "mirror", "bisync")
_BUCKET_VALUED = """--exclude --include --profile --region --acl --cache-control --content-type --storage-class
--endpoint-url --sse --metadata --transfers --config --filter --project --output -x -h"""
_UPLOAD = re.compile(r"(?:^|[;\n])\s*+-?(m?put|reput|m?rm|rmdir|rename|m?delete|mkdir|mirror\s+(?:-\w*R|--reverse))\b")
_DISK_TOOL = re.compile(r"mk\w*fs|mkswap|newfs|format|wipe|discard|[fg]disk|parted|pvcreate")
_DISK_VERB = re.compile(r"(?:--|luks)?(?:[\w-]+-)?(?:format|erase|sanitize|create|zero-\w+)", re.IGNORECASE)


def check_disks(command: Command) -> None:
    """Hold any program that is given a disk, and whose name or words say that it writes over it."""
    disks = [word for word in command.args if files.DEVICE.match(word)]
    if disks and (_DISK_TOOL.search(command.program) or any(_DISK_VERB.fullmatch(word[:50]) for word in command.args)):
        raise Held(f"{command.program} erases the disk {disks[0]}")


def check_remote(command: Command) -> None:
    """Hold a command on another machine, unless it only reads."""
    via = command.scope.remote
    if via and not command.asks_for_help() and not _READS.find(command.program, Arguments(command.args)):
        raise Held(f"{via} runs {command.program} on another machine")


def _copy(command: Command, disk: Disk) -> None:
    options = Options(command.args, _VALUED[command.program])
    if len(options.operands) < 2 or options.has("-n --list-only"):
        return
    *sources, target = options.operands
    if _REMOTE.match(target):
        if not is_loopback(target):
            raise Held(f"{command.program} copies files to {host_of(target)}")
    elif any(name.startswith("--del") for name, _ in options.given):
        for source in sources:
            inside = "" if source.endswith("/") else source.rpartition("/")[2]
            files.delete(f"{target}/{inside}/{UNKNOWN}", command.scope, disk)
    for source in sources if options.has("--remove-source-files") else ():
        if _REMOTE.match(source) and not is_loopback(source):
            raise Held(f"rsync deletes files on {host_of(source)}")


def _session(command: Command, disk: Disk) -> None:
    options = Options(command.args, "-b -c -e -f -i -o -P -u -F")
    batches = [disk.input(word, command) or "put" for word in options.values("-b -f")]
    script = "\n".join([command.stdin or "", *options.values("-c -e"), *batches])
    if not (options.operands and is_loopback(options.operands[0])) and (
        verb := _UPLOAD.search(" ;".join(script.split("\n")))
    ):
        raise Held(f"{command.program} {verb[1]} changes files on another machine")


def _transfer(command: Command, disk: Disk) -> None:
    """A copy is a read if it only comes from the bucket."""
    operands = Options(command.args, _BUCKET_VALUED).operands
    start = next((index for index, word in enumerate(operands[:3]) if word in _TRANSFERS), None)
    if start is None or len(operands) < start + 3 or (command.program == "rclone" and "-n" in command.args):
        return
    verb, source, *_, target = operands[start:]
    changed = [source, target] if verb.startswith(("mv", "move", "bi")) else [target]
    if any(_is_bucket(word, command) for word in changed):
        raise Held(f"{command.program} {verb} changes data in remote storage")


def _is_bucket(word: str, command: Command) -> bool:
    """MinIO spells a bucket like a relative path, `ALIAS/BUCKET`, so a folder of that name tells them apart."""
    if command.program not in ("mc", "mcli"):
        return bool(re.match(r"[\w-]+:", word))
    alias = re.match(r"[\w-]+(?=/.)", word)
    return bool(alias and not os.path.isdir(command.scope.path(alias[0])))


CHECKS = {"scp rsync": _copy, "sftp ftp lftp smbclient": _session}
CLIENT_CHECKS = {"aws gsutil gcloud rclone azcopy s3cmd s5cmd b2 mc mcli": _transfer}
