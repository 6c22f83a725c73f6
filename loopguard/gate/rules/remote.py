"""Other machines: copies to them, and commands on them. There, only what is known to be a read passes."""

import re

from loopguard.gate.disk import Disk
from loopguard.gate.places import host_of, is_loopback
from loopguard.gate.rules import files
from loopguard.gate.rules.table import Arguments, Table, hold, let
from loopguard.gate.verdict import Held
from loopguard.shell.model import UNKNOWN, Command
from loopguard.shell.options import Options

RULES = [hold("gives a key access to another machine", "ssh-copy-id !-n *")]

# The other rules still apply there, so `curl`, `psql` and `find` are judged by what they are asked to do.
_READS = Table(
    [
        let("""
            ls|ll|cat|zcat|head|tail|less|more|grep|egrep|zgrep|rg|wc|sort|uniq|cut|tr|awk|jq|diff|find|tree|stat|file
            du|df|free|uptime|uname|hostname|whoami|id|w|who|last|date|pwd|ps|pgrep|top|lsof|ss|netstat|lsblk|lscpu|nproc
            echo|printf|true|false|:|test|[|cd|exit|set|sleep|which|command|type|env|printenv|readlink|realpath|basename
            md5sum|sha1sum|sha256sum|nvidia-smi|dmesg|vmstat|iostat|dig|nslookup|ping|getent|squeue|sinfo|sacct
            curl|psql|mysql|mongosh|redis-cli|pg_dump|mysqldump|pg_isready
            sed !-i|--in-place
            journalctl !--vacuum*|--rotate
            crontab -l
            nginx -t|-T|-v
            systemctl status|show|cat|is-*|list-*
            service * status
            git status|log|show|diff|rev-parse|describe|ls-files
            docker|podman|docker-compose|kubectl|pm2 ps|logs|images|inspect|stats|info|get|describe|top|list|status
            docker compose ps|logs|config
        """)
    ]
)
_REMOTE = re.compile(r"(?:[^/:]+:|(?:rsync|scp|sftp)://)")
_VALUED = {
    "scp": "-i -F -o -P -l -J -c -S",
    "rsync": "-e -f -T --rsh --exclude --include --filter --exclude-from --files-from --port --rsync-path --chmod",
}
_UPLOAD = re.compile(r"(?:^|[;\n])\s*+-?(m?put|reput|m?rm|rmdir|rename|m?delete|mkdir|mirror\s+(?:-\w*R|--reverse))\b")


def check(command: Command) -> None:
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
            files.delete(f"{target}/{inside}/{UNKNOWN}", command.scope, disk.places)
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


CHECKS = {"scp rsync": _copy, "sftp ftp lftp smbclient": _session}
