"""The machine's mounts, as far as they decide where an overlay can be put."""

import psutil

OVERLAYABLE = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "nfs", "nfs4")
"""File systems that overlayfs takes as a lower layer."""


def mount_points() -> dict[str, str]:
    """Returns the type of file system at each mount point."""
    return {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}
