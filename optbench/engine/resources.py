"""What a trainer keeps from one stack to the next."""

import torch

from optbench.datasets import Folders, load
from optbench.engine.examples import DeviceData
from optbench.plugins import Registry
from optbench.spec.catalog.datasets import DatasetChoice


class Resources:
    def __init__(self, folders: Folders, plugins: Registry) -> None:
        self.folders = folders
        self.plugins = plugins
        self._latest: dict[object, DeviceData] = {}

    def data(self, choice: DatasetChoice, device: torch.device) -> DeviceData:
        """Only the latest data set is kept, and it is dropped before the next is read."""
        key = (choice.model_copy(update={"augment": False}), device, torch.get_default_dtype())
        if key not in self._latest:
            self._latest.clear()
            plugin = self.plugins.dataset(choice.name) if choice.source else None
            self._latest[key] = DeviceData(load(choice, self.folders, plugin), device)
        return self._latest[key]
