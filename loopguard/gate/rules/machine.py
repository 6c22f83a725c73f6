"""The machine itself: its disks, accounts, power and schedule."""

import re

from loopguard.gate.rules.files import DEVICE
from loopguard.gate.rules.table import hold, let
from loopguard.gate.verdict import Held
from loopguard.shell.model import Command

_DISK_TOOL = re.compile(r"mk\w*fs|mkswap|newfs|format|wipe|discard|[fg]disk|parted|pvcreate")
_DISK_VERB = re.compile(r"(?:--|luks)?(?:[\w-]+-)?(?:format|erase|sanitize|create|zero-\w+)", re.IGNORECASE)

RULES = [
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


def check(command: Command) -> None:
    """Hold any program that is given a disk, and whose name or words say that it writes over it."""
    disks = [word for word in command.args if DEVICE.match(word)]
    if disks and (_DISK_TOOL.search(command.program) or any(_DISK_VERB.fullmatch(word[:50]) for word in command.args)):
        raise Held(f"{command.program} erases the disk {disks[0]}")
