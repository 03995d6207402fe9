"""Whether a file lies on another machine."""

from pathlib import Path

import psutil

# As Linux and macOS name them, without the `fuse.` of those that run in user space.
_NETWORKED = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "webdav", "sshfs"),
    *("lustre", "gpfs", "beegfs", "panfs", "wekafs", "ceph", "ceph-fuse", "glusterfs", "juicefs"),
    *("gcsfuse", "s3fs", "rclone"),
}


def network_file_system(path: Path) -> str | None:
    """Its kind, or None for a local one."""
    # Of two mounts in one place, as with autofs, the later one hides the earlier.
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    path = path.resolve()
    kind = next((kinds[place] for place in (path, *path.parents) if place in kinds), "")
    return kind if kind.removeprefix("fuse.") in _NETWORKED else None
