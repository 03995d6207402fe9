"""Telling the database that a slot is alive, and what it can run."""

import threading
import time
from pathlib import Path

from optbench.datasets.shards import list_folders
from optbench.results.fleet import Inventory
from optbench.service import Service
from optbench.store.queue import slots
from optbench.store.queue.claims import Claimant
from optbench.store.queue.edits import follow_edits
from optbench.store.queue.upkeep import repin_jobs

# After this long, a worker looks again for a data set that it lacked.
MISSING_DATA_SECONDS = 60
# After this long, it tries again the storage that failed it.
OBSTACLE_SECONDS = 5


class Presence:
    def __init__(self, service: Service, identity: slots.SlotIdentity) -> None:
        self._db, self._settings, self.identity = service.db, service.settings, identity
        self.has_checked_in = threading.Event()
        self._lacks: dict[str, tuple[float, str]] = {}
        self._obstacle = (0.0, "")
        self._told: tuple[Inventory, dict[str, str]] | None = None
        self._told_at = 0.0

    def check_in(self, inventory: Inventory) -> bool:
        """Writes only news, or when the last word is getting old. Returns whether it can work."""
        until, obstacle = self._obstacle
        inventory = _with_shards(inventory, self._settings.data_dir)
        if until > time.monotonic():
            inventory = inventory.model_copy(update={"obstacle": obstacle})
        is_news = (facts := (inventory, self._missing_data())) != self._told
        if is_news or time.monotonic() - self._told_at > self._settings.lease_seconds / 4:
            slots.check_in(self._db, self.identity, *facts, self._settings.lease_seconds)
            self._told, self._told_at = facts, time.monotonic()
        if is_news:
            self.has_checked_in.set()
            repin_jobs(self._db)
            follow_edits(self._db, self._settings)
        return inventory.obstacle is None

    def keep_alive(self) -> None:
        if self._told:
            self.check_in(self._told[0])

    def lack(self, dataset: str, cause: str) -> None:
        self._lacks[dataset] = (time.monotonic() + MISSING_DATA_SECONDS, cause)
        self.keep_alive()

    def forget_lack(self, dataset: str) -> None:
        del self._lacks[dataset]

    def obstruct(self, cause: str) -> None:
        """Take no work for a while, and tell the jobs that wait why."""
        self._obstacle = (time.monotonic() + OBSTACLE_SECONDS, cause)

    def claimant(self, inventory: Inventory) -> Claimant:
        return Claimant(
            seat=self.identity.seat,
            device_type=inventory.device_type,
            fingerprint=inventory.fingerprint,
            slice_seconds=self._settings.slice_seconds,
            lease_seconds=self._settings.lease_seconds,
            plugins=inventory.plugins.sources,
            missing_data=list(self._missing_data()),
            only_job=self.identity.only_job,
            slot=self.identity.name,
            max_width=self._settings.max_stack_width,
        )

    def _missing_data(self) -> dict[str, str]:
        return {
            name: cause for name, (until, cause) in self._lacks.items() if until > time.monotonic()
        }


def _with_shards(inventory: Inventory, data: Path | None) -> Inventory:
    """The service opens no path, so it learns of folders of tokens as it does of plugins' data."""
    datasets = [each for each in inventory.plugins.datasets if not each.shards]
    plugins = inventory.plugins.model_copy(update={"datasets": [*datasets, *list_folders(data)]})
    return inventory.model_copy(update={"plugins": plugins})
