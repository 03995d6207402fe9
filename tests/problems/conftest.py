import pytest

from optbench.datasets import Folders
from optbench.datasets.shards import list_folders
from optbench.datasets.uploads import convert
from optbench.engine.resources import Resources
from optbench.engine.stack import Stack
from optbench.plugins import Registry
from optbench.spec.catalog.datasets import UploadOptions
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan
from tests.engine.stacks import train


class Lab:
    """A trainer's folders and catalogue, without the service."""

    def __init__(self, folder):
        self.folders, self._uploads = Folders(folder / "data", folder / "cache", folder), []
        self.resources = Resources(self.folders, Registry())

    def upload(self, name, content, **options):
        source, target = self.folders.uploads / "source", self.folders.uploads / "target"
        source.write_bytes(content.encode() if isinstance(content, str) else content)
        self._uploads.append(convert(source, target, name, UploadOptions(**options), 10**8))
        target.replace(target.with_name(f"{self._uploads[-1].content}.npz"))

    def runs(self, workload, optimizers=("sgd",), seeds=1):
        catalog = Catalog.of(uploads=[*self._uploads, *list_folders(self.folders.data)])
        document = {"workload": workload, "optimizers": [*optimizers], "seeds": seeds}
        return [run.spec for run in make_plan(document, catalog, Limits())[1]]

    def stack(self, runs, checkpoints=()):
        return Stack(runs, "cpu", self.resources, 1, checkpoints)

    def train(self, *arguments, **options):
        return train(self.stack(self.runs(*arguments, **options)))


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)
