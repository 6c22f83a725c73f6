"""The machine itself: its disks, accounts, power and schedule."""

from loopguard.gate.rules.table import hold, let

_MKFS = "mkfs|mke2fs|mkswap|" + "|".join(f"mkfs.{kind}" for kind in ("ext2", "ext3", "ext4", "xfs", "btrfs", "vfat"))

RULES = [
    let("""
        fdisk|sfdisk|gdisk|parted|crontab -l|--list
        sgdisk -p|--print
        parted ... print
        shutdown -c
    """),
    hold(
        "erases a disk or a volume",
        f"""
        {_MKFS}|mkfs.fat|mkfs.ntfs|mkfs.exfat|fdisk|sfdisk|gdisk|sgdisk|parted|blkdiscard ... /dev/*
        wipefs -a|--all|-o
        cryptsetup luksFormat|erase|luksErase
        lvremove|vgremove|pvremove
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
        ufw enable|disable|reset
        gpg|gpg2 --delete-secret-key*|--delete-secret-and-public-key*
        security delete-*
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
