"""This machine's disks, accounts, power and schedule; and copies to other machines, and commands on them.

On another machine, only what is known to be a read passes.
"""

import re

from loopguard.gate.calls import Held
from loopguard.gate.places import Disk, host_of, is_loopback
from loopguard.gate.rules import files
from loopguard.gate.rules.table import Arguments, Table, hold, let
from loopguard.shell.model import UNKNOWN, Command, Options

RULES = [
    hold("gives a key access to another machine", "ssh-copy-id !-n *"),
    let("""
        fdisk|sfdisk|gdisk|parted|crontab -l|--list
        sgdisk -p|--print
        parted ... print
        wipefs !-a|--all|-o
        shutdown -c
    """),
    hold(
        "erases a disk or a volume",
        """
        cryptsetup luksFormat|erase|luksErase
        lvremove|lvreduce|vgremove|pvremove
        diskutil erase*|zeroDisk|secureErase|partitionDisk
        tmutil delete*
        virsh undefine|vol-delete
        """,
    ),
    hold(
        "takes the machine down, or locks people out of it",
        """
        shutdown|reboot|poweroff|halt
        init|telinit 0|6
        systemctl reboot|poweroff|halt|kexec|suspend|hibernate|rescue|emergency
        systemctl stop|disable|mask ssh|sshd|ssh.service|sshd.service|networking|NetworkManager
        userdel|deluser|chpasswd
        passwd !-S|--status
        iptables|ip6tables -F|--flush|-P
        nft flush
        ip link set ... down
        ip route del|delete default
        ifconfig * down
        ufw enable|disable|reset
        gpg|gpg2 --delete-secret-key*|--delete-secret-and-public-key*
        """,
    ),
    hold(
        "replaces the user's scheduled jobs",
        """
        crontab -r|-e
        crontab *
        """,
    ),
]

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


CHECKS = {"scp rsync": _copy, "sftp ftp lftp smbclient": _session}
