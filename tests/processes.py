"""What Linux says of a process."""

from contextlib import suppress
from pathlib import Path


def children_of(pid):
    """The ids of those that are alive."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, parent, *_ = _stat(folder.name)
            if int(parent) == pid and state != "Z":
                found.append(int(folder.name))
    return found


def cpu_ticks(pid):
    user, system = _stat(pid)[11:13]
    return int(user) + int(system)


def memory_bytes(pid, field="VmHWM"):
    """By default, its peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def _stat(pid):
    """The fields after its name, which may hold spaces."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
